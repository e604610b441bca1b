"""The decoder layer's small operations, each in one pass over a row."""

from typing import Any

import numpy as np
from numba import prange

from counterpoint.kernels.cpu.jit import helper, parallel_kernel
from counterpoint.kernels.cpu.simd import LANES, address, exp, load_first, splat, store_first, total


@helper
def normalize(source: Any, weight: Any, target: Any, count: int, epsilon: float) -> None:
    squares = splat(0)
    for column in range(0, count, LANES):
        value = load_first(source + column, count - column)
        squares = squares + value * value
    scale = 1 / np.sqrt(total(squares) / count + epsilon)
    for column in range(0, count, LANES):
        left = count - column
        store_first(
            target + column, load_first(source + column, left) * scale * load_first(weight + column, left), left
        )


@helper
def rotate(head: Any, cos: Any, sin: Any, head_dim: int) -> None:
    half = head_dim // 2
    for column in range(0, half, LANES):
        left = half - column
        low, high = load_first(head + column, left), load_first(head + (half + column), left)
        cosine, sine = load_first(cos + column, left), load_first(sin + column, left)
        store_first(head + column, low * cosine - high * sine, left)
        store_first(head + (half + column), high * cosine + low * sine, left)


@parallel_kernel
def rms_norm(hidden: Any, weight: Any, epsilon: float, result: Any) -> None:
    rows, width = hidden.shape
    for row in prange(rows):
        start = np.intp(row) * width
        normalize(address(hidden) + start, address(weight), address(result) + start, width, epsilon)


@helper
def _gate_row(gates: Any, target: Any, width: int) -> None:
    for column in range(0, width, LANES):
        left = width - column
        gate, up = load_first(gates + column, left), load_first(gates + (width + column), left)
        store_first(target + column, gate * up / (exp(gate * -1) + 1), left)


@parallel_kernel
def silu_gate(gate_up: Any, result: Any) -> None:
    rows, width = result.shape
    for row in prange(rows):
        start = np.intp(row) * width
        _gate_row(address(gate_up) + 2 * start, address(result) + start, width)
