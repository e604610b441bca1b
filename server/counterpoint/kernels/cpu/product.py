"""The matrix product's kernel.

Weights lie in panels of LANES outputs: [panels, inputs / depth, LANES, depth]. In int8, each GROUP of
inputs has its own scale, in the weights and in the activations, so that one outlier coarsens few others.
"""

from typing import Any

import numpy as np
from numba import prange

from counterpoint.kernels.cpu.jit import helper, parallel_kernel
from counterpoint.kernels.cpu.pointwise import inverse_rms, silu_gate
from counterpoint.kernels.cpu.simd import (
    HALF,
    LANES,
    address,
    load,
    load_first,
    maximum,
    peak,
    prefetch,
    rounded,
    splat,
    store,
    store_first,
    store_integers,
    total,
)
from counterpoint.kernels.cpu.tiles import MEDIUM, SHORT, TALL, accumulate, add_scaled, depth_of, zeros
from counterpoint.kernels.weight_formats import GROUP

_CACHE_LINE = 64
_READ_AHEAD = 4096  # bytes


@helper
def _prefetch_plan(panels: Any, panel: int, next_panel: int, tile: int, tiles: int) -> tuple[Any, int]:
    """Where a tile prefetches from, and how many weights it advances by at each step.

    A lone tile reads just ahead of itself. Several tiles reread their panel from the cache, so they
    share out the fetching of the next one, and memory stays busy while they compute.
    """
    _, steps, _, depth = panels.shape
    per_step = LANES * depth
    if tiles == 1:
        return address(panels) + (panel * steps * per_step + _READ_AHEAD // panels.itemsize), per_step
    share = -(-per_step // tiles)
    return address(panels) + steps * (next_panel * per_step + tile * share), share


@helper
def _write_rows(tile: Any, row: int, panel: int, slot: int, output: Any) -> None:
    """The panel's outputs take the place of the `slot`th panel's."""
    result, adding, bias, gated = output
    rows, outputs = result.shape
    per_panel = HALF if gated else LANES
    offset, count = load(address(bias) + panel * LANES), min(per_panel, outputs - slot * per_panel)
    for index in range(min(len(tile), rows - row)):
        target, value = address(result) + ((row + index) * outputs + slot * per_panel), tile[index] + offset
        if gated:
            value = silu_gate(value)
        if adding:
            value = value + load_first(target, count)
        store_first(target, value, count)


@helper
def _run_steps(tile: Any, operands: Any, panels: Any, place: Any, first: int, count: int) -> Any:
    row, panel, ahead, pace = place
    depth, width = depth_of(panels), operands.shape[1]
    inputs, weights = address(operands) + row * width, address(panels) + panel * width * LANES
    for step in range(first, first + count):
        prefetch(ahead + step * pace)
        if pace * panels.itemsize > _CACHE_LINE:
            prefetch(ahead + (step * pace + _CACHE_LINE // panels.itemsize))
        low = weights + step * depth * LANES
        tile = accumulate(tile, inputs + step * depth, width, low, low + depth * HALF)
    return tile


@helper
def _multiply_tile(empty: Any, operands: Any, factors: Any, panels: Any, scales: Any, place: Any) -> Any:
    if scales is None:
        return _run_steps(empty, operands, panels, place, 0, panels.shape[1])
    tile, groups, steps = empty, scales.shape[1], GROUP // depth_of(panels)
    for group in range(groups):
        part = _run_steps(empty, operands, panels, place, group * steps, steps)
        own_scales = address(scales) + (place[1] * groups + group) * LANES
        prefetch(own_scales + groups * LANES)
        prefetch(own_scales + (groups * LANES + HALF))
        own_factors = address(factors) + (place[0] * groups + group) * 2
        tile = add_scaled(tile, part, own_factors, 2 * groups, load(own_scales), panels)
    return tile


@helper
def _multiply_panel(operands: Any, factors: Any, panels: Any, scales: Any, chosen: Any, slot: int, output: Any) -> None:
    rows, panel, next_panel = len(operands), chosen[slot], chosen[min(slot + 1, len(chosen) - 1)]
    tiles = -(-rows // TALL)
    for index in range(tiles):
        row = index * TALL
        place = (row, panel, *_prefetch_plan(panels, panel, next_panel, index, tiles))
        work = (operands, factors, panels, scales, place)
        if rows - row > MEDIUM:
            _write_rows(_multiply_tile(zeros(TALL), *work), row, panel, slot, output)
        elif rows - row > SHORT:
            _write_rows(_multiply_tile(zeros(MEDIUM), *work), row, panel, slot, output)
        else:
            _write_rows(_multiply_tile(zeros(SHORT), *work), row, panel, slot, output)


@helper
def _read_input(row: Any, column: int) -> Any:
    source, count, norm, scale = row
    value = load_first(source + column, count - column)
    return value * scale * load_first(address(norm) + column, count - column) if len(norm) else value


@helper
def _quantize_group(row: Any, first: int, target: Any, factors: Any, in_bytes: bool) -> None:
    largest, levels = splat(1e-30), splat(0)
    for column in range(first, first + GROUP, LANES):
        value = _read_input(row, column)
        largest = maximum(largest, maximum(value, value * -1))
    step = peak(largest) / (127 if in_bytes else 32767)
    for column in range(first, first + GROUP, LANES):
        level = rounded(_read_input(row, column) * (1 / step))
        store_integers(target + column, level)
        levels = levels + level
    factors[0] = step
    factors[1] = -128 * step * total(levels) if in_bytes else 0  # undoes the weights' offset


@helper
def _convert_row(inputs: Any, norm: Any, epsilon: float, operands: Any, factors: Any, index: int) -> None:
    """Rows and columns that only fill out a tile become zeros."""
    count, width = inputs.shape[1] if index < len(inputs) else 0, operands.shape[1]
    source, target = address(inputs) + index * count, address(operands) + index * width
    row = (source, count, norm, inverse_rms(source, count, epsilon) if count and len(norm) else 1.0)
    for first in range(0, width, GROUP):
        if factors is not None:
            own = address(factors) + (index * width + first) // GROUP * 2
            if operands.itemsize < 4:
                _quantize_group(row, first, target, own, operands.itemsize == 1)
                continue
            own[0], own[1] = 1, 0
        for column in range(first, first + GROUP, LANES):
            store(target + column, _read_input(row, column))


@parallel_kernel
def product(
    inputs: Any,
    operands: Any,
    factors: Any,
    result: Any,
    adding: bool,
    chosen: Any,
    panels: Any,
    scales: Any,
    bias: Any,
    norm: Any,
    epsilon: float,
    gated: bool,
) -> None:
    """The result holds the `chosen` panels' outputs.

    `operands` and `factors` are scratch for the inputs in the weights' type. Only int8 has factors and scales.
    """
    for row in prange(len(operands)):
        _convert_row(inputs, norm, epsilon, operands, factors, np.intp(row))
    for slot in prange(len(chosen)):
        _multiply_panel(operands, factors, panels, scales, chosen, np.intp(slot), (result, adding, bias, gated))
