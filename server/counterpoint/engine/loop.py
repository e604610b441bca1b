"""The step loop: schedule, run, sample, report."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from counterpoint.engine.generation import Generation, Sampled, Spelling
from counterpoint.engine.groups import Choice, Group, Step
from counterpoint.engine.scheduler import Budget, Scheduler
from counterpoint.errors import EngineError
from counterpoint.protocol.job import Event, Failure, Job
from counterpoint.runner.paged import Runner
from counterpoint.steering.predictions import Predictions
from counterpoint.steering.sampler import Draw, Samples

logger = logging.getLogger(__name__)

_LEAST_STEP_TOKENS = 16


class Engine:
    """With `overlap`, a step's tokens are read only once the next forward pass is queued, so the device never idles."""

    def __init__(self, runner: Runner, scheduler: Scheduler, vocabulary: Spelling, overlap: bool) -> None:
        self.runner, self.scheduler, self.vocabulary, self.overlap = runner, scheduler, vocabulary, overlap
        self._groups: dict[str, Group] = {}
        self._generations: dict[Choice, Generation] = {}
        self._in_flight: tuple[Samples, list[Choice]] | None = None
        self._events: list[Event] = []
        self._full_budget: Budget | None = None  # set while a shortage of memory holds the budget down

    @property
    def busy(self) -> bool:
        return bool(self._groups)

    def add(self, job: Job) -> None:
        group = self._groups[job.id] = Group(job)
        self._generations.update({choice: Generation(job, choice.index, self.vocabulary) for choice in group.choices})
        self.scheduler.add(group)

    def cancel(self, job_id: str) -> None:
        if group := self._groups.get(job_id):
            for choice in list(group.choices):
                self._finish(choice)

    def reset(self) -> None:
        """Forget all jobs and cached pages: after an interruption, nothing about them can be trusted."""
        pool = self.scheduler.pool
        self.scheduler = Scheduler(type(pool)(pool.page_count), self.scheduler.budget)
        self._groups, self._generations, self._in_flight, self._events = {}, {}, None, []

    @torch.inference_mode()
    def commit_ahead(self) -> bool:
        """Spend an idle moment on a page's first touch, which can cost more than filling it. Says if one was due."""
        return self.runner.commit_one(self.scheduler.pool.untouched)

    @torch.inference_mode()
    def step(self) -> list[Event]:
        step = self.scheduler.schedule()
        try:
            self._run(step)
        except (torch.OutOfMemoryError, MemoryError):
            self._make_room(step)
        if not self.overlap:
            self._settle()
        if self._full_budget and not self.busy:
            self.scheduler.budget, self._full_budget = self._full_budget, None
        events, self._events = self._events, []
        return events

    def _run(self, step: Step) -> None:
        if not step.chunks and not step.choices:
            self._settle()
            return
        predictions = self.runner.run(step, self._in_flight[0].token_ids if self._in_flight else None)
        self._settle()
        try:
            self._sample(step, predictions)
        except (torch.OutOfMemoryError, MemoryError):
            raise
        except Exception:
            for choice, draw in self._draws(step).items():
                with self._failing_alone(choice):
                    Samples([draw], predictions)
            self._sample(step, predictions)

    def _draws(self, step: Step) -> dict[Choice, Draw]:
        draws, row = {}, 0
        for choice in step.choices:
            if generation := self._generations.get(choice):  # absent if it turned out to end with the previous step
                draws[choice] = Draw(generation, row)
            row += len(choice.contexts)
        return draws

    def _sample(self, step: Step, predictions: Predictions) -> None:
        if draws := self._draws(step):
            samples = Samples(list(draws.values()), predictions)
            choice_of = {draw.generation: choice for choice, draw in draws.items()}
            choices = [choice_of[generation] for generation in samples.generations]
            for index, choice in enumerate(choices):
                for context in choice.contexts:
                    context.tokens.append(~index)
            self._in_flight = samples, choices

    def _make_room(self, step: Step) -> None:
        """Retry with half the work a step; fail a request that runs out of memory all by itself."""
        self._settle()
        running, budget = list(self.scheduler.running), self.scheduler.budget
        rows = sum(len(group.contexts) for group in running)
        tokens = sum(end - start for _, start, end in step.chunks) // 2
        logger.warning("out of memory", extra={"fields": {"requests": len(running), "contexts": rows}})
        self.scheduler.restart()
        if len(running) == 1 and tokens < _LEAST_STEP_TOKENS:
            self._fail(running[0], "The device ran out of memory for this request.")
            return
        self._full_budget = self._full_budget or budget
        tokens = max(_LEAST_STEP_TOKENS, tokens or budget.idle_tokens)
        self.scheduler.budget = replace(
            budget, rows=max(1, rows // 2), busy_tokens=min(tokens, budget.busy_tokens), idle_tokens=tokens
        )

    @contextmanager
    def _failing_alone(self, choice: Choice) -> Iterator[None]:
        try:
            yield
        except EngineError as error:
            self._fail(choice.group, str(error))
        except Exception:
            logger.exception("a request failed", extra={"fields": {"job_id": choice.group.job.id}})
            self._fail(choice.group, "Sampling failed for this request. The server's log has the details.")

    def _settle(self) -> None:
        if self._in_flight is None:
            return
        (samples, choices), self._in_flight = self._in_flight, None
        for choice, sampled in zip(choices, samples.read(), strict=True):
            if choice in self._generations:
                with self._failing_alone(choice):
                    self._accept(choice, sampled)

    def _accept(self, choice: Choice, sampled: Sampled) -> None:
        if not math.isfinite(sampled.logprob):
            raise EngineError("The model's output is not finite. A wider --dtype may help.")
        for context in choice.contexts:
            context.tokens[-1] = sampled.token_id
        delta = self._generations[choice].accept(sampled)
        if not choice.group.has_answered:
            choice.group.has_answered, delta = True, delta._replace(admitted_at=choice.group.admitted_at)
        self._events.append(delta)
        if delta.finish_reason:
            self._finish(choice)

    def _finish(self, choice: Choice) -> None:
        self.scheduler.finish(choice)
        del self._generations[choice]
        if not choice.group.choices:
            del self._groups[choice.group.job.id]

    def _fail(self, group: Group, message: str) -> None:
        if group.choices:
            self.cancel(group.job.id)
            self._events.append(Failure(group.job.id, message))
