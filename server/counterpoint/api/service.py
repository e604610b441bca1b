"""The state behind the routes."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from counterpoint.api.errors import ApiError
from counterpoint.api.metrics import Metrics
from counterpoint.engine.process.client import EngineClient
from counterpoint.objectives.registry import Registry
from counterpoint.prepare.frontend import Frontend
from counterpoint.prepare.policy import Policy
from counterpoint.settings import ServerSettings


class Service:
    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.registry = Registry(settings.objectives)
        Policy(settings, self.registry)  # a wrong flag is reported before the model is downloaded
        self.engine = EngineClient(settings)
        self.metrics = Metrics(lambda: self.engine.load, lambda: not self.engine.death)
        self.started = int(time.time())
        self.draining = False
        self.in_progress: Counter[str] = Counter()  # by tenant
        self._frontend: Frontend | None = None

    async def load(self) -> Frontend:
        info = await self.engine.loaded()
        self._frontend = await asyncio.to_thread(Frontend, info, self.registry, self.settings)
        return self._frontend

    async def reload_objectives(self) -> None:
        if frontend := self._frontend:
            new_problems = await asyncio.to_thread(
                self.registry.reload, frontend.check_objective, frontend.policy.needed
            )
            self.metrics.reload_failures.inc(new_problems)
            self.metrics.broken_files.set(len(self.registry.problems))

    async def watch_objectives(self) -> None:
        """Polling works on every kind of volume, which change notifications do not."""
        while self.registry.folder:
            await asyncio.sleep(1)
            await self.reload_objectives()

    def require_alive(self) -> None:
        if self.engine.death:
            raise ApiError(503, self.engine.death, "engine_dead")

    def require_ready(self) -> Frontend:
        if self.draining:
            raise ApiError(503, "The server is shutting down.", "draining")
        self.require_alive()
        if self._frontend is None:
            raise ApiError(503, "The model is still loading.", "loading")
        return self._frontend

    @contextmanager
    def admitted(self, tenant: str) -> Iterator[None]:
        settings = self.settings
        if self.in_progress.total() - self.engine.load.running >= settings.max_queue:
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
        self.engine.stop("The server shut down before the reply was finished.")
