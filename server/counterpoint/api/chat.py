"""/v1/chat/completions"""

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from counterpoint.api.body import GenerationBody
from counterpoint.api.presenter import Json, Presenter, frame
from counterpoint.errors import RequestError
from counterpoint.job import Delta, Token
from counterpoint.request import Messages


class ChatBody(GenerationBody):
    messages: Messages
    max_completion_tokens: int | None = Field(None, ge=1)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)

    def _own_fields(self) -> dict[str, Any]:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("'top_logprobs' needs \"logprobs\": true.", "top_logprobs")
        return {
            "messages": self.messages,
            "max_tokens": self.max_completion_tokens or self.max_tokens,
            "top_logprobs": self.top_logprobs,
        }


def token_logprob(token: Token) -> Json:
    return {"token": token.text, "logprob": token.logprob, "bytes": list(token.spelling)}


class ChatPresenter(Presenter):
    body: ChatBody

    def whole(self) -> Json:
        choices = [
            {
                "index": index,
                "message": {"role": "assistant", "content": choice.text, "refusal": None},
                "finish_reason": choice.finish_reason,
                **self._token_details(choice.tokens),
            }
            for index, choice in enumerate(self.reply.choices)
        ]
        return {**self._envelope("chat.completion", choices), "usage": self._usage(), **self.steering()}

    def opening(self) -> Iterator[bytes]:
        for index in range(self.job.n):
            choice = {"index": index, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}
            yield frame(self._chunk([{**choice, "logprobs": None}]) | (self.steering() if index == 0 else {}))

    def update(self, delta: Delta) -> Iterator[bytes]:
        if delta.text or delta.tokens or delta.finish_reason:
            content = {"content": delta.text} if delta.text else {}
            choice = {"index": delta.choice, "delta": content, "finish_reason": delta.finish_reason}
            yield frame(self._chunk([choice | self._token_details(delta.tokens)]))

    def closing(self) -> Iterator[bytes]:
        if self.body.stream_options.include_usage:
            yield frame(self._chunk([]) | {"usage": self._usage()})
        yield b"data: [DONE]\n\n"

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        identity = {"id": f"chatcmpl-{self.job.id}", "object": kind, "created": self.created, "model": self.model}
        return {**identity, "choices": choices}

    def _chunk(self, choices: list[Json]) -> Json:
        chunk, options = self._envelope("chat.completion.chunk", choices), self.body.stream_options
        if options.include_usage:
            chunk["usage"] = self._usage() if options.continuous_usage_stats else None
        return chunk

    def _usage(self) -> Json:
        prompt, completion = self.reply.prompt_tokens, self.reply.completion_tokens
        return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}

    def _token_details(self, tokens: list[Token]) -> Json:
        details: Json = {"logprobs": None}
        if self.body.logprobs:
            content = [token_logprob(token) | {"top_logprobs": list(map(token_logprob, token.top))} for token in tokens]
            details["logprobs"] = {"content": content, "refusal": None}
        if self.job.contrast.trace:
            details["trace"] = [{"token": token.text, "objectives": token.trace} for token in tokens]
        return details
