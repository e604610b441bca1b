"""/v1/responses: the request, translated to a chat. Nothing is stored, so a client sends the whole conversation."""

from typing import Any

from pydantic import Field, TypeAdapter, field_validator

from counterpoint.api.openai.body import GenerationBody
from counterpoint.errors import RequestError, quoted
from counterpoint.protocol.request import MAX_MESSAGES, MAX_TOOLS, Messages, TemplateVariables, ToolOptions

_MESSAGES: TypeAdapter[Messages] = TypeAdapter(Messages)


class ResponsesBody(GenerationBody):
    input: list[dict[str, Any]] = Field(max_length=MAX_MESSAGES, fail_fast=True)
    chat_template_kwargs: TemplateVariables = Field({})
    instructions: str | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    text: dict[str, Any] = Field({})
    reasoning: dict[str, Any] = Field({})
    tools: list[dict[str, Any]] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    tool_choice: str | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    include: list[str] = Field([], fail_fast=True)
    top_logprobs: int = Field(0, ge=0, le=20)
    metadata: dict[str, str] = Field({}, max_length=16)

    @field_validator("input", mode="before")
    @classmethod
    def _text_is_a_message(cls, given: Any) -> Any:
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    def _own_fields(self) -> dict[str, Any]:
        asked = {
            "n": self.n != 1,
            "reasoning.effort": self.reasoning.get("effort") not in (None, "none"),
            "text.verbosity": self.text.get("verbosity") not in (None, "medium"),
        }
        for name in filter(asked.get, asked):
            raise RequestError(f"'{name}' is not supported on /v1/responses.", name, "unsupported_parameter")
        tools = ToolOptions.model_validate(
            {
                "tools": [_nested(tool, "function") for tool in self.tools],
                "tool_choice": _nested(self.tool_choice, "function"),
                "parallel_tool_calls": self.parallel_tool_calls,
                "response_format": _nested(self.text.get("format"), "json_schema"),
            }
        )
        limits = {"max_tokens": self.max_output_tokens or self.max_tokens, "top_logprobs": self.top_logprobs}
        messages = _MESSAGES.validate_python(self._messages())
        return {"messages": messages, "chat_template_kwargs": self.chat_template_kwargs, **dict(tools), **limits}

    def _messages(self) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = [{"role": "system", "content": self.instructions}] if self.instructions else []
        for item in self.input:
            match item.get("type") or ("message" if "role" in item else "item_reference"):
                case "message":
                    messages.append({"role": item.get("role"), "content": item.get("content")})
                case "function_call":
                    if not messages or messages[-1]["role"] != "assistant":
                        messages.append({"role": "assistant"})
                    messages[-1].setdefault("tool_calls", []).append({"id": item.get("call_id"), "function": item})
                case "function_call_output":
                    messages.append(
                        {"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")}
                    )
                case "reasoning":  # clients send back what they were given; templates mostly drop earlier thoughts
                    pass
                case kind:
                    raise RequestError(
                        f"Input items of type {quoted(kind)} are not supported. This server stores nothing: "
                        'send each message in full, which clients do under "store": false.',
                        "input",
                    )
        return messages


def _nested(flat: Any, key: str) -> Any:
    """This API puts beside `type` what chat completions put under a key."""
    if not isinstance(flat, dict):
        return flat
    return {"type": flat.get("type"), key: flat if flat.get("type") == key else None}
