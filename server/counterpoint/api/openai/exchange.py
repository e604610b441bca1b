"""Carries one generation request from its body to its last byte."""

import asyncio
from collections.abc import Awaitable, Iterable
from itertools import chain

from pydantic_core import to_json
from starlette.datastructures import Headers
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from counterpoint.api.bodies import read_body
from counterpoint.api.errors import ApiError
from counterpoint.api.metrics import RequestTimer
from counterpoint.api.openai.body import GenerationBody
from counterpoint.api.openai.presenter import Presenter
from counterpoint.api.service import Service
from counterpoint.protocol.events import Delta, Event, Failure

_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",  # or nginx would hold tokens back
}
_HEARTBEAT_SECONDS = 5  # proxies drop a stream that stays silent
_FAILURES = {"request": (400, None), "step": (500, "engine_error"), "outage": (503, "engine_error")}


class GenerationResponse(Response):
    """Does its work when it is sent, so that it can watch the connection all the while."""

    def __init__(self, service: Service, body_type: type[GenerationBody], presenter_type: type[Presenter]) -> None:
        super().__init__()
        self._service, self._body_type, self._presenter_type = service, body_type, presenter_type

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._service.require_ready()
        with self._service.admitted(scope["state"]["caller"].tenant):
            # In a list that is emptied once it is read, or every waiting request would hold on to its bytes.
            body = [await read_body(HttpRequest(scope, receive), self._service.settings.client_timeout)]
            await _until_disconnect(self._answer(body, scope, receive, send), receive)

    async def _answer(self, body: list[bytes], scope: Scope, receive: Receive, send: Send) -> None:
        service, state = self._service, scope["state"]
        # Taken together, since a job fits only the engine whose front end prepared it.
        frontend, engine, served_name = service.require_ready(), service.supervisor.engine, service.settings.name

        def prepare(raw: bytes) -> Presenter:
            parsed = self._body_type.model_validate_json(raw)
            request = parsed.to_request(served_name, service.registry.catalog)
            return self._presenter_type(parsed, frontend.draft_job(request, state["caller"].tenant), served_name)

        presenter = await service.in_thread(prepare, body.pop())
        job, reply = presenter.job, presenter.reply
        for trial in frontend.grammars.trials(job):
            await asyncio.wrap_future(trial)
        state["log"].update(job_id=job.id, contexts=len(job.prompts))
        with engine.submit(job) as events:
            timer = RequestTimer(service.metrics, job, state["began"], service.registry.catalog.objectives)
            exchange = _Exchange(presenter, events, timer)
            try:
                await (exchange.stream(send) if presenter.body.stream else exchange.whole(scope, receive, send))
            finally:
                state["log"].update(prompt_tokens=reply.prompt_tokens, completion_tokens=reply.completion_tokens)
                if reply.guarded:
                    state["log"].update(guarded=True)


async def _until_disconnect(work: Awaitable[None], receive: Receive) -> None:
    # With the body read, the next message can only be the disconnect.
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        leaving.cancel()
    await asyncio.wait([working])
    if not working.cancelled():
        working.result()


class _Exchange:
    def __init__(self, presenter: Presenter, events: asyncio.Queue[Event], timer: RequestTimer) -> None:
        self._presenter, self._events, self._timer = presenter, events, timer

    async def whole(self, scope: Scope, receive: Receive, send: Send) -> None:
        while not self._presenter.reply.finished:
            self._record(await self._events.get())
        content = await asyncio.to_thread(lambda: to_json(self._presenter.whole()))
        await Response(content, media_type="application/json")(scope, receive, send)

    async def stream(self, send: Send) -> None:
        presenter = self._presenter
        opening = presenter.opening()  # is worded, and used up, by the first write

        async def write(frames: Iterable[bytes] = (), more: bool = True) -> None:
            if (data := b"".join(chain(opening, frames))) or not more:
                await send({"type": "http.response.body", "body": data, "more_body": more})

        headers = Headers(_STREAM_HEADERS).raw
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        if not presenter.job.guard:  # or else it waits for the first token, to say whether the guard acted
            await write()
        try:
            while not presenter.reply.finished:
                event = await self._next_event_in_time()
                if event is None:
                    await write()
                    await write([presenter.heartbeat()])
                else:
                    await write(presenter.update(self._record(event)))
        except ApiError as error:
            await write()
            await write([presenter.failure(error)], more=False)
            raise
        await write(presenter.closing(), more=False)

    async def _next_event_in_time(self) -> Event | None:
        try:
            async with asyncio.timeout(_HEARTBEAT_SECONDS):
                return await self._events.get()
        except TimeoutError:
            return None

    def _record(self, event: Event) -> Delta:
        if isinstance(event, Failure):
            status, code = _FAILURES[event.cause]
            raise ApiError(status, event.message, code)
        self._timer.observe(event)
        self._presenter.reply.add(event if self._presenter.keeps_tokens else event._replace(tokens=()))
        return event
