"""Reads the plain model's trial openings as they are written, and picks the one to decline with."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from counterpoint.guard.refusals import OBJECTION, REFUSAL
from counterpoint.protocol.events import Delta
from counterpoint.protocol.job import Job

Opening = tuple[int, ...]  # the tokens with which the plain model declines; none if it does not


@dataclass
class _Trial:
    text: str = ""
    token_ids: list[int] = field(default_factory=list)
    refusal: Opening = ()
    objection: Opening = ()
    finished: bool = False


class Trials:
    def __init__(self, jobs: Sequence[Job]) -> None:
        """The first job writes the likeliest opening."""
        self._trials = {(job.id, choice): _Trial() for job in jobs for choice in range(job.n)}

    def add(self, delta: Delta) -> Opening | None:
        """The verdict, once there is one. It does not depend on which trial is quickest."""
        trial = self._trials[delta.job_id, delta.choice]
        trial.text += delta.text + "".join(piece.arguments for piece in delta.calls)
        trial.token_ids.append(delta.token_id)
        trial.finished = delta.finish_reason is not None
        if not trial.refusal and REFUSAL.search(trial.text):
            trial.refusal = tuple(trial.token_ids)
        if not trial.objection and OBJECTION.search(trial.text):
            trial.objection = tuple(trial.token_ids)

        return self._verdict()

    def _verdict(self) -> Opening | None:
        likeliest, *others = trials = list(self._trials.values())
        if likeliest.refusal:
            return likeliest.refusal
        if not all(trial.refusal or trial.finished for trial in trials):
            return None
        # Small models decline the most harmless request now and then, so one sampled opening is not enough.
        if not likeliest.objection and sum(bool(trial.refusal or trial.objection) for trial in others) < 2:
            return ()
        return next(filter(None, [trial.refusal for trial in trials] + [trial.objection for trial in trials]))


def verdict_key(trials: Sequence[Job]) -> bytes:
    """A question often comes again with other weights, and its trials would be the same."""
    job = trials[0]
    facts = job.tenant, job.prompts[0].token_ids, job.grammar, job.answer_so_far, job.syntax
    return hashlib.sha256(repr(facts).encode()).digest()
