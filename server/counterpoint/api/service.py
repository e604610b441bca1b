"""The state behind the routes."""

import asyncio
import time

from counterpoint.api.errors import ApiError
from counterpoint.api.metrics import Metrics
from counterpoint.engine.client import EngineClient
from counterpoint.frontend import Frontend
from counterpoint.objectives.registry import Registry
from counterpoint.settings import ServerSettings


class Service:
    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.registry = Registry(settings.objectives)
        self.engine = EngineClient(settings)
        self.metrics = Metrics(lambda: self.engine.load)
        self.started = int(time.time())
        self.draining = False
        self.in_progress = 0
        self._frontend: Frontend | None = None

    async def load(self) -> Frontend:
        info = await self.engine.loaded()
        self._frontend = await asyncio.to_thread(Frontend, info, self.registry, self.settings)
        return self._frontend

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

    async def drain(self) -> None:
        """Refuse new requests, and give the running ones until the limit."""
        self.draining = True
        deadline = time.monotonic() + self.settings.drain_timeout
        while self.in_progress and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        self.engine.stop("The server shut down before the reply was finished.")
