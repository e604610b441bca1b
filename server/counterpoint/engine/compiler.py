"""Compiles objectives on an engine that may be serving meanwhile."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

import torch
from torch import Tensor

from counterpoint.compiled import store
from counterpoint.compiled.fitting import States, fit
from counterpoint.engine.loop import Engine
from counterpoint.errors import first_line
from counterpoint.protocol.events import Event, Failure, Progress
from counterpoint.protocol.job import CompilePlan, Job, is_faithful, request_id_of
from counterpoint.steering.sampler import SamplerInput

_HELD_OUT_EVERY = 5


class _Run:
    def __init__(self, plan: CompilePlan) -> None:
        self.plan, self.unstarted, self.finished = plan, iter(plan.samples), 0
        # By sample and position, since a step can be run again.
        self.states: defaultdict[str, dict[int, Tensor]] = defaultdict(dict)

    def states_of(self, held_out: bool) -> States:
        numbered = enumerate(self.plan.samples, 1)
        replies = [self.states[job.id] for number, job in numbered if (number % _HELD_OUT_EVERY == 0) == held_out]
        rows = torch.stack([row for reply in replies for row in reply.values()])
        positions = torch.tensor([position for reply in replies for position in reply], device=rows.device)
        return States._make([*rows.transpose(0, 1).contiguous(), positions])


class Compiler:
    """Stands in front of an engine, and takes plans as well as jobs. To the engine, a plan's samples are just jobs."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._runs: dict[str, _Run] = {}
        engine.observers.append(self._record)

    def add(self, work: Job | CompilePlan) -> None:
        if isinstance(work, Job):
            self._engine.add(work)
        else:
            run = self._runs[work.id] = _Run(work)
            self._start(run, work.samples_at_once)

    def cancel(self, work_id: str) -> None:
        run = self._runs.pop(work_id, None)
        for job_id in [job.id for job in run.plan.samples] if run else [work_id]:
            self._engine.cancel(job_id)

    def step(self) -> list[Event | Progress]:
        """The engine's events, with a plan's progress in place of its samples' deltas."""
        runs = dict(self._runs)  # one that fails may have further events in this step
        reviewed: list[Event | Progress] = []
        for event in self._engine.step():
            run = runs.get(request_id_of(event.job_id))
            if run is None:
                reviewed.append(event)
            elif isinstance(event, Failure):
                self.cancel(run.plan.id)
                reviewed.append(event._replace(job_id=run.plan.id))
            elif event.finish_reason and run.plan.id in self._runs:
                reviewed.append(self._advance(run))
        return reviewed

    def _start(self, run: _Run, count: int) -> None:
        for job in islice(run.unstarted, count):
            self._engine.add(job)

    def _record(self, inputs: Sequence[SamplerInput], hidden_states: Tensor) -> None:
        for each in inputs if self._runs else ():
            if run := self._runs.get(request_id_of(each.job.id)):
                rows = [hidden_states[row] for row in each.rows.first_rows]
                run.states[each.job.id][each.position] = torch.stack(rows)

    def _advance(self, run: _Run) -> Progress | Failure:
        run.finished += 1
        if run.finished < len(run.plan.samples):
            self._start(run, 1)
            return Progress(run.plan.id)
        del self._runs[run.plan.id]
        try:
            return Progress(run.plan.id, self._fit_and_store(run))
        except (OSError, RuntimeError) as error:  # a full disk, or too little memory
            return Failure(run.plan.id, first_line(error))

    @torch.inference_mode()
    def _fit_and_store(self, run: _Run) -> float:
        to_logits = self._engine.runner.output_layer.logits
        factors, fidelity = fit(run.states_of(held_out=False), run.states_of(held_out=True), to_logits)
        earlier = store.find(run.plan.path)
        # A rejected fit is kept so that it is not tried at every start, but never in place of a good one.
        if is_faithful(fidelity) or not (earlier and is_faithful(earlier.fidelity)):
            store.write(run.plan.path, {name: each.cpu().numpy() for name, each in factors._asdict().items()}, fidelity)
        return fidelity
