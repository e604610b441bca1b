"""Carries one generation request from its body to its last byte."""

import asyncio
from collections.abc import Iterable

from pydantic_core import to_json
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from counterpoint.api.body import GenerationBody, parse, read_body
from counterpoint.api.errors import ApiError
from counterpoint.api.metrics import RequestTimer
from counterpoint.api.presenter import Presenter
from counterpoint.api.service import Service
from counterpoint.job import Delta, Event, Failure

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or nginx would hold tokens back
]


class GenerationResponse(Response):
    """Does its work when it is sent, so that it can watch the connection all the while."""

    def __init__(self, service: Service, body_type: type[GenerationBody], presenter_type: type[Presenter]) -> None:
        super().__init__()
        self._service, self._body_type, self._presenter_type = service, body_type, presenter_type

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, state = self._service, scope["state"]
        frontend = service.require_ready()

        def prepare(raw: bytes) -> Presenter:
            body = parse(self._body_type, raw)
            job = frontend.prepare(body.to_request(service.settings.name), state["tenant"])
            return self._presenter_type(body, job, service.settings.name)

        service.in_progress += 1
        try:
            presenter = await asyncio.to_thread(prepare, await read_body(HttpRequest(scope, receive)))
            with service.engine.submit(presenter.job) as events:
                exchange = _Exchange(presenter, events, RequestTimer(service.metrics, presenter.job, state["began"]))
                sending = exchange.stream(send) if presenter.body.stream else exchange.whole(scope, receive, send)
                # With the body read, the next message can only be the disconnect.
                tasks = asyncio.ensure_future(sending), asyncio.ensure_future(receive())
                try:
                    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                    if tasks[0].done():
                        tasks[0].result()
                finally:
                    for task in tasks:
                        task.cancel()
                    reply = presenter.reply
                    state["log"].update(prompt_tokens=reply.prompt_tokens, completion_tokens=reply.completion_tokens)
        finally:
            service.in_progress -= 1


class _Exchange:
    def __init__(self, presenter: Presenter, events: asyncio.Queue[Event], timer: RequestTimer) -> None:
        self._presenter, self._events, self._timer = presenter, events, timer

    async def whole(self, scope: Scope, receive: Receive, send: Send) -> None:
        while not self._presenter.reply.finished:
            await self._next_delta()
        content = await asyncio.to_thread(lambda: to_json(self._presenter.whole()))
        await Response(content, media_type="application/json")(scope, receive, send)

    async def stream(self, send: Send) -> None:
        async def write(frames: Iterable[bytes], more: bool = True) -> None:
            if (data := b"".join(frames)) or not more:
                await send({"type": "http.response.body", "body": data, "more_body": more})

        presenter = self._presenter
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        await write(presenter.opening())
        try:
            while not presenter.reply.finished:
                await write(presenter.update(await self._next_delta()))
        except ApiError as error:
            await write([presenter.failure(error)], more=False)
            raise
        await write(presenter.closing(), more=False)

    async def _next_delta(self) -> Delta:
        event = await self._events.get()
        if isinstance(event, Failure):
            raise ApiError(500, event.message, "engine_error")
        self._timer.observe(event)
        self._presenter.reply.add(event)
        return event
