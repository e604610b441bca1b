"""Feeds a job given tokens instead of sampling, to see what each of its contexts predicts along the way."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from counterpoint.engine.loop import Engine
from counterpoint.engine.scheduler import Scheduler
from counterpoint.protocol.job import Job
from counterpoint.runner.interface import Runner
from counterpoint.steering.predictions import OutputLayer, Predictions
from counterpoint.steering.sampler import SampledToken, SamplerInput
from counterpoint.text.vocabulary import NoText


class GivenTokens:
    """A sampler's output that was decided on the host: one or more tokens for each input."""

    def __init__(self, token_ids: Sequence[Sequence[int]]) -> None:
        self._given = token_ids
        self.order = list(range(len(token_ids)))
        self.token_ids = torch.tensor([each[-1] for each in token_ids], dtype=torch.int32)

    def read(self) -> list[list[SampledToken]]:
        return [[SampledToken(token_id, 0.0) for token_id in each] for each in self._given]


def replay(runner: Runner, scheduler: Scheduler, job: Job, token_ids: Sequence[int]) -> Tensor:
    """The log-probabilities before each token: [tokens, contexts, vocabulary]."""
    log_probs: list[Tensor] = []

    def force(_inputs: Sequence[SamplerInput], hidden_states: Tensor, layer: OutputLayer, _eos: object) -> GivenTokens:
        predictions = Predictions(layer, hidden_states)
        log_probs.append((predictions.logits - predictions.normalizers[:, None]).cpu())
        return GivenTokens([[token_ids[len(log_probs) - 1]]])

    engine = Engine(runner, scheduler, NoText(), sampler=force)
    list(engine.run([replace(job, max_tokens=len(token_ids), n=1, grammar=None, syntax=None)]))
    return torch.stack(log_probs)
