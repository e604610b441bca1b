"""The engine process, as the event loop sees it."""

import asyncio
import contextlib
import logging
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe

from counterpoint.engine.messages import Cancel, Load, Report
from counterpoint.errors import StartupError
from counterpoint.frontend import ModelInfo
from counterpoint.job import Event, Failure, Job
from counterpoint.settings import ServerSettings

logger = logging.getLogger(__name__)


class EngineClient:
    def __init__(self, settings: ServerSettings) -> None:
        """Starts the process, which begins to load the model."""
        self.load = Load()
        self.death: str | None = None
        self._stall_timeout = settings.stall_timeout
        self._queues: dict[str, asyncio.Queue[Event]] = {}
        self._silent_since: float | None = None  # None while the engine owes us nothing
        self._sender = ThreadPoolExecutor(1)  # a large job can fill the pipe while the engine is in a step
        self._connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-m", "counterpoint.engine.process", str(theirs.fileno())]
            self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL)
        self._connection.send(settings)

    async def loaded(self) -> ModelInfo:
        try:
            info: ModelInfo | StartupError = await asyncio.to_thread(self._connection.recv)
        except (EOFError, OSError):
            killed = await asyncio.to_thread(self.process.wait) == -signal.SIGKILL
            cause = "it was killed, most likely for lack of memory" if killed else "see the error above"
            raise StartupError(f"The engine stopped while loading the model: {cause}.") from None
        if isinstance(info, StartupError):
            raise info
        asyncio.get_running_loop().add_reader(self._connection, self._receive)
        self._watch()
        return info

    @contextlib.contextmanager
    def submit(self, job: Job) -> Iterator[asyncio.Queue[Event]]:
        """The job's events. Leaving the block cancels whatever is left of it."""
        queue = self._queues[job.id] = asyncio.Queue()
        if self.death:
            queue.put_nowait(Failure(job.id, self.death))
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
        asyncio.get_running_loop().remove_reader(self._connection)
        self.process.kill()
        for job_id, queue in self._queues.items():
            queue.put_nowait(Failure(job_id, reason))

    def _send(self, message: Job | Cancel) -> None:
        if not self.death:
            self._silent_since = self._silent_since or time.monotonic()
            self._sender.submit(self._connection.send, message)  # a broken pipe shows on the receiving side

    def _receive(self) -> None:
        try:
            report: Report = self._connection.recv()
        except (EOFError, OSError):
            self._give_up("The engine process died.")
            return
        self.load = report.load
        self._silent_since = time.monotonic() if report.load.running or report.load.waiting else None
        for event in report.events:
            if queue := self._queues.get(event.job_id):
                queue.put_nowait(event)

    def _watch(self) -> None:
        if self._silent_since and time.monotonic() - self._silent_since > self._stall_timeout:
            self._give_up(f"The engine made no progress for {self._stall_timeout:g} seconds.")
        if not self.death:
            asyncio.get_running_loop().call_later(1, self._watch)

    def _give_up(self, reason: str) -> None:
        logger.error(reason)
        self.stop(reason)
