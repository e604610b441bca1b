"""Puts the CPU kernels into a transformers model."""

import logging
import sys
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from counterpoint.kernels.cpu import buffers
from counterpoint.kernels.cpu.attention import attend
from counterpoint.kernels.cpu.linear import PackedProduct
from counterpoint.kernels.cpu.pointwise import NO_NORM, log_sum_exp
from counterpoint.kernels.cpu.simd import LANES, TILE_ROWS
from counterpoint.kernels.fused_layer import Rotary, fuse_layers
from counterpoint.kernels.interface import AttentionSpec, PagedBatch
from counterpoint.kernels.linears import is_plain_linear, is_quantized
from counterpoint.kernels.weight_formats import UNQUANTIZED, WeightFormat
from counterpoint.protocol.paging import PAGE_SIZE

logger = logging.getLogger(__name__)

_NO_ROTARY = Rotary(np.empty((1, 0, 0), np.float32), np.empty((1, 0, 0), np.float32), None, None, 0.0)


class PackedLinear(nn.Module):
    def __init__(self, product: PackedProduct) -> None:
        super().__init__()
        self.product = product

    def forward(self, inputs: Tensor) -> Tensor:
        result = self.product.multiply(inputs.flatten(0, -2).float().contiguous().numpy())
        return torch.from_numpy(result).view(*inputs.shape[:-1], result.shape[1])

    def some_outputs(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        return torch.from_numpy(self.product.multiply_for(inputs.float().contiguous().numpy(), outputs.numpy()))


def _with_dtype(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, tuple):
        return tuple(_with_dtype(each, dtype) for each in value)
    return value.to(dtype) if isinstance(value, Tensor) and value.is_floating_point() else value


class CpuKernels:
    def __init__(self, dtype: torch.dtype, weight_format: WeightFormat = UNQUANTIZED) -> None:
        self.dtype, self.weight_format = dtype, weight_format
        self.threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
        numba.set_num_threads(self.threads)
        if numba.threading_layer() == "workqueue" and sys.platform == "linux":
            logger.warning("OpenMP is missing, so the kernels' threads are slow to wake: install libgomp1.")

    def prepare(self, model: nn.Module, specs: list[AttentionSpec]) -> None:
        fuse_layers(model, specs, self)
        self._pack_linears(model)
        self._convert_weights(model)

    def _convert_weights(self, module: nn.Module) -> None:
        """Activations are float32 here, and so are all weights but the large ones that are not packed."""
        own = list(module.parameters(recurse=False))
        is_experts = any(each.dim() > 2 for each in own)
        if is_experts or is_quantized(module):
            module.register_forward_pre_hook(lambda _module, inputs: _with_dtype(inputs, self.dtype))
            module.register_forward_hook(lambda _module, _inputs, output: _with_dtype(output, torch.float32))
            return
        dtype = torch.float32
        if isinstance(module, nn.Embedding):  # too large to widen for the few rows a step reads
            module.register_forward_hook(lambda _module, _inputs, rows: rows.float())
            dtype = self.dtype
        for parameter in own:
            parameter.data = parameter.data.to(dtype, copy=True)  # a view would keep the whole file mapped
        for child in module.children():
            self._convert_weights(child)

    def _pack_linears(self, parent: nn.Module) -> None:
        for name, child in parent.named_children():
            if is_plain_linear(child):
                setattr(parent, name, PackedLinear(self.join([child])))
            elif type(child) is Conv1D:
                setattr(
                    parent,
                    name,
                    PackedLinear(PackedProduct(child.weight.T, child.bias, weight_format=self.weight_format)),
                )
            else:
                self._pack_linears(child)

    def tile_tokens(self, spec: AttentionSpec) -> int:
        return TILE_ROWS

    def allocate(self, spec: AttentionSpec, page_count: int) -> np.ndarray:
        shape = (page_count, spec.kv_heads, 2, PAGE_SIZE, -(-spec.head_dim // LANES) * LANES)
        # Out of phase, or every layer would reach a fresh huge page in the same step and stall the streams.
        return buffers.allocate(shape, buffers.STORED_AS[self.dtype], phase=spec.index * 0.618 % 1)

    def log_normalizers(self, logits: Tensor) -> Tensor:
        result = np.empty(len(logits), np.float32)
        log_sum_exp(self.view(logits), result)
        return torch.from_numpy(result)

    def attend(self, qkv: Tensor, spec: AttentionSpec, batch: PagedBatch) -> Tensor:
        return torch.from_numpy(self.rotate_and_attend(self.view(qkv), None, spec, batch))

    def view(self, tensor: Tensor) -> np.ndarray:
        return tensor.float().numpy()

    def join(self, linears: Sequence[nn.Linear], norm: Any = None, gated: bool = False) -> PackedProduct:
        weight = torch.cat([linear.weight for linear in linears]) if len(linears) > 1 else linears[0].weight
        bias = None if linears[0].bias is None else torch.cat([linear.bias for linear in linears])
        if norm is None:
            return PackedProduct(weight, bias, weight_format=self.weight_format)
        return PackedProduct(
            weight, bias, self.view(norm.weight).copy(), norm.variance_epsilon, gated, self.weight_format
        )

    def rotate_and_attend(
        self, qkv: np.ndarray, rotary: Rotary | None, spec: AttentionSpec, batch: PagedBatch
    ) -> np.ndarray:
        cos, sin, query_norm, key_norm, epsilon = rotary or _NO_ROTARY
        if query_norm is None:
            query_norm = key_norm = NO_NORM
        result = np.empty((len(qkv), spec.heads * spec.head_dim), np.float32)
        rotation = (cos, sin, query_norm, key_norm, epsilon)
        layer = (spec.heads, spec.head_dim, spec.scale, spec.window, spec.softcap)
        attend(qkv, result, batch.caches[spec.index], *batch.arrays, *rotation, *layer, self.threads)
        return result
