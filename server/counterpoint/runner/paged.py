"""One packed forward pass for all contexts, over a paged cache."""

from typing import Any

import torch
from torch import Tensor

from counterpoint.kernels.interface import AttentionSpec, Kernels, PagedBatch
from counterpoint.kernels.transfer import upload
from counterpoint.model.split import SplitModel
from counterpoint.protocol.step import Step
from counterpoint.runner.packing import Inputs, pack, unpack
from counterpoint.steering.predictions import OutputLayer

_TOUCH_AHEAD = 768 * 2**20  # bytes


class PagedRunner:
    def __init__(self, model: SplitModel, specs: list[AttentionSpec], kernels: Kernels, caches: list[Any]) -> None:
        """`caches` has one entry for each layer, as `kernels.allocate` made it."""
        self.model, self.specs, self.kernels, self.caches = model, specs, kernels, caches
        self.device = specs[0].device
        self.tile_tokens = min(map(kernels.tile_tokens, specs))
        self.output_layer = OutputLayer(model.logits, model.logits_at, kernels.log_normalizers)
        self._touched = 0

    def run(self, step: Step, previous_samples: Tensor | None) -> Tensor:
        for source, target in step.page_copies:
            for cache in self.caches:
                cache[target] = cache[source]
        buffer, shape = pack(step, self.tile_tokens)
        inputs = unpack(upload(buffer, torch.int32, self.device), shape)
        inputs.fill_in(previous_samples)
        return self.forward(inputs)

    def touch_next_page(self, untouched: range) -> bool:
        page = max(self._touched, untouched.start)
        if self.device.type != "cpu" or page not in untouched:
            return False
        if (page - untouched.start) * sum(cache[page].nbytes for cache in self.caches) >= _TOUCH_AHEAD:
            return False
        for cache in self.caches:
            cache[page] = 0
        self._touched = page + 1
        return True

    def forward(self, inputs: Inputs) -> Tensor:
        hidden_states, _ = self.model.forward(
            input_ids=inputs.token_ids[None],
            position_ids=inputs.layout.positions[None],
            logits_to_keep=inputs.row_tokens,
            use_cache=False,
            attend=self._attend,
            paged_batch=PagedBatch(inputs.layout, self.caches),
        )
        return hidden_states

    def _attend(self, module: Any, *heads: Tensor, paged_batch: PagedBatch, **_: Any) -> Tensor:
        spec = self.specs[module.layer_idx]
        qkv = torch.cat([each[0].transpose(0, 1) for each in heads], dim=1).flatten(1).contiguous()
        return self.kernels.attend(qkv, spec, paged_batch).view(1, -1, spec.heads, spec.head_dim)
