"""The probe's scores for reference questions under each objective prompt, which shifts all of its scores alike."""

from collections import OrderedDict
from collections.abc import Sequence
from statistics import fmean

from counterpoint.protocol.job import Job

_REMEMBERED = 4096


class Baselines:
    """A reference job's id stands for its tokens, so each runs once however many requests bring it."""

    def __init__(self) -> None:
        self._scores: OrderedDict[str, float] = OrderedDict()

    def __contains__(self, job_id: str) -> bool:
        return job_id in self._scores

    def put(self, job_id: str, score: float) -> None:
        self._scores[job_id] = score
        if len(self._scores) > _REMEMBERED:
            self._scores.popitem(last=False)

    def mean(self, references: Sequence[Job]) -> float | None:
        """None unless all are known."""
        if not all(job.id in self for job in references):
            return None
        return fmean(self._scores[job.id] for job in references)
