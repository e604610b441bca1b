"""The engine process, as the event loop sees it."""

import asyncio
import contextlib
import logging
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

from counterpoint.engine.process.messages import LENGTH_BYTES, Cancel, Load, ModelInfo, Report, framed
from counterpoint.errors import StartupError
from counterpoint.protocol.job import Event, Failure, Job
from counterpoint.settings import ServerSettings

logger = logging.getLogger(__name__)


class EngineClient:
    def __init__(self, settings: ServerSettings) -> None:
        """Starts the process, which begins to load the model."""
        self.load = Load()
        self.death: str | None = None
        self._queues: dict[str, asyncio.Queue[Event]] = {}
        self._silent_since: float | None = None  # None while the engine owes us nothing
        self._socket, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-m", "counterpoint.engine.process.child", str(theirs.fileno())]
            self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL)
        self._settings = settings

    async def loaded(self) -> ModelInfo:
        self._reader, self._writer = await asyncio.open_connection(sock=self._socket)
        self._writer.write(framed(self._settings))
        try:
            info: ModelInfo | StartupError = await self._receive()
        except (EOFError, OSError):
            killed = await asyncio.to_thread(self.process.wait) == -signal.SIGKILL
            cause = "it was killed, most likely for lack of memory" if killed else "see the error above"
            raise StartupError(f"The engine stopped while loading the model: {cause}.") from None
        if isinstance(info, StartupError):
            raise info
        self._listening = asyncio.create_task(self._listen())
        self._watch()
        return info

    @contextlib.contextmanager
    def submit(self, job: Job) -> Iterator[asyncio.Queue[Event]]:
        """The job's events. Leaving the block cancels whatever is left of it."""
        queue = self._queues[job.id] = asyncio.Queue()
        if self.death:
            queue.put_nowait(Failure(job.id, self.death, retry=True))
        self._send(job)
        try:
            yield queue
        finally:
            del self._queues[job.id]
            self._send(Cancel(job.id))

    def stop(self, reason: str) -> None:
        """End the process, and fail every caller with the reason."""
        if self.death:
            return
        self.death, self.load = reason, Load(totals=self.load.totals)
        self.process.kill()
        for job_id, queue in self._queues.items():
            queue.put_nowait(Failure(job_id, reason, retry=True))

    def _send(self, message: Job | Cancel) -> None:
        if not self.death and not self._writer.is_closing():
            self._silent_since = self._silent_since or time.monotonic()
            self._writer.write(framed(message))

    async def _receive(self) -> Any:
        size = int.from_bytes(await self._reader.readexactly(LENGTH_BYTES))
        return pickle.loads(await self._reader.readexactly(size))

    async def _listen(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while (report := await self._receive()) and not self.death:
                self._deliver(report)
        self._give_up("The engine process died.")

    def _deliver(self, report: Report) -> None:
        self.load = report.load
        self._silent_since = time.monotonic() if report.load.running or report.load.waiting else None
        for event in report.events:
            if queue := self._queues.get(event.job_id):
                queue.put_nowait(event)

    def _watch(self) -> None:
        if self._silent_since and time.monotonic() - self._silent_since > self._settings.stall_timeout:
            self._give_up(f"The engine made no progress for {self._settings.stall_timeout:g} seconds.")
        if not self.death:
            asyncio.get_running_loop().call_later(1, self._watch)

    def _give_up(self, reason: str) -> None:
        if not self.death:
            logger.error(reason)
        self.stop(reason)
