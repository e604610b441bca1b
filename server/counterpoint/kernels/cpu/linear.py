"""Matrix products on weights that are packed once, in the order the kernel reads them.

Weights lie in panels of LANES outputs: [panels, inputs / depth, LANES, depth]. The depth is 2 where
the processor multiplies bfloat16 pairs, and 1 where weights are widened to float32 as they load.
"""

from typing import Any

import numpy as np
import torch
from numba import prange, types
from numba.extending import overload
from torch import Tensor

from counterpoint.kernels.cpu.buffers import STORED_AS, allocate
from counterpoint.kernels.cpu.jit import HAS_BF16_DOT, helper, parallel_kernel
from counterpoint.kernels.cpu.simd import LANES, address, load, load_first, prefetch, store, store_first
from counterpoint.kernels.cpu.tiles import MEDIUM, SHORT, TALL, accumulate, accumulate_pairs, zeros

_CACHE_LINE = 64
_READ_AHEAD = 4096  # bytes


class PackedProduct:
    """inputs @ weight.T + bias, for float32 inputs of any number of rows."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.outputs, inputs = weight.shape
        depth = 2 if weight.dtype == torch.bfloat16 and HAS_BF16_DOT else 1
        self.operand_type = np.uint16 if depth == 2 else np.float32
        if self.outputs % LANES or inputs % LANES:
            weight = torch.nn.functional.pad(weight, (0, -inputs % LANES, 0, -self.outputs % LANES))
        self.width = weight.shape[1]
        panels = weight.reshape(-1, LANES, self.width // depth, depth).transpose(1, 2)
        self.panels = allocate(panels.shape, STORED_AS[weight.dtype])
        torch.from_numpy(self.panels).view(weight.dtype).copy_(panels)
        self.bias = np.zeros(len(weight), np.float32)
        if bias is not None:
            self.bias[: self.outputs] = bias.float().numpy()

    def multiply(self, inputs: np.ndarray) -> np.ndarray:
        result = np.empty((len(inputs), self.outputs), np.float32)
        self._run(inputs, result, False)
        return result

    def add_to(self, residual: np.ndarray, inputs: np.ndarray) -> None:
        self._run(inputs, residual, True)

    def _run(self, inputs: np.ndarray, result: np.ndarray, adding: bool) -> None:
        operands = np.empty((-(-len(inputs) // SHORT) * SHORT, self.width), self.operand_type)
        _product(inputs, operands, self.panels, self.bias, result, adding)


def _step(tile: Any, operands: Any, stride: int, weights: Any) -> Any:
    """Add one depth's worth of inputs to a tile. Kernels get the version for their operand type."""


@overload(_step, strict=False)
def _choose_step(tile: Any, operands: Any, stride: Any, weights: Any) -> Any:
    if operands.dtype == types.uint16:
        return lambda tile, operands, stride, weights: accumulate_pairs(tile, operands, stride, weights)
    return lambda tile, operands, stride, weights: accumulate(tile, operands, stride, load(weights))


@helper
def prefetch_plan(panels: Any, panel: int, tile: int, tiles: int) -> tuple[Any, int]:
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
def write_rows(tile: Any, bias: Any, result: Any, row: int, column: int, adding: bool) -> None:
    rows, outputs = result.shape
    offset = load(address(bias) + column)
    for index in range(min(len(tile), rows - row)):
        target, value = address(result) + ((row + index) * outputs + column), tile[index] + offset
        if adding:
            value = value + load_first(target, outputs - column)
        store_first(target, value, outputs - column)


@helper
def _multiply_tile(tile: Any, operands: Any, panels: Any, row: int, panel: int, ahead: Any, pace: int) -> Any:
    _, steps, _, depth = panels.shape
    width = operands.shape[1]
    inputs, weights = address(operands) + row * width, address(panels) + panel * width * LANES
    for step in range(steps):
        prefetch(ahead + step * pace)
        if pace * panels.itemsize > _CACHE_LINE:
            prefetch(ahead + (step * pace + _CACHE_LINE // panels.itemsize))
        tile = _step(tile, inputs + step * depth, width, weights + step * depth * LANES)
    return tile


@helper
def _multiply_panel(operands: Any, panels: Any, bias: Any, result: Any, adding: bool, panel: int) -> None:
    rows, column = len(result), panel * LANES
    tiles = -(-rows // TALL)
    for index in range(tiles):
        row = index * TALL
        work = (operands, panels, row, panel, *prefetch_plan(panels, panel, index, tiles))
        if rows - row > MEDIUM:
            write_rows(_multiply_tile(zeros(TALL), *work), bias, result, row, column, adding)
        elif rows - row > SHORT:
            write_rows(_multiply_tile(zeros(MEDIUM), *work), bias, result, row, column, adding)
        else:
            write_rows(_multiply_tile(zeros(SHORT), *work), bias, result, row, column, adding)


@helper
def _convert_row(inputs: Any, operands: Any, row: int) -> None:
    """Rows and columns that only fill out a tile become zeros."""
    count, width = inputs.shape[1] if row < len(inputs) else 0, operands.shape[1]
    source, target = address(inputs) + row * count, address(operands) + row * width
    for column in range(0, width, LANES):
        store(target + column, load_first(source + column, count - column))


@parallel_kernel
def _product(inputs: Any, operands: Any, panels: Any, bias: Any, result: Any, adding: bool) -> None:
    for row in prange(len(operands)):
        _convert_row(inputs, operands, np.intp(row))
    for panel in prange(len(panels)):
        _multiply_panel(operands, panels, bias, result, adding, np.intp(panel))
