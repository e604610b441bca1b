"""One engine process, as the event loop sees it."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

from counterpoint.engine.process.reports import Cancel, Load, Report
from counterpoint.errors import StartupError
from counterpoint.protocol.events import Event, Failure, Progress
from counterpoint.protocol.job import CompilePlan, Job
from counterpoint.protocol.model_info import ModelInfo
from counterpoint.settings import ServerSettings
from counterpoint.system.child_process import start_child

_TICK = 0.25  # seconds


class EngineClient:
    """Threads do the reading and writing, so that an engine which hangs in mid-message cannot hang the loop."""

    def __init__(self, settings: ServerSettings) -> None:
        """Starts the process, which begins to load the model."""
        self.load = Load()
        self.death: str | None = None
        self._stall_timeout = settings.stall_timeout
        self._queues: dict[str, asyncio.Queue[Any]] = {}
        self._owes_report = False
        self._silent_ticks = 0
        self._loaded: asyncio.Queue[ModelInfo | StartupError | None] = asyncio.Queue()
        self.process, self._connection = start_child("counterpoint.engine.process.child")
        self._sender = ThreadPoolExecutor(1)
        self._sender.submit(self._connection.send, settings)

    async def loaded(self) -> ModelInfo:
        threading.Thread(target=self._receive, args=[asyncio.get_running_loop()], daemon=True).start()
        outcome = await self._loaded.get()
        if isinstance(outcome, ModelInfo):
            return outcome
        if outcome is not None:
            raise outcome
        killed = await asyncio.to_thread(self.process.wait) == -signal.SIGKILL
        cause = "it was killed, most likely for lack of memory" if killed else "see the error above"
        raise StartupError(f"The engine stopped while loading the model: {cause}.")

    async def watch(self) -> str:
        """Wait until the engine dies or hangs, and say which."""
        while not self.death:
            await asyncio.sleep(_TICK)
            # Ticks, not the clock: while this process is paused, the engine's reports go unread.
            self._silent_ticks += self._owes_report
            if self._silent_ticks * _TICK > self._stall_timeout:
                self.stop(f"The engine made no progress for {self._stall_timeout:g} seconds.")
        return self.death

    def submit(self, job: Job) -> AbstractContextManager[asyncio.Queue[Event]]:
        """The job's events. Leaving the block cancels whatever is left of it."""
        return self._follow(job)

    def compile(self, plan: CompilePlan) -> AbstractContextManager[asyncio.Queue[Progress | Failure]]:
        return self._follow(plan)

    @contextlib.contextmanager
    def _follow(self, job: Job | CompilePlan) -> Iterator[asyncio.Queue[Any]]:
        queue = self._queues[job.id] = asyncio.Queue()
        if self.death:
            queue.put_nowait(Failure(job.id, self.death, "outage"))
        self._send(job)
        try:
            yield queue
        finally:
            del self._queues[job.id]
            self._send(Cancel(job.id))

    def stop(self, reason: str) -> None:
        """End the process, and fail every caller with the reason."""
        self.process.kill()
        self._fail_callers(reason)

    def _fail_callers(self, reason: str) -> None:
        if self.death:
            return
        self.death, self.load = reason, Load(totals=self.load.totals)
        self._sender.shutdown(wait=False, cancel_futures=True)
        for job_id, queue in self._queues.items():
            queue.put_nowait(Failure(job_id, reason, "outage"))

    def _send(self, message: Job | CompilePlan | Cancel) -> None:
        if not self.death:
            self._owes_report = True
            self._sender.submit(self._connection.send, message)

    def _receive(self, loop: asyncio.AbstractEventLoop) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            with contextlib.suppress(EOFError, OSError):
                loop.call_soon_threadsafe(self._loaded.put_nowait, self._connection.recv())
                while True:
                    loop.call_soon_threadsafe(self._deliver, self._connection.recv())
            loop.call_soon_threadsafe(self._loaded.put_nowait, None)
            loop.call_soon_threadsafe(self._fail_callers, "The engine process died.")

    def _deliver(self, report: Report) -> None:
        if self.death:
            return
        self.load, self._silent_ticks = report.load, 0
        self._owes_report = bool(report.load.running or report.load.waiting)
        for event in report.events:
            if queue := self._queues.get(event.job_id):
                queue.put_nowait(event)
