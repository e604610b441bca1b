"""/v1/chat/completions"""

from typing import Any, ClassVar

from pydantic import Field

from counterpoint.api.openai.body import GenerationBody
from counterpoint.api.openai.choices import ChoicesPresenter
from counterpoint.api.openai.presenter import Json, token_logprobs
from counterpoint.errors import RequestError
from counterpoint.protocol.events import CallPiece, Delta
from counterpoint.protocol.messages import Messages
from counterpoint.protocol.reply import Completion
from counterpoint.protocol.request import TemplateOptions
from counterpoint.protocol.tools import ToolOptions


class ChatBody(GenerationBody, ToolOptions, TemplateOptions):
    model_config = GenerationBody.model_config

    messages: Messages
    max_completion_tokens: int | None = Field(None, ge=1)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)

    def _own_fields(self) -> dict[str, Any]:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("'top_logprobs' needs \"logprobs\": true.", "top_logprobs")
        names = ("messages", "top_logprobs", *ToolOptions.model_fields, *TemplateOptions.model_fields)
        same = {name: getattr(self, name) for name in names}
        return same | {"max_tokens": self.max_completion_tokens or self.max_tokens}


class ChatPresenter(ChoicesPresenter):
    body: ChatBody
    id_prefix, whole_kind, chunk_kind = "chatcmpl", "chat.completion", "chat.completion.chunk"
    no_usage: ClassVar[Json] = {"usage": None}

    @property
    def shows_logprobs(self) -> bool:
        return self.body.logprobs

    def _first_choices(self) -> list[Json]:
        opening = {"delta": {"role": "assistant", "content": ""}, "finish_reason": None, "logprobs": None}
        return [{"index": index, **opening} for index in range(self.job.n)]

    def _choice(self, index: int, part: Completion | Delta) -> Json:
        logprobs = {"content": token_logprobs(part.tokens), "refusal": None} if self.shows_logprobs else None
        # Clients are split between DeepSeek's name for it and vLLM's.
        thought = dict.fromkeys(["reasoning_content", "reasoning"], part.reasoning) if part.reasoning else {}
        if isinstance(part, Delta):
            delta: Json = thought | ({"content": part.text} if part.text else {})
            if part.calls:
                delta["tool_calls"] = list(map(_call_delta, part.calls))
            return {"delta": delta, "logprobs": logprobs}
        message: Json = {"role": "assistant", "content": part.text, "refusal": None, **thought}
        if calls := [{"id": call.id, "type": "function", "function": call.function()} for call in part.calls]:
            message |= {"content": part.text or None, "tool_calls": calls}
        return {"message": message, "logprobs": logprobs}


def _call_delta(piece: CallPiece) -> Json:
    if not piece.id:
        return {"index": piece.place, "function": {"arguments": piece.arguments}}
    function = {"name": piece.name, "arguments": piece.arguments}
    return {"index": piece.place, "id": piece.id, "type": "function", "function": function}
