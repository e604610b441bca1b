"""The step loop: schedule, run, sample, report."""

import logging
import math

import torch

from counterpoint.engine.generation import Generation, Sampled
from counterpoint.engine.groups import Choice, Group, Step
from counterpoint.engine.runner import Runner
from counterpoint.engine.sampler import Draw, Samples
from counterpoint.engine.scheduler import Scheduler
from counterpoint.job import Event, Failure, Job
from counterpoint.steering.predictions import Predictions
from counterpoint.text.tokenizer import Vocabulary

logger = logging.getLogger(__name__)

_COMMIT_AHEAD = 512  # pages


class Engine:
    """With `overlap`, a step's tokens are read only once the next forward pass is queued, so the device never idles."""

    def __init__(self, runner: Runner, scheduler: Scheduler, vocabulary: Vocabulary, overlap: bool) -> None:
        self.runner, self.scheduler, self.vocabulary, self.overlap = runner, scheduler, vocabulary, overlap
        self._groups: dict[str, Group] = {}
        self._generations: dict[Choice, Generation] = {}
        self._in_flight: tuple[Samples, list[Choice]] | None = None
        self._events: list[Event] = []
        self._committed = 0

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

    def commit_ahead(self) -> bool:
        """Spend an idle moment on a page's first touch, which can cost more than filling it. Says if one was due."""
        untouched = self.scheduler.pool.untouched
        self._committed = max(self._committed, untouched.start)
        if self._committed not in untouched[:_COMMIT_AHEAD]:
            return False
        self.runner.commit(self._committed)
        self._committed += 1
        return True

    @torch.inference_mode()
    def step(self) -> list[Event]:
        step = self.scheduler.schedule()
        predictions = None
        if step.chunks or step.choices:
            predictions = self.runner.run(step, self._in_flight[0].token_ids if self._in_flight else None)
        self._settle()
        if predictions is not None:
            self._sample(step, predictions)
        if not self.overlap:
            self._settle()
        events, self._events = self._events, []
        return events

    def _sample(self, step: Step, predictions: Predictions) -> None:
        draws: dict[Choice, Draw] = {}
        row = 0
        for choice in step.choices:
            if generation := self._generations.get(choice):  # absent if it turned out to end with the previous step
                draws[choice] = Draw(generation, row, generation.random.random())
            row += len(choice.contexts)
        if not draws:
            return
        samples = Samples(list(draws.values()), predictions)
        choice_of = {draw.generation: choice for choice, draw in draws.items()}
        choices = [choice_of[generation] for generation in samples.generations]
        for index, choice in enumerate(choices):
            for context in choice.contexts:
                context.tokens.append(~index)
        self._in_flight = samples, choices

    def _settle(self) -> None:
        if self._in_flight is None:
            return
        (samples, choices), self._in_flight = self._in_flight, None
        for choice, sampled in zip(choices, samples.read(), strict=True):
            if choice in self._generations:
                self._accept(choice, sampled)

    def _accept(self, choice: Choice, sampled: Sampled) -> None:
        if not math.isfinite(sampled.logprob):
            self._fail(choice.group, "The model's output is not finite. A wider --dtype may help.")
            return
        for context in choice.contexts:
            context.tokens[-1] = sampled.token_id
        delta = self._generations[choice].accept(sampled)
        self._events.append(delta)
        if delta.finish_reason:
            self._finish(choice)

    def _finish(self, choice: Choice) -> None:
        self.scheduler.finish(choice)
        del self._generations[choice]
        if not choice.group.choices:
            del self._groups[choice.group.job.id]

    def _fail(self, group: Group, message: str) -> None:
        self.cancel(group.job.id)
        self._events.append(Failure(group.job.id, message))
