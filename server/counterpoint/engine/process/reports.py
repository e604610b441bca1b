"""What the HTTP process and the engine's process tell each other, besides jobs."""

from typing import NamedTuple

from counterpoint.engine.scheduler import Scheduler, Totals
from counterpoint.protocol.events import Event, Progress
from counterpoint.protocol.job import request_id_of


class Cancel(NamedTuple):
    job_id: str


class Load(NamedTuple):
    running: int = 0
    waiting: int = 0
    cache_usage: float = 0.0
    totals: Totals = Totals()

    @classmethod
    def of(cls, scheduler: Scheduler) -> "Load":
        usage = 1 - scheduler.pool.available / scheduler.pool.page_count
        running = {request_id_of(group.job.id) for group in scheduler.running} - {""}
        waiting = {request_id_of(group.job.id) for group in scheduler.waiting} - running - {""}
        return cls(len(running), len(waiting), usage, scheduler.totals)


class Report(NamedTuple):
    """Sent after every step, so it is also the sign of life."""

    events: list[Event | Progress]
    load: Load
