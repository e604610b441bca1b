"""Carries one generation request from its body to its last byte."""

import asyncio
from collections.abc import Awaitable, Iterable

from pydantic_core import to_json
from starlette.datastructures import Headers
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from counterpoint.api.errors import ApiError
from counterpoint.api.metrics import RequestTimer
from counterpoint.api.openai.body import GenerationBody, read_body
from counterpoint.api.openai.presenter import Presenter
from counterpoint.api.service import Service
from counterpoint.protocol.job import Delta, Event, Failure

_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",  # or nginx would hold tokens back
}


class GenerationResponse(Response):
    """Does its work when it is sent, so that it can watch the connection all the while."""

    def __init__(self, service: Service, body_type: type[GenerationBody], presenter_type: type[Presenter]) -> None:
        super().__init__()
        self._service, self._body_type, self._presenter_type = service, body_type, presenter_type

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, state = self._service, scope["state"]
        frontend, settings, tenant = service.require_ready(), service.settings, state["caller"].tenant

        def prepare(raw: bytes) -> Presenter:
            body = self._body_type.model_validate_json(raw)
            job = frontend.prepare(body.to_request(settings.name, service.registry.catalog), tenant)
            return self._presenter_type(body, job, settings.name)

        with service.admitted(tenant):
            raw = await read_body(HttpRequest(scope, receive), settings.client_timeout)
            presenter = await asyncio.to_thread(prepare, raw)
            del raw
            reply = presenter.reply
            state["log"].update(job_id=presenter.job.id, contexts=len(presenter.job.prompts))
            with service.engine.submit(presenter.job) as events:
                timer = RequestTimer(
                    service.metrics, presenter.job, state["began"], service.registry.catalog.objectives
                )
                exchange = _Exchange(presenter, events, timer)
                sending = exchange.stream(send) if presenter.body.stream else exchange.whole(scope, receive, send)
                try:
                    await _until_disconnect(sending, receive)
                finally:
                    state["log"].update(prompt_tokens=reply.prompt_tokens, completion_tokens=reply.completion_tokens)


async def _until_disconnect(work: Awaitable[None], receive: Receive) -> None:
    # With the body read, the next message can only be the disconnect.
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            working.result()
    finally:
        working.cancel()
        leaving.cancel()


class _Exchange:
    def __init__(self, presenter: Presenter, events: asyncio.Queue[Event], timer: RequestTimer) -> None:
        self._presenter, self._events, self._timer = presenter, events, timer
        self._headers = {"x-counterpoint-notice": presenter.job.notice} if presenter.job.notice else {}

    async def whole(self, scope: Scope, receive: Receive, send: Send) -> None:
        while not self._presenter.reply.finished:
            await self._next_delta()
        content = await asyncio.to_thread(lambda: to_json(self._presenter.whole()))
        await Response(content, headers=self._headers, media_type="application/json")(scope, receive, send)

    async def stream(self, send: Send) -> None:
        async def write(frames: Iterable[bytes], more: bool = True) -> None:
            if (data := b"".join(frames)) or not more:
                await send({"type": "http.response.body", "body": data, "more_body": more})

        presenter = self._presenter
        headers = Headers(_STREAM_HEADERS | self._headers).raw
        await send({"type": "http.response.start", "status": 200, "headers": headers})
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
            raise ApiError(503 if event.retry else 500, event.message, "engine_error")
        self._timer.observe(event)
        self._presenter.reply.add(event)
        return event
