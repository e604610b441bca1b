"""The step loop: schedule, run, sample, report. Whatever fails in it fails the jobs that caused it."""

import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

from counterpoint.compiled.cache import MapCache
from counterpoint.engine.generation import Generation
from counterpoint.engine.grammar_turns import grammar_turns
from counterpoint.engine.groups import Choice, Group
from counterpoint.engine.recovery import Recovery
from counterpoint.engine.scheduler import Scheduler
from counterpoint.errors import EngineError, RequestError, first_line
from counterpoint.protocol.events import Delta, Event, Failure
from counterpoint.protocol.job import Job
from counterpoint.protocol.step import ChoiceRows, Span, Step
from counterpoint.runner.interface import Runner
from counterpoint.steering.sampler import SampledToken, Sampler, SamplerInput, SamplerOutput, sample
from counterpoint.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

Observer = Callable[[Sequence[SamplerInput], Tensor], None]  # is shown each step's hidden states


class Engine:
    """With `overlap`, a step's tokens are read only once the next forward pass is queued, so the device never idles."""

    def __init__(
        self,
        runner: Runner,
        scheduler: Scheduler,
        vocabulary: Vocabulary,
        overlap: bool = False,
        sampler: Sampler = sample,
    ) -> None:
        self.runner, self.scheduler, self.vocabulary, self.overlap = runner, scheduler, vocabulary, overlap
        self.description = ""  # of the runner and its kernels
        self.observers: list[Observer] = []
        self._sampler = sampler
        self._recovery = Recovery()
        self._maps = MapCache(runner.output_layer.logits)
        self._groups: dict[str, Group] = {}
        self._generations: dict[Choice, Generation] = {}
        self._in_flight: tuple[SamplerOutput, list[Choice]] | None = None
        self._events: list[Event] = []

    @property
    def busy(self) -> bool:
        return bool(self._groups)

    def add(self, job: Job) -> None:
        self._enqueue(job)

    def cancel(self, job_id: str) -> None:
        self._drop(job_id)

    def reset(self) -> None:
        """Forget all jobs and cached pages: after an interruption, nothing about them can be trusted."""
        self.scheduler = self.scheduler.emptied()
        self._groups, self._generations, self._in_flight, self._events = {}, {}, None, []

    def run(self, jobs: Iterable[Job]) -> Iterator[Delta]:
        """Step until these jobs, and any others, are done. For callers that have the engine to themselves."""
        for job in jobs:
            self.add(job)
        while self.busy:
            for event in self.step():
                if isinstance(event, Failure):
                    raise EngineError(event.message)
                yield event

    @torch.inference_mode()
    def touch_next_page(self) -> bool:
        """Spend an idle moment on a page's first touch, which can cost more than filling it. Says if one was due."""
        return self.runner.touch_next_page(self.scheduler.pool.untouched)

    @torch.inference_mode()
    def step(self) -> list[Event]:
        """Raises only if the engine can serve nobody any more."""
        step = self.scheduler.schedule(only=self._recovery.next_suspects())
        culprit = None
        try:
            self._execute(step)
        except Exception as error:
            culprit = self._recover(step, error)
        if culprit:  # outside the handler, whose traceback holds on to the step's memory
            self._fail(culprit)
            self._require_working_model()
        self._recovery.regrow_budget(self.scheduler)
        events, self._events = self._events, []
        return events

    def _enqueue(self, job: Job, urgent: bool = False) -> Group:
        group = self._groups[job.id] = Group(job)
        for choice in group.choices.values():
            self._generations[choice] = Generation(job, choice.index, self.vocabulary)
            self._switch_contexts(choice)
        self.scheduler.add(group, urgent)
        return group

    def _drop(self, job_id: str) -> None:
        if group := self._groups.get(job_id):
            for choice in list(group.choices.values()):
                self._finish(choice)

    def _execute(self, step: Step) -> None:
        if not step.spans:
            self._accept_in_flight()
            return
        hidden_states = self.runner.run(step, self._in_flight[0].token_ids if self._in_flight else None)
        if overruled := self._accept_in_flight():
            step = _without(step, overruled)
        choices, inputs = self._sampler_inputs(step.choices, hidden_states)
        if inputs:
            for observe in self.observers:
                observe(inputs, hidden_states)
            output = self._sampler(inputs, hidden_states, self.runner.output_layer, self.vocabulary.eos_ids)
            self._in_flight = output, choices
        self.scheduler.commit(step)
        if self.overlap:
            self._mark_pending()
        else:
            self._accept_in_flight()

    def _choice_of(self, rows: ChoiceRows) -> Choice | None:
        """None if it turned out to end with the previous step."""
        group = self._groups.get(rows.job_id)
        return group.choices.get(rows.choice) if group else None

    def _sampler_inputs(
        self, choice_rows: Sequence[ChoiceRows], hidden_states: Tensor
    ) -> tuple[list[Choice], list[SamplerInput]]:
        rows_of = {choice: rows for rows in choice_rows if (choice := self._choice_of(rows))}
        allowed = self._allowed_tokens(rows_of)
        choices, inputs = [], []
        for choice, rows in rows_of.items():
            generation = self._generations.get(choice)
            if generation and generation.job.contrast.maps and not generation.maps:
                with self._failing_alone(choice):
                    generation.maps = [self._maps.get(file, hidden_states) for file in generation.job.contrast.maps]
            if generation and choice in self._generations and (choice in allowed or not generation.is_constrained):
                own_inputs = generation.sampler_inputs(rows, allowed.get(choice))
                inputs += own_inputs
                choices += [choice] * len(own_inputs)
        return choices, inputs

    def _allowed_tokens(self, choices: Iterable[Choice]) -> dict[Choice, bytes | None]:
        """For those of the constrained choices that there is time for."""
        constrained = {choice: each for choice in choices if (each := self._generations[choice]).is_constrained}
        allowed = {}
        for choice, seconds_left in grammar_turns(constrained):
            with self._failing_alone(choice), suppress(TimeoutError):
                allowed[choice] = constrained[choice].allowed_tokens(seconds_left)
        return allowed

    def _mark_pending(self) -> None:
        """A choice with two draws goes on with its last, which nearly always stands."""
        if self._in_flight:
            output, choices = self._in_flight
            for input_index, place in sorted(zip(output.order, itertools.count())):
                for context in choices[input_index].contexts:
                    context.pending_sample = place

    def _accept_in_flight(self) -> list[Choice]:
        """Returns the choices whose pending token did not stand."""
        if self._in_flight is None:
            return []
        (output, choices), self._in_flight = self._in_flight, None
        for choice in choices:
            for context in choice.contexts:
                context.pending_sample = None
        draws: defaultdict[Choice, list[list[SampledToken]]] = defaultdict(list)
        for input_index, tokens in sorted(zip(output.order, output.read(), strict=True)):
            draws[choices[input_index]].append(tokens)
        overruled = []
        for choice, own_draws in draws.items():
            if choice in self._generations:
                with self._failing_alone(choice):
                    if not self._accept(choice, own_draws):
                        overruled.append(choice)
        return overruled

    def _accept(self, choice: Choice, draws: list[list[SampledToken]]) -> bool:
        """Says whether the last draw stood."""
        group, generation = choice.group, self._generations[choice]
        chosen = generation.choose([tokens[0] for tokens in draws])
        stood = chosen is not None and chosen.token_id == draws[-1][0].token_id
        tokens = [chosen] if chosen else []
        if stood:
            tokens += draws[-1][1:]  # the rest of a draft that held
        for sampled in tokens:
            if not math.isfinite(sampled.logprob):
                raise EngineError("The model's output is not finite. A wider --dtype may help.")
            delta = generation.accept(sampled)
            self._events.append(delta if group.has_answered else delta._replace(admission=group.admission))
            group.has_answered = True
            if delta.finish_reason:
                self._finish(choice)
                return stood
        if tokens:
            self.scheduler.accept(choice, [sampled.token_id for sampled in tokens])
        self._switch_contexts(choice)
        return stood

    def _switch_contexts(self, choice: Choice) -> None:
        """Steered contexts wait out a thought or a call, and the plain one ends once it has nothing to decide."""
        generation = self._generations[choice]
        if (unsteered := generation.job.unsteered) is None:
            return
        for context in list(choice.contexts):
            if context.prompt_index not in unsteered.contrast.experts:
                context.paused = not generation.is_steered
            elif not generation.needs_plain:
                self.scheduler.end_context(choice, context)

    def _finish(self, choice: Choice) -> None:
        self.scheduler.finish(choice)
        del self._generations[choice]
        if not choice.group.choices:
            del self._groups[choice.group.job.id]

    def _fail(self, failure: Failure) -> None:
        if failure.job_id in self._groups:
            self._drop(failure.job_id)
            self._events.append(failure)

    @contextmanager
    def _failing_alone(self, choice: Choice) -> Iterator[None]:
        job_id = choice.group.job.id
        try:
            yield
        except RequestError as error:
            self._fail(Failure(job_id, str(error), "request"))
        except Exception as error:
            logger.exception("a request failed", extra={"fields": {"job_id": job_id}})
            self._fail(Failure(job_id, f"This request failed: {first_line(error)}"))

    def _recover(self, step: Step, error: Exception) -> Failure | None:
        self._accept_in_flight()
        if isinstance(error, torch.OutOfMemoryError | MemoryError):
            return self._recovery.after_out_of_memory(step, self.scheduler)
        return self._recovery.after_error(step, error)

    def _require_working_model(self) -> None:
        """Run one token. If even that fails, no request was to blame, and only a new process can help."""
        pool = self.scheduler.pool
        if pool.available:
            pages, no_context = [pool.allocate()], -1
            step = Step([Span("", no_context, 0, [0], pages, logit_count=1)], released=[no_context])
            self.runner.run(step, None).cpu()
            pool.free(pages)


def _without(step: Step, choices: Sequence[Choice]) -> Step:
    """What these choices computed rests on a token that they did not take."""
    context_ids = {context.id for choice in choices for context in choice.contexts}
    names = {(choice.group.job.id, choice.index) for choice in choices}
    return step._replace(
        spans=[span for span in step.spans if span.context_id not in context_ids],
        choices=[rows for rows in step.choices if (rows.job_id, rows.choice) not in names],
    )
