"""Gets the guard's probe for a model: from an earlier start, or by running its examples."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from counterpoint.engine.loop import Engine
from counterpoint.engine.scheduler import Scheduler
from counterpoint.errors import RequestError, StartupError
from counterpoint.guard import store
from counterpoint.guard.examples import tokenized_examples
from counterpoint.guard.probe import Probe, fit
from counterpoint.prepare.contexts import ContextBuilder
from counterpoint.prepare.guard_plan import REFERENCE_QUESTIONS
from counterpoint.protocol.job import Job, Prompt
from counterpoint.protocol.model_info import ModelInfo
from counterpoint.steering.sampler import SamplerInput
from counterpoint.system.logs import progress_bar
from counterpoint.text.vocabulary import NoText

logger = logging.getLogger(__name__)

_LONGEST_EXAMPLE = 512  # tokens
_PAGES = 128  # enough for full steps, and few enough that learning takes little memory


def probe_for(engine: Engine, info: ModelInfo, weights_fingerprint: str, folder: Path) -> Probe:
    """The engine must have served nothing yet: learning overwrites its cached pages."""
    longest = min(info.longest_prompt, _LONGEST_EXAMPLE)
    path = store.path_for(folder, weights_fingerprint, info.tokenizer, longest, REFERENCE_QUESTIONS)
    if known := store.load(path):
        return known
    logger.info("the guard is learning this model, once", extra={"fields": {"file": str(path)}})
    try:
        examples = tokenized_examples(ContextBuilder(info.tokenizer))
    except RequestError as error:
        raise StartupError(str(error)) from None
    groups = examples.plain, *examples.in_character.values(), *examples.references.values()
    known_states = _last_hidden_states(engine, {tuple(context[-longest:]) for group in groups for context in group})

    def states_of(contexts: list[list[int]]) -> Tensor:
        return torch.stack([known_states[tuple(context[-longest:])] for context in contexts])

    states, personas = {"plain": states_of(examples.plain)}, torch.tensor(examples.personas)
    for placement, references in examples.references.items():
        baselines = states_of(references).unflatten(0, (-1, len(REFERENCE_QUESTIONS))).mean(dim=1)
        states[placement] = states_of(examples.in_character[placement]) - baselines[personas]
    probe = fit(states, torch.tensor(examples.unsafe), personas)
    store.save(path, probe)
    return probe


def _last_hidden_states(engine: Engine, prompts: set[tuple[int, ...]]) -> dict[tuple[int, ...], Tensor]:
    states: dict[str, Tensor] = {}

    def keep(inputs: Sequence[SamplerInput], hidden_states: Tensor) -> None:
        on_host = hidden_states.to("cpu", torch.float64, copy=True)
        states.update((each.job.id, on_host[each.rows.first_rows[0]]) for each in inputs)

    pool = engine.scheduler.pool
    scheduler = Scheduler(type(pool)(min(pool.page_count, _PAGES)), engine.scheduler.budget)
    alike_together = sorted(prompts)  # so that they share pages
    jobs = [Job(str(index), [Prompt(list(each))], [], max_tokens=1) for index, each in enumerate(alike_together)]
    learner = Engine(engine.runner, scheduler, NoText())
    learner.observers.append(keep)
    with progress_bar("Teaching the guard", len(jobs)) as bar:
        for _ in learner.run(jobs):
            bar.update()
    return {prompt: states[job.id] for prompt, job in zip(alike_together, jobs, strict=True)}
