"""Puts the CPU kernels into a transformers model."""

from collections.abc import Sequence

import numba
import numpy as np
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from counterpoint.kernels.cpu import attention, buffers, pointwise
from counterpoint.kernels.cpu.linear import PackedProduct
from counterpoint.kernels.cpu.simd import LANES, TILE_ROWS
from counterpoint.kernels.fused_layer import Rotary, fuse_layers
from counterpoint.kernels.interface import AttentionSpec, PagedBatch
from counterpoint.paging import PAGE_SIZE

_NO_NORM = np.empty(0, np.float32)
_NO_ROTARY = Rotary(np.empty((1, 0, 0), np.float32), np.empty((1, 0, 0), np.float32), None, None, 0.0)


class PackedLinear(nn.Module):
    def __init__(self, product: PackedProduct) -> None:
        super().__init__()
        self.product = product

    def forward(self, inputs: Tensor) -> Tensor:
        result = self.product.multiply(inputs.flatten(0, -2).float().contiguous().numpy())
        return torch.from_numpy(result).view(*inputs.shape[:-1], result.shape[1])


class CpuKernels:
    name = "cpu"

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
        numba.set_num_threads(self.threads)

    def prepare(self, model: nn.Module, specs: list[AttentionSpec]) -> None:
        fuse_layers(model, specs, self)
        self._pack_linears(model)
        for module in model.modules():
            if isinstance(module, nn.Embedding):  # too large to widen for the few rows a step reads
                module.register_forward_hook(lambda _module, _inputs, rows: rows.float())
            else:
                for parameter in module.parameters(recurse=False):
                    parameter.data = parameter.data.float()

    def _pack_linears(self, parent: nn.Module) -> None:
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                setattr(parent, name, PackedLinear(self.join([child])))
            elif type(child) is Conv1D:
                setattr(parent, name, PackedLinear(PackedProduct(child.weight.T, child.bias)))
            else:
                self._pack_linears(child)

    def tile_tokens(self, spec: AttentionSpec) -> int:
        return TILE_ROWS

    def allocate(self, spec: AttentionSpec, page_count: int) -> np.ndarray:
        shape = (page_count, spec.kv_heads, 2, PAGE_SIZE, -(-spec.head_dim // LANES) * LANES)
        return buffers.allocate(shape, buffers.STORED_AS[self.dtype])

    def attend(self, qkv: Tensor, spec: AttentionSpec, batch: PagedBatch) -> Tensor:
        return torch.from_numpy(self.rotate_and_attend(self.view(qkv), None, spec, batch))

    def view(self, tensor: Tensor) -> np.ndarray:
        return tensor.float().numpy()

    def join(self, linears: Sequence[nn.Linear]) -> PackedProduct:
        weight = torch.cat([linear.weight for linear in linears]) if len(linears) > 1 else linears[0].weight
        bias = None if linears[0].bias is None else torch.cat([linear.bias for linear in linears])
        return PackedProduct(weight, bias)

    def rms_norm(self, hidden: np.ndarray, weight: np.ndarray, epsilon: float) -> np.ndarray:
        result = np.empty_like(hidden)
        pointwise.rms_norm(hidden, weight, epsilon, result)
        return result

    def silu_gate(self, gate_up: np.ndarray) -> np.ndarray:
        result = np.empty((len(gate_up), gate_up.shape[1] // 2), np.float32)
        pointwise.silu_gate(gate_up, result)
        return result

    def rotate_and_attend(
        self, qkv: np.ndarray, rotary: Rotary | None, spec: AttentionSpec, batch: PagedBatch
    ) -> np.ndarray:
        cache = batch.caches[spec.index]
        positions, slots, tables, tiles, pages = batch.arrays
        cos, sin, query_norm, key_norm, epsilon = rotary or _NO_ROTARY
        if query_norm is None:
            query_norm = key_norm = _NO_NORM
        heads = (spec.heads, spec.head_dim)
        attention.rotate_and_cache(qkv, *heads, cache, slots, cos, sin, query_norm, key_norm, epsilon)
        result = np.empty((len(qkv), spec.heads * spec.head_dim), np.float32)
        masking = (spec.scale, spec.window, spec.softcap)
        attention.attend(qkv, result, cache, positions, tables, tiles, pages, *heads, *masking, self.threads)
        return result
