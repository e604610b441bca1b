"""A conversation, as clients send it."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from counterpoint.errors import quoted
from counterpoint.protocol.tools import MAX_TOOLS
from counterpoint.protocol.validation import OpenModel

MAX_MESSAGES = 2048


def _join_text_parts(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    texts = []
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind not in ("text", "input_text", "output_text", "reasoning_text", "refusal"):
            raise ValueError(f"content parts of type {quoted(kind)} are not supported: send text")
        texts.append(part.get("refusal" if kind == "refusal" else "text"))
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("a text part needs a string in 'text'")
    return "\n".join(texts)


Text = Annotated[str, BeforeValidator(_join_text_parts)]


class CalledFunction(OpenModel):
    name: str
    arguments: str = "{}"


class ToolCall(OpenModel):
    id: str = ""
    function: CalledFunction


class Message(OpenModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Text = ""
    name: str | None = None
    tool_calls: list[ToolCall] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    tool_call_id: str | None = None
    reasoning_content: Text | None = Field(None, validation_alias=AliasChoices("reasoning_content", "reasoning"))
    refusal: str = ""
    prefix: bool = False  # DeepSeek's and Mistral's way to have the last message continued

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_would_be_lost(cls, fields: Any) -> Any:
        for name, remedy in {"function_call": "use 'tool_calls'", "audio": "send text"}.items():
            if isinstance(fields, dict) and fields.get(name):
                raise ValueError(f"'{name}' is not supported in a message: {remedy}")
        return fields

    @model_validator(mode="after")
    def _require_content(self) -> "Message":
        if self.role != "assistant" and "content" not in self.model_fields_set:
            raise ValueError(f"a {self.role} message needs 'content'")
        return self


Messages = Annotated[list[Message], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]
