"""Keeps every objective compiled, for a server whose default rule is `compiled`."""

import asyncio
import logging
import random

from counterpoint.engine.process.client import EngineClient
from counterpoint.errors import EngineError
from counterpoint.prepare.compile_plan import CompilePlanner
from counterpoint.prepare.frontend import Frontend
from counterpoint.protocol.events import Failure
from counterpoint.protocol.job import CompilePlan, is_faithful
from counterpoint.system.logs import progress_bar

logger = logging.getLogger(__name__)


async def compile_missing(frontend: Frontend, engine: EngineClient, beside_requests: bool) -> None:
    objectives = list(frontend.registry.catalog.objectives.items())
    random.shuffle(objectives)  # so that replicas which share the files also share the work
    for name, objective in objectives:
        if await asyncio.to_thread(frontend.map_of, objective):
            continue
        planner = await asyncio.to_thread(CompilePlanner, frontend.contexts, frontend.info)
        plan = await asyncio.to_thread(planner.plan, objective, frontend.map_path(objective), beside_requests)
        logger.info("compiling an objective", extra={"fields": {"objective": name}})
        fidelity = await _carry_out(name, plan, engine, show_progress=not beside_requests)
        facts = {"fields": {"objective": name, "fidelity": round(fidelity, 2)}}
        if is_faithful(fidelity):
            logger.info("compiled an objective", extra=facts)
        else:
            logger.warning("an objective's fit was rejected, so the exact rule serves it", extra=facts)


async def _carry_out(name: str, plan: CompilePlan, engine: EngineClient, show_progress: bool) -> float:
    with engine.compile(plan) as events, progress_bar(f"Compiling {name}", len(plan.samples), show_progress) as bar:
        while True:
            event = await events.get()
            if isinstance(event, Failure):
                raise EngineError(f"Cannot compile '{name}': {event.message}")
            bar.update()
            if event.fidelity is not None:
                return event.fidelity
