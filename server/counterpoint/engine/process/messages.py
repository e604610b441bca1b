"""What the HTTP process and the engine process tell each other, besides jobs, and how it is framed."""

import pickle
from dataclasses import dataclass
from typing import NamedTuple

from counterpoint.engine.scheduler import Scheduler, Totals
from counterpoint.protocol.job import Event, SamplingParams
from counterpoint.text.tokenizer import TokenizerSpec

LENGTH_BYTES = 8


def framed(message: object) -> bytes:
    """Pickle is safe here: the socket joins a parent to its child, and has no address."""
    payload = pickle.dumps(message)
    return len(payload).to_bytes(LENGTH_BYTES) + payload


@dataclass(frozen=True)
class ModelInfo:
    """What a loaded engine tells its front end."""

    tokenizer: TokenizerSpec
    context_length: int
    page_count: int
    shares_pages: bool
    sampling: SamplingParams  # the model's own defaults, for plain requests
    description: str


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
        return cls(len(scheduler.running), len(scheduler.waiting), usage, scheduler.totals)


class Report(NamedTuple):
    """Sent after every step, so it is also the sign of life."""

    events: list[Event]
    load: Load
