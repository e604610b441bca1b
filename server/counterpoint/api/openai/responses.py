"""/v1/responses: the reply."""

import itertools
from collections.abc import Iterator
from typing import Any

from counterpoint.api.errors import ApiError
from counterpoint.api.openai.presenter import Json, Presenter, frame, token_logprobs
from counterpoint.api.openai.responses_body import ResponsesBody
from counterpoint.protocol.events import Delta, Token


class ResponsesPresenter(Presenter):
    body: ResponsesBody

    def whole(self) -> Json:
        reply, cut_short = self.reply, self._status() == "incomplete"
        usage = {
            "input_tokens": reply.prompt_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": reply.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
            "total_tokens": reply.prompt_tokens + reply.completion_tokens,
        }
        details = {"reason": "max_output_tokens"} if cut_short else None
        output = [self._reasoning()] if self._has_reasoning() else []
        if self._has_message():
            output.append(self._message())
        output += self._calls()
        return self._response(self._status()) | {"output": output, "usage": usage, "incomplete_details": details}

    def opening(self) -> Iterator[bytes]:
        self._sequence, self._message_opened = itertools.count(), False
        self._reasoning_opened = self._reasoning_closed = False
        self._unsent: list[Token] = []
        for kind in ("created", "in_progress"):
            yield self._event(kind, response=self._response("in_progress"))

    def update(self, delta: Delta) -> Iterator[bytes]:
        self._unsent += delta.tokens
        if delta.reasoning:
            if not self._reasoning_opened:
                self._reasoning_opened = True
                empty = self._reasoning() | {"status": "in_progress", "content": []}
                yield self._event("output_item.added", output_index=0, item=empty)
                yield self._thought_event("content_part.added", part={"type": "reasoning_text", "text": ""})
            yield self._thought_event("reasoning_text.delta", delta=delta.reasoning)
        if delta.text:
            yield from self._open_message()
            tokens, self._unsent = self._unsent, []
            yield self._text_event("output_text.delta", delta=delta.text, **self._details(tokens))

    def heartbeat(self) -> bytes:
        return self._event("in_progress", response=self._response("in_progress"))

    def closing(self) -> Iterator[bytes]:
        response = self.whole()
        yield from self._close_reasoning()
        for index, item in list(enumerate(response["output"]))[self._message_index :]:
            if item["type"] == "message":
                (part,) = item["content"]
                yield from self._open_message()
                yield self._text_event("output_text.done", text=part["text"], logprobs=part["logprobs"])
                yield self._text_event("content_part.done", part=part)
            else:
                place = {"item_id": item["id"], "output_index": index}
                empty = item | {"arguments": "", "status": "in_progress"}
                yield self._event("output_item.added", output_index=index, item=empty)
                yield self._event("function_call_arguments.delta", delta=item["arguments"], **place)
                yield self._event(
                    "function_call_arguments.done", arguments=item["arguments"], name=item["name"], **place
                )
            yield self._event("output_item.done", output_index=index, item=item)
        yield self._event(response["status"], response=response)

    def failure(self, error: ApiError) -> bytes:
        """Some clients watch for the first event and some for the second."""
        cause = {"code": "server_error", "message": str(error)}
        event = {"type": "error", "sequence_number": next(self._sequence), "param": None, **cause, **error.body()}
        return (
            b"event: error\n"
            + frame(event)
            + self._event("failed", response=self._response("failed") | {"error": cause})
        )

    def _close_reasoning(self) -> Iterator[bytes]:
        if self._reasoning_opened and not self._reasoning_closed:
            self._reasoning_closed, item = True, self._reasoning()
            yield self._thought_event("reasoning_text.done", text=item["content"][0]["text"])
            yield self._thought_event("content_part.done", part=item["content"][0])
            yield self._event("output_item.done", output_index=0, item=item)

    def _open_message(self) -> Iterator[bytes]:
        yield from self._close_reasoning()
        if not self._message_opened:
            self._message_opened = True
            empty = self._message() | {"status": "in_progress", "content": []}
            yield self._event("output_item.added", output_index=self._message_index, item=empty)
            yield self._text_event("content_part.added", part=self._part("", []))

    def _event(self, kind: str, **fields: Any) -> bytes:
        payload = {"type": f"response.{kind}", "sequence_number": next(self._sequence), **fields}
        return f"event: response.{kind}\n".encode() + frame(payload)

    def _text_event(self, kind: str, **fields: Any) -> bytes:
        return self._event(
            kind, item_id=f"msg_{self.job.id}", output_index=self._message_index, content_index=0, **fields
        )

    def _thought_event(self, kind: str, **fields: Any) -> bytes:
        return self._event(kind, item_id=f"rs_{self.job.id}", output_index=0, content_index=0, **fields)

    @property
    def _message_index(self) -> int:
        return 1 if self._has_reasoning() else 0

    def _has_reasoning(self) -> bool:
        return bool(self.reply.choices[0].reasoning)

    def _reasoning(self) -> Json:
        content = [{"type": "reasoning_text", "text": self.reply.choices[0].reasoning}]
        return {
            "id": f"rs_{self.job.id}",
            "type": "reasoning",
            "status": "completed",
            "summary": [],
            "content": content,
        }

    def _status(self) -> str:
        return "incomplete" if self.reply.choices[0].finish_reason == "length" else "completed"

    def _has_message(self) -> bool:
        return bool(self.reply.text) or not self.reply.choices[0].calls

    def _message(self) -> Json:
        content = [self._part(self.reply.text, self.reply.choices[0].tokens)]
        return {
            "id": f"msg_{self.job.id}",
            "type": "message",
            "role": "assistant",
            "status": self._status(),
            "content": content,
        }

    def _part(self, text: str, tokens: list[Token]) -> Json:
        return {"type": "output_text", "text": text, "annotations": [], **self._details(tokens)}

    def _details(self, tokens: list[Token]) -> Json:
        wanted = self.body.top_logprobs or "message.output_text.logprobs" in self.body.include
        return {"logprobs": list(token_logprobs(tokens)) if wanted else [], **self.trace(tokens)}

    def _calls(self) -> list[Json]:
        return [
            {
                "type": "function_call",
                "id": f"fc_{call.id}",
                "call_id": call.id,
                "status": "completed",
                **call.function(),
            }
            for call in self.reply.choices[0].calls
        ]

    def _response(self, status: str) -> Json:
        body, sampling = self.body, self.job.sampling
        echoed = ("instructions", "max_output_tokens", "metadata", "parallel_tool_calls", "tool_choice")
        return {
            "id": f"resp_{self.job.id}",
            "object": "response",
            "created_at": self.created,
            "model": self.model,
            "status": status,
            "error": None,
            "incomplete_details": None,
            "output": [],
            "store": False,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "tools": [{"strict": None, "parameters": None} | tool for tool in body.tools],
            **{name: getattr(body, name) for name in echoed},
            **self.steering(),
        }
