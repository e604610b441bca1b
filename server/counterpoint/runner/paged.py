"""Runs the model for a step."""

from typing import Any, Protocol

import torch
from torch import Tensor

from counterpoint.engine.groups import Step
from counterpoint.kernels.interface import AttentionSpec, Kernels, PagedBatch
from counterpoint.kernels.transfer import upload
from counterpoint.runner.packing import Inputs, pack, unpack
from counterpoint.steering.predictions import Predictions

_COMMIT_AHEAD = 768 * 2**20  # bytes


class Runner(Protocol):
    def run(self, step: Step, previous_samples: Tensor | None) -> Predictions:
        """Predictions for `step.rows`. Tokens that have not reached the host yet are found in `previous_samples`."""

    def commit_one(self, untouched: range) -> bool:
        """Have the system back one of the next untouched pages, so that no step waits for that. Says if one was due."""


class PagedRunner:
    """One packed forward pass for all contexts, over a paged cache."""

    def __init__(self, model: Any, specs: list[AttentionSpec], kernels: Kernels, page_count: int) -> None:
        self.model, self.specs, self.kernels = model, specs, kernels
        self.device = specs[0].device
        self.caches = [kernels.allocate(spec, page_count) for spec in specs]
        self.tile_tokens = min(map(kernels.tile_tokens, specs))
        self._committed = 0

    def run(self, step: Step, previous_samples: Tensor | None) -> Predictions:
        buffer, shape = pack(step, self.tile_tokens)
        inputs = unpack(upload(buffer, torch.int32, self.device), shape)
        fill_in_samples(inputs.token_ids, previous_samples)
        return self.forward(inputs)

    def commit_one(self, untouched: range) -> bool:
        page = max(self._committed, untouched.start)
        if self.device.type != "cpu" or page not in untouched:
            return False
        if (page - untouched.start) * sum(cache[page].nbytes for cache in self.caches) >= _COMMIT_AHEAD:
            return False
        for cache in self.caches:
            cache[page] = 0
        self._committed = page + 1
        return True

    def forward(self, inputs: Inputs) -> Predictions:
        output = self.model(
            input_ids=inputs.token_ids[None],
            position_ids=inputs.layout.positions[None],
            logits_to_keep=inputs.logit_rows,
            use_cache=False,
            attend=self._attend,
            paged_batch=PagedBatch(inputs.layout, self.caches),
        )
        return Predictions(output.logits[0], self.kernels.log_normalizers(output.logits[0]))

    def _attend(self, module: Any, *heads: Tensor, paged_batch: PagedBatch, **_: Any) -> Tensor:
        spec = self.specs[module.layer_idx]
        qkv = torch.cat([each[0].transpose(0, 1) for each in heads], dim=1).flatten(1).contiguous()
        return self.kernels.attend(qkv, spec, paged_batch).view(1, -1, spec.heads, spec.head_dim)


def fill_in_samples(token_ids: Tensor, samples: Tensor | None) -> None:
    if samples is not None:
        token_ids.copy_(torch.where(token_ids < 0, samples.to(token_ids.device)[(~token_ids).clamp(min=0)], token_ids))
