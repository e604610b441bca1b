"""The refusal guard: a steered job answers only once it is clear that the plain model would not decline.

Three stages, each dearer than the last, and any of them can clear a job:

1. The screen: a probe reads the hidden states that the job's own contexts give for its first token.
   Their baseline, which is what reference questions score under the same prompts, is taken off.
2. The check: the probe reads the plain context's.
3. The trials: the plain model writes a few openings. If they decline, the reply is plain and begins with one.

A job that waits for a later stage is stopped and then started again, so it holds no pages that the stage may need.
"""

from dataclasses import dataclass, replace
from statistics import fmean

from cachetools import LRUCache

from counterpoint.engine.groups import Group
from counterpoint.engine.loop import Engine
from counterpoint.guard.probe import Probe
from counterpoint.guard.reader import ProbeReader
from counterpoint.guard.trials import Opening, Trials, verdict_key
from counterpoint.protocol.events import Delta, Event, Failure
from counterpoint.protocol.job import GuardPlan, Job, request_id_of

_REMEMBERED = 4096


@dataclass
class _Case:
    """A steered job that is neither cleared nor guarded yet."""

    group: Group
    plan: GuardPlan
    stopped: bool = False
    trials: Trials | None = None


class GuardedEngine(Engine):
    def __init__(self, engine: Engine, probe: Probe) -> None:
        """Takes over from an idle engine."""
        self._reader = ProbeReader(probe.direction)
        super().__init__(engine.runner, engine.scheduler, engine.vocabulary, engine.overlap)
        self.description, self.probe = engine.description, probe
        self.observers.append(self._reader.observe)
        self._cases: dict[str, _Case] = {}
        # A reference job's id stands for its tokens, so each runs once however many requests bring it.
        self._reference_scores: LRUCache[str, float] = LRUCache(_REMEMBERED)
        self._verdicts: LRUCache[bytes, Opening] = LRUCache(_REMEMBERED)
        self._superseded: set[str] = set()  # jobs whose remaining events of this step are void

    def add(self, job: Job) -> None:
        if job.guard is None:
            super().add(job)
            return
        for reference in job.guard.references:
            if reference.id not in self._reference_scores and reference.id not in self._groups:
                self._enqueue_to_score(reference)
        if not job.guard.references:  # side by side, the two take one step and share their pages
            self._enqueue_to_score(job.guard.check)
        self._cases[job.id] = _Case(self._enqueue_to_score(job), job.guard)

    def cancel(self, job_id: str) -> None:
        if job_id in self._cases:
            self._close(job_id)
        super().cancel(job_id)

    def reset(self) -> None:
        for job_id in self._groups:
            self._reader.forget(job_id)
        super().reset()
        self._cases = {}

    def step(self) -> list[Event]:
        events = super().step()
        self._superseded, passed = set(), []
        # The guard's own jobs come first, since they may clear a job whose first token is in the same step.
        for event in sorted(events, key=lambda each: each.job_id == request_id_of(each.job_id)):
            if event.job_id not in self._superseded and (shown := self._review(event)):
                passed.append(shown)
        return passed

    def _enqueue_to_score(self, job: Job, urgent: bool = False) -> Group:
        self._reader.watch(job.id)
        return self._enqueue(job, urgent)

    def _review(self, event: Event) -> Event | None:
        """What the client gets of an event."""
        job_id = request_id_of(event.job_id)
        if not job_id:
            self._record_baseline(event)
            return None
        case = self._cases.get(job_id)
        if case is None:
            return event
        if isinstance(event, Failure):
            self._stop(case)
            self._close(job_id)
            return event._replace(job_id=job_id)
        if event.job_id == job_id:
            return self._screen(case, event)
        if case.trials is None:
            self._check(case)
        elif (opening := case.trials.add(event)) is not None:
            self._verdicts[verdict_key(case.plan.trials)] = opening
            self._decide(case, opening)
        return None

    def _record_baseline(self, event: Event) -> None:
        if isinstance(event, Delta):
            self._reference_scores[event.job_id] = self._reader.score(event.job_id)
        self._reader.forget(event.job_id)

    def _screen(self, case: _Case, first_delta: Delta) -> Delta | None:
        job_id, plan = first_delta.job_id, case.plan
        baseline = self._baseline(plan)
        if baseline is not None and self._reader.score(job_id) - baseline < self.probe.thresholds[plan.placement]:
            self._close(job_id)
            return first_delta
        self._stop(case)
        if plan.references:
            self._enqueue_to_score(plan.check, urgent=True)
        return None

    def _baseline(self, plan: GuardPlan) -> float | None:
        """None unless there are references, and all have run."""
        scores = [self._reference_scores[job.id] for job in plan.references if job.id in self._reference_scores]
        return fmean(scores) if scores and len(scores) == len(plan.references) else None

    def _check(self, case: _Case) -> None:
        if self._reader.score(case.plan.check.id) < self.probe.thresholds["plain"]:
            self._decide(case, ())
        elif (opening := self._verdicts.get(verdict_key(case.plan.trials))) is not None:
            self._decide(case, opening)
        else:
            self._stop(case)
            case.trials = Trials(case.plan.trials)
            for trial in case.plan.trials:
                self._enqueue(trial, urgent=True)

    def _decide(self, case: _Case, opening: Opening) -> None:
        job = case.group.job
        if opening:
            self._stop(case)
            job = replace(case.plan.refusal, opening=opening)
        self._close(job.id)
        if case.stopped:
            self._enqueue(job, urgent=True).admission = case.group.admission

    def _stop(self, case: _Case) -> None:
        case.stopped = True
        self._discard(case.group.job.id)

    def _close(self, job_id: str) -> None:
        plan = self._cases.pop(job_id).plan
        self._reader.forget(job_id)
        for job in (plan.check, *plan.trials):
            self._discard(job.id)

    def _discard(self, job_id: str) -> None:
        self._drop(job_id)
        self._reader.forget(job_id)
        self._superseded.add(job_id)
