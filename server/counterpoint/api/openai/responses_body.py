"""/v1/responses: the request, translated to a chat. Nothing is stored, so a client sends the whole conversation."""

from typing import Any

from pydantic import Field, TypeAdapter, field_validator

from counterpoint.api.openai.body import GenerationBody
from counterpoint.errors import RequestError, quoted
from counterpoint.protocol.messages import MAX_MESSAGES, Messages
from counterpoint.protocol.request import TemplateOptions
from counterpoint.protocol.tools import MAX_TOOLS, ToolOptions

_MESSAGES: TypeAdapter[Messages] = TypeAdapter(Messages)


class ResponsesBody(GenerationBody, TemplateOptions):
    model_config = GenerationBody.model_config

    input: list[dict[str, Any]] = Field(max_length=MAX_MESSAGES, fail_fast=True)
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
            "text.verbosity": self.text.get("verbosity") not in (None, "medium"),
        }
        if name := next(filter(asked.get, asked), None):
            raise RequestError(f"'{name}' is not supported on /v1/responses.", name, "unsupported_parameter")
        tools = ToolOptions.model_validate(
            {
                "tools": [_nested(tool, "function") for tool in self.tools],
                "tool_choice": _tool_choice(self.tool_choice),
                "parallel_tool_calls": self.parallel_tool_calls,
                "response_format": _nested(self.text.get("format"), "json_schema"),
            }
        )
        limits = {"max_tokens": self.max_output_tokens or self.max_tokens, "top_logprobs": self.top_logprobs}
        messages = _MESSAGES.validate_python(self._messages())
        given = {name: getattr(self, name) for name in TemplateOptions.model_fields}
        rendering = TemplateOptions(**given | {"reasoning_effort": self.reasoning.get("effort", self.reasoning_effort)})
        return {"messages": messages, **dict(rendering), **dict(tools), **limits}

    def _messages(self) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = [{"role": "system", "content": self.instructions}] if self.instructions else []
        for item in self.input:
            match item.get("type") or ("message" if "role" in item else "item_reference"):
                case "message":
                    message = {key: item.get(key) for key in ("role", "content", "name", "prefix")}
                    follows_thought = bool(messages) and messages[-1].keys() == {"role", "reasoning"}
                    is_its_answer = follows_thought and message["role"] == "assistant"
                    messages.append(messages.pop() | message if is_its_answer else message)
                case "function_call":
                    if not messages or messages[-1]["role"] != "assistant":
                        messages.append({"role": "assistant"})
                    messages[-1].setdefault("tool_calls", []).append({"id": item.get("call_id"), "function": item})
                case "function_call_output":
                    messages.append(
                        {"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")}
                    )
                case "reasoning":
                    if item.get("content"):  # another server's item may hold only a summary, or be encrypted
                        messages.append({"role": "assistant", "reasoning": item["content"]})
                case kind:
                    raise RequestError(
                        f"Input items of type {quoted(kind)} are not supported. This server stores nothing: "
                        'send each message in full, which clients do under "store": false.',
                        "input",
                    )
        return messages


def _tool_choice(choice: str | dict[str, Any]) -> Any:
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools" and isinstance(choice.get("tools"), list):
        return _nested(choice | {"tools": [_nested(tool, "function") for tool in choice["tools"]]}, "allowed_tools")
    return _nested(choice, "function")


def _nested(flat: Any, key: str) -> Any:
    """This API puts beside `type` what chat completions put under a key."""
    if not isinstance(flat, dict):
        return flat
    return {"type": flat.get("type"), key: flat if flat.get("type") == key else None}
