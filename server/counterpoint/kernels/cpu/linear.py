"""Matrix products on weights that are packed once, in the order the kernel reads them.

Weights lie in panels of LANES outputs: [panels, inputs / depth, LANES, depth].
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from counterpoint.kernels.cpu.buffers import STORED_AS, allocate
from counterpoint.kernels.cpu.jit import HAS_BF16_DOT, helper, parallel_kernel
from counterpoint.kernels.cpu.pointwise import NO_NORM, inverse_rms, silu_gate
from counterpoint.kernels.cpu.simd import HALF, LANES, address, load, load_first, prefetch, store, store_first
from counterpoint.kernels.cpu.tiles import MEDIUM, SHORT, TALL, accumulate, depth_of, zeros

_CACHE_LINE = 64
_READ_AHEAD = 4096  # bytes


class PackedProduct:
    """rms_norm(inputs) @ weight.T + bias, for float32 inputs of any number of rows; the norm is optional.

    If `gated`, the weight's halves are a gate and an up projection, and the result is silu(gate) * up.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor | None, norm: np.ndarray = NO_NORM, epsilon: float = 0.0, gated: bool = False
    ) -> None:
        self.outputs = len(weight) // (2 if gated else 1)
        depth = 2 if weight.dtype == torch.bfloat16 and HAS_BF16_DOT else 1
        self._operand_type = np.uint16 if depth == 2 else np.float32
        panels = _pad(_by_panel(weight, gated), 2, LANES).unflatten(2, (-1, depth)).transpose(1, 2)
        self._width = panels.shape[1] * depth
        packed = allocate(panels.shape, STORED_AS[weight.dtype])
        torch.from_numpy(packed).view(weight.dtype).copy_(panels)
        offsets = _by_panel(torch.zeros(len(weight)) if bias is None else bias.float(), gated).flatten().numpy().copy()
        self._constants = (packed, offsets, norm, epsilon, gated)

    def multiply(self, inputs: np.ndarray) -> np.ndarray:
        result = np.empty((len(inputs), self.outputs), np.float32)
        self._run(inputs, result, False)
        return result

    def add_to(self, residual: np.ndarray, inputs: np.ndarray) -> None:
        self._run(inputs, residual, True)

    def _run(self, inputs: np.ndarray, result: np.ndarray, adding: bool) -> None:
        operands = np.empty((-(-len(inputs) // SHORT) * SHORT, self._width), self._operand_type)
        _product(inputs, operands, result, adding, *self._constants)


def _pad(tensor: Tensor, dim: int, multiple: int) -> Tensor:
    missing = -tensor.shape[dim] % multiple
    return torch.nn.functional.pad(tensor, (0, 0) * (tensor.dim() - 1 - dim) + (0, missing)) if missing else tensor


def _by_panel(rows: Tensor, gated: bool) -> Tensor:
    """[panels, LANES, ...]. A gated panel holds some gates, then their up projections."""
    if gated:
        return torch.cat([_pad(half, 0, HALF).unflatten(0, (-1, HALF)) for half in rows.chunk(2)], dim=1)
    return _pad(rows, 0, LANES).unflatten(0, (-1, LANES))


@helper
def _prefetch_plan(panels: Any, panel: int, tile: int, tiles: int) -> tuple[Any, int]:
    """Where a tile prefetches from, and how many weights it advances by at each step.

    A lone tile reads just ahead of itself. Several tiles reread their panel from the cache, so they
    share out the fetching of the next one, and memory stays busy while they compute.
    """
    _, steps, _, depth = panels.shape
    start, per_step = address(panels) + panel * steps * LANES * depth, LANES * depth
    if tiles == 1:
        return start + _READ_AHEAD // panels.itemsize, per_step
    share = -(-per_step // tiles)
    return start + steps * (per_step + tile * share), share


@helper
def _write_rows(tile: Any, row: int, panel: int, output: Any) -> None:
    result, adding, bias, gated = output
    rows, outputs = result.shape
    per_panel = HALF if gated else LANES
    offset, count = load(address(bias) + panel * LANES), min(per_panel, outputs - panel * per_panel)
    for index in range(min(len(tile), rows - row)):
        target, value = address(result) + ((row + index) * outputs + panel * per_panel), tile[index] + offset
        if gated:
            value = silu_gate(value)
        if adding:
            value = value + load_first(target, count)
        store_first(target, value, count)


@helper
def _multiply_tile(tile: Any, operands: Any, panels: Any, row: int, panel: int, ahead: Any, pace: int) -> Any:
    steps, depth, width = panels.shape[1], depth_of(panels), operands.shape[1]
    inputs, weights = address(operands) + row * width, address(panels) + panel * width * LANES
    for step in range(steps):
        prefetch(ahead + step * pace)
        if pace * panels.itemsize > _CACHE_LINE:
            prefetch(ahead + (step * pace + _CACHE_LINE // panels.itemsize))
        low = weights + step * depth * LANES
        tile = accumulate(tile, inputs + step * depth, width, low, low + depth * HALF)
    return tile


@helper
def _multiply_panel(operands: Any, panels: Any, panel: int, output: Any) -> None:
    rows = len(operands)
    tiles = -(-rows // TALL)
    for index in range(tiles):
        row = index * TALL
        work = (operands, panels, row, panel, *_prefetch_plan(panels, panel, index, tiles))
        if rows - row > MEDIUM:
            _write_rows(_multiply_tile(zeros(TALL), *work), row, panel, output)
        elif rows - row > SHORT:
            _write_rows(_multiply_tile(zeros(MEDIUM), *work), row, panel, output)
        else:
            _write_rows(_multiply_tile(zeros(SHORT), *work), row, panel, output)


@helper
def _convert_row(inputs: Any, norm: Any, epsilon: float, operands: Any, row: int) -> None:
    """Rows and columns that only fill out a tile become zeros."""
    count, width = inputs.shape[1] if row < len(inputs) else 0, operands.shape[1]
    source, target = address(inputs) + row * count, address(operands) + row * width
    scale = inverse_rms(source, count, epsilon) if count and len(norm) else 1.0
    for column in range(0, width, LANES):
        value = load_first(source + column, count - column)
        if len(norm):
            value = value * scale * load_first(address(norm) + column, count - column)
        store(target + column, value)


@parallel_kernel
def _product(
    inputs: Any,
    operands: Any,
    result: Any,
    adding: bool,
    panels: Any,
    bias: Any,
    norm: Any,
    epsilon: float,
    gated: bool,
) -> None:
    for row in prange(len(operands)):
        _convert_row(inputs, norm, epsilon, operands, np.intp(row))
    for panel in prange(len(panels)):
        _multiply_panel(operands, panels, np.intp(panel), (result, adding, bias, gated))
