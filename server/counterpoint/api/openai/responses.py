"""/v1/responses: the reply."""

import itertools
from collections.abc import Iterator
from typing import Any, Literal

from counterpoint.api.errors import ApiError
from counterpoint.api.openai.presenter import Json, Presenter, frame, token_logprobs
from counterpoint.api.openai.responses_body import ResponsesBody
from counterpoint.protocol.events import Delta, Token
from counterpoint.protocol.job import Job

_Part = Literal["reasoning", "message"] | int  # a number stands for that call


class ResponsesPresenter(Presenter):
    body: ResponsesBody

    def __init__(self, body: ResponsesBody, job: Job, served_name: str) -> None:
        super().__init__(body, job, served_name)
        self._sequence = itertools.count()
        self._order: list[_Part] = []  # in which a stream has opened its items
        self._closed: set[_Part] = set()
        self._unsent: list[Token] = []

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
        output = list(map(self._item, self._order or self._parts()))
        return self._response(self._status()) | {"output": output, "usage": usage, "incomplete_details": details}

    def opening(self) -> Iterator[bytes]:
        for kind in ("created", "in_progress"):
            yield self._event(kind, response=self._response("in_progress"))

    def update(self, delta: Delta) -> Iterator[bytes]:
        self._unsent += delta.tokens
        if delta.reasoning:
            yield from self._open("reasoning")
            yield self._item_event("reasoning", "reasoning_text.delta", delta=delta.reasoning)
        if delta.text:
            yield from self._open("message")
            tokens, self._unsent = self._unsent, []
            yield self._item_event("message", "output_text.delta", delta=delta.text, **self._details(tokens))
        for piece in delta.calls:
            yield from self._open(piece.place)
            if piece.arguments:
                yield self._item_event(piece.place, "function_call_arguments.delta", delta=piece.arguments)

    def heartbeat(self) -> bytes:
        return self._event("in_progress", response=self._response("in_progress"))

    def closing(self) -> Iterator[bytes]:
        for part in self._parts():
            yield from self._open(part)
        for part in self._order:
            yield from self._close(part)
        yield self._event(self._status(), response=self.whole())

    def failure(self, error: ApiError) -> bytes:
        """Some clients watch for the first event and some for the second."""
        cause = {"code": "server_error", "message": str(error)}
        event = {"type": "error", "sequence_number": next(self._sequence), "param": None, **cause, **error.body()}
        return (
            b"event: error\n"
            + frame(event)
            + self._event("failed", response=self._response("failed") | {"error": cause})
        )

    def _open(self, part: _Part) -> Iterator[bytes]:
        if part in self._order:
            return
        if self._order and self._order[-1] != "message":  # which may go on after a call
            yield from self._close(self._order[-1])
        self._order.append(part)
        empty: Json = {"arguments": ""} if isinstance(part, int) else {"content": []}
        item = self._item(part) | {"status": "in_progress", **empty}
        yield self._event("output_item.added", output_index=len(self._order) - 1, item=item)
        if part == "reasoning":
            yield self._item_event(part, "content_part.added", part={"type": "reasoning_text", "text": ""})
        elif part == "message":
            yield self._item_event(part, "content_part.added", part=self._part("", []))

    def _close(self, part: _Part) -> Iterator[bytes]:
        if part in self._closed:
            return
        self._closed.add(part)
        item = self._item(part)
        if isinstance(part, int):
            yield self._item_event(part, "function_call_arguments.done", arguments=item["arguments"], name=item["name"])
        else:
            (content,) = item["content"]
            text = {name: content[name] for name in ("text", "logprobs") if name in content}
            yield self._item_event(part, f"{content['type']}.done", **text)
            yield self._item_event(part, "content_part.done", part=content)
        yield self._event("output_item.done", output_index=self._order.index(part), item=item)

    def _event(self, kind: str, **fields: Any) -> bytes:
        payload = {"type": f"response.{kind}", "sequence_number": next(self._sequence), **fields}
        return f"event: response.{kind}\n".encode() + frame(payload)

    def _item_event(self, of: _Part, kind: str, **fields: Any) -> bytes:
        within = {} if isinstance(of, int) else {"content_index": 0}
        return self._event(kind, item_id=self._id_of(of), output_index=self._order.index(of), **within, **fields)

    def _parts(self) -> list[_Part]:
        choice = self.reply.choices[0]
        parts: list[_Part] = ["reasoning"] if choice.reasoning else []
        if choice.text or not choice.calls:
            parts.append("message")
        return [*parts, *range(len(choice.calls))]

    def _id_of(self, part: _Part) -> str:
        if isinstance(part, int):
            return f"fc_{self.reply.choices[0].calls[part].id}"
        return f"{'rs' if part == 'reasoning' else 'msg'}_{self.job.id}"

    def _item(self, part: _Part) -> Json:
        if isinstance(part, int):
            return {"id": self._id_of(part), **self._call(part)}
        return {"id": self._id_of(part), **(self._reasoning() if part == "reasoning" else self._message())}

    def _reasoning(self) -> Json:
        content = [{"type": "reasoning_text", "text": self.reply.choices[0].reasoning}]
        return {"type": "reasoning", "status": "completed", "summary": [], "content": content}

    def _status(self) -> str:
        return "incomplete" if self.reply.choices[0].finish_reason == "length" else "completed"

    def _message(self) -> Json:
        content = [self._part(self.reply.text, self.reply.choices[0].tokens)]
        return {"type": "message", "role": "assistant", "status": self._status(), "content": content}

    def _part(self, text: str, tokens: list[Token]) -> Json:
        return {"type": "output_text", "text": text, "annotations": [], **self._details(tokens)}

    def _details(self, tokens: list[Token]) -> Json:
        wanted = self.body.top_logprobs or "message.output_text.logprobs" in self.body.include
        return {"logprobs": list(token_logprobs(tokens)) if wanted else [], **self.trace(tokens)}

    def _call(self, place: int) -> Json:
        calls = self.reply.choices[0].calls
        status = self._status() if place == len(calls) - 1 else "completed"
        return {"type": "function_call", "call_id": calls[place].id, "status": status, **calls[place].function()}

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
