"""The state behind the routes."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from counterpoint.api.compiling import compile_missing
from counterpoint.api.errors import ApiError
from counterpoint.api.metrics import Metrics
from counterpoint.engine.process.supervisor import Supervisor
from counterpoint.errors import EngineError, InputError
from counterpoint.objectives.registry import Registry
from counterpoint.prepare.frontend import Frontend
from counterpoint.prepare.policy import Policy
from counterpoint.protocol.model_info import ModelInfo
from counterpoint.settings import ServerSettings

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_LARGE_BODY_BYTES, _LARGE_BODY_OBJECTS = 32 * 1024, 64
_COMPILE_RETRY_SECONDS = 60


class Service:
    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.registry = Registry(settings.objectives)
        self.policy = Policy(settings, self.registry)  # a wrong flag is reported before the model is downloaded
        self.supervisor = Supervisor(settings, self._adopt_model)
        self.metrics = Metrics(self.supervisor, self.registry)
        self.started = int(time.time())
        self.draining = False
        self.in_progress: Counter[str] = Counter()  # by tenant
        self._frontend: Frontend | None = None
        self._large_bodies = ThreadPoolExecutor(2)

    async def _adopt_model(self, info: ModelInfo) -> None:
        if self._frontend and self._frontend.info.tokenizer == info.tokenizer:
            self._frontend.adopt(info)
        else:
            frontend = await asyncio.to_thread(Frontend, info, self.registry, self.policy)
            if self.settings.default_rule == "compiled" and self._frontend is None:
                await compile_missing(frontend, self.supervisor.engine, beside_requests=False)
            self._frontend = frontend
            self.registry.guard(frontend.check_objective, self.policy.needed)

    async def keep_compiled(self) -> None:
        """Compile objectives that are added or edited, and those whose files are lost."""
        while self.settings.default_rule == "compiled" and self._frontend:
            await asyncio.sleep(1)
            try:
                if not self.supervisor.outage:
                    await compile_missing(self._frontend, self.supervisor.engine, beside_requests=True)
            except (EngineError, InputError) as error:
                logger.error("could not compile an objective", extra={"fields": {"cause": str(error)}})
                await asyncio.sleep(_COMPILE_RETRY_SECONDS)

    async def watch_objectives(self) -> None:
        """Polling works on every kind of volume, which change notifications do not."""
        while self.registry.folder:
            await asyncio.sleep(1)
            try:
                await asyncio.to_thread(self.registry.reload)
            except Exception:
                logger.exception("could not look at the objectives folder")

    async def in_thread(self, work: Callable[[bytes], Result], body: bytes) -> Result:
        """Large bodies have threads of their own, so that ordinary requests never wait behind them."""
        is_large = len(body) > _LARGE_BODY_BYTES or body.count(b"{") > _LARGE_BODY_OBJECTS
        threads = self._large_bodies if is_large else None
        return await asyncio.get_running_loop().run_in_executor(threads, work, body)

    def require_ready(self) -> Frontend:
        if self.draining:
            raise ApiError(503, "The server is shutting down.", "draining")
        if outage := self.supervisor.outage:
            raise ApiError(503, f"{outage} It is being restarted.", "engine_dead")
        if self._frontend is None:
            raise ApiError(503, "The model is still loading.", "loading")
        return self._frontend

    @contextmanager
    def admitted(self, tenant: str) -> Iterator[None]:
        settings = self.settings
        if self.in_progress.total() - self.supervisor.engine.load.running >= settings.max_queue:
            raise ApiError(429, f"The queue is full: {settings.max_queue} requests are waiting.", "queue_full")
        if tenant and self.in_progress[tenant] >= settings.max_requests_per_key:
            message = f"This key already has {settings.max_requests_per_key} requests in progress."
            raise ApiError(429, message, "too_many_requests")
        self.in_progress[tenant] += 1
        try:
            yield
        finally:
            self.in_progress[tenant] -= 1

    async def drain(self) -> None:
        """Refuse new requests, and give the running ones until the limit."""
        self.draining = True
        deadline = time.monotonic() + self.settings.drain_timeout
        while self.in_progress.total() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        self.supervisor.engine.stop("The server shut down before the reply was finished.")
