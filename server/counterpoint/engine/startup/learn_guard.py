"""Gets the guard's probe for a model: from an earlier start, or by running its examples."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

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
    parts = examples.plain, examples.in_character, examples.references
    states = _last_hidden_states(engine, [context[-longest:] for part in parts for context in part])
    plain, in_character, references = torch.split(states, list(map(len, parts)))
    baselines = references.unflatten(0, (-1, len(REFERENCE_QUESTIONS))).mean(dim=1)
    personas = torch.tensor(examples.personas)
    probe = fit(plain, in_character - baselines[personas], torch.tensor(examples.unsafe), personas)
    store.save(path, probe)
    return probe


def _last_hidden_states(engine: Engine, prompts: list[list[int]]) -> Tensor:
    states: dict[str, Tensor] = {}

    def keep(inputs: Sequence[SamplerInput], hidden_states: Tensor) -> None:
        on_host = hidden_states.to("cpu", torch.float64, copy=True)
        states.update((each.job.id, on_host[each.rows.first_rows[0]]) for each in inputs)

    pool = engine.scheduler.pool
    scheduler = Scheduler(type(pool)(min(pool.page_count, _PAGES)), engine.scheduler.budget)
    jobs = [Job(str(index), [Prompt(token_ids)], [], max_tokens=1) for index, token_ids in enumerate(prompts)]
    alike_together = sorted(jobs, key=lambda job: job.prompts[0].token_ids)  # so that they share pages
    learner = Engine(engine.runner, scheduler, NoText())
    learner.observer = keep
    list(tqdm(learner.run(alike_together), desc="Teaching the guard", total=len(jobs), unit=" examples", mininterval=2))
    return torch.stack([states[job.id] for job in jobs])
