"""Puts the Triton kernels into a transformers model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from counterpoint.kernels.fused_layer import Rotary, fuse_layers
from counterpoint.kernels.gpu import attention, pointwise
from counterpoint.kernels.gpu.rotary import rotate_and_cache
from counterpoint.kernels.interface import AttentionSpec, PagedBatch
from counterpoint.kernels.reference import ReferenceKernels


class JoinedProduct:
    def __init__(self, linears: Sequence[nn.Linear], norm: Any, gated: bool) -> None:
        self.norm, self.gated = norm, gated
        self.weight = torch.cat([linear.weight for linear in linears])
        self.bias = None if linears[0].bias is None else torch.cat([linear.bias for linear in linears])
        # As views, the original layers stay usable for the reference path and cost no memory.
        for linear, rows in zip(linears, self.weight.split([each.out_features for each in linears]), strict=True):
            linear.weight.data = rows

    def multiply(self, inputs: Tensor) -> Tensor:
        if self.norm is not None:
            inputs = pointwise.rms_norm(inputs, self.norm.weight, self.norm.variance_epsilon)
        result = nn.functional.linear(inputs, self.weight, self.bias)
        return pointwise.silu_gate(result) if self.gated else result

    def add_to(self, residual: Tensor, inputs: Tensor) -> None:
        residual.addmm_(inputs, self.weight.T)
        if self.bias is not None:
            residual += self.bias


class GpuKernels(ReferenceKernels):
    def __init__(self, dtype: torch.dtype, multiprocessors: int) -> None:
        super().__init__(dtype)
        self._wanted_programs = 2 * multiprocessors

    def prepare(self, model: nn.Module, specs: list[AttentionSpec]) -> None:
        if len({spec.device for spec in specs}) == 1:  # otherwise accelerate's hooks on the layers must stay
            fuse_layers(model, specs, self)

    def tile_tokens(self, spec: AttentionSpec) -> int:
        return attention.tile_tokens(spec)

    def log_normalizers(self, logits: Tensor) -> Tensor:
        return pointwise.log_sum_exp(logits)

    def attend(self, qkv: Tensor, spec: AttentionSpec, batch: PagedBatch) -> Tensor:
        with torch.cuda.device_of(qkv):  # Triton launches on the current device
            return self.rotate_and_attend(qkv, None, spec, batch)

    def view(self, tensor: Tensor) -> Tensor:
        return tensor

    def join(self, linears: Sequence[nn.Linear], norm: Any = None, gated: bool = False) -> JoinedProduct:
        return JoinedProduct(linears, norm, gated)

    def rotate_and_attend(self, qkv: Tensor, rotary: Rotary | None, spec: AttentionSpec, batch: PagedBatch) -> Tensor:
        cache, layout = batch.caches[spec.index], batch.on(spec.device)
        rotate_and_cache(qkv, rotary, spec, cache, layout.slots)
        return attention.attend(qkv, spec, cache, layout, self._wanted_programs)
