"""Keeps an engine process running, or gives up so that whatever runs the server can act."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from counterpoint.engine.process.client import EngineClient
from counterpoint.errors import StartupError
from counterpoint.protocol.model_info import ModelInfo
from counterpoint.settings import ServerSettings

logger = logging.getLogger(__name__)

MOST_RESTARTS = 3  # in a row
_STEADY_SECONDS = 60  # an engine that has served this long ends a row of failures


class Supervisor:
    def __init__(self, settings: ServerSettings, on_loaded: Callable[[ModelInfo], Awaitable[None]]) -> None:
        self._settings, self._on_loaded = settings, on_loaded
        self.engine = EngineClient(settings)
        self.restarts = 0
        self._replacing: str | None = None

    @property
    def outage(self) -> str | None:
        """What became of the last engine, until another serves."""
        return self._replacing or self.engine.death

    async def load(self) -> ModelInfo:
        info = await self.engine.loaded()
        await self._on_loaded(info)
        return info

    async def supervise(self) -> None:
        """Raises once restarting has kept failing."""
        attempts = 0
        while True:
            began = time.monotonic()
            self._replacing = cause = await self.engine.watch()
            if time.monotonic() - began > _STEADY_SECONDS:
                attempts = 0
            while self._replacing:
                if attempts == MOST_RESTARTS:
                    raise StartupError(f"The engine failed again after {MOST_RESTARTS} restarts in a row. {cause}")
                attempts += 1
                logger.error("restarting the engine", extra={"fields": {"cause": cause, "attempt": attempts}})
                try:
                    await self._restart()
                except StartupError as error:
                    cause = str(error)

    async def _restart(self) -> None:
        self.engine.stop("The engine is being restarted.")
        await asyncio.to_thread(self.engine.process.wait)  # for its memory
        self.engine = EngineClient(self._settings)
        self.restarts += 1
        await self.load()
        self._replacing = None
        logger.info("the engine serves again")
