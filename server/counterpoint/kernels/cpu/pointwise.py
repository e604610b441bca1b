"""Small operations on one row at a time."""

from typing import Any

import numpy as np
from numba import prange

from counterpoint.kernels.cpu.jit import helper, parallel_kernel
from counterpoint.kernels.cpu.simd import (
    LANES,
    address,
    exp,
    load_first,
    maximum,
    peak,
    splat,
    store_first,
    swap_halves,
    total,
    within,
)

NO_NORM = np.empty(0, np.float32)


@helper
def inverse_rms(source: Any, count: int, epsilon: float) -> float:
    squares = splat(0)
    for column in range(0, count, LANES):
        value = load_first(source + column, count - column)
        squares = squares + value * value
    return 1 / np.sqrt(total(squares) / count + epsilon)


@helper
def normalize(head: Any, weight: Any, count: int, epsilon: float) -> None:
    scale = inverse_rms(head, count, epsilon)
    for column in range(0, count, LANES):
        left = count - column
        store_first(head + column, load_first(head + column, left) * scale * load_first(weight + column, left), left)


@helper
def rotate(head: Any, cos: Any, sin: Any, head_dim: int) -> None:
    half = head_dim // 2
    for column in range(0, half, LANES):
        left = half - column
        low, high = load_first(head + column, left), load_first(head + (half + column), left)
        cosine, sine = load_first(cos + column, left), load_first(sin + column, left)
        store_first(head + column, low * cosine - high * sine, left)
        store_first(head + (half + column), high * cosine + low * sine, left)


@helper
def silu_gate(value: Any) -> Any:
    """silu(low half) * high half, in the low half."""
    return value * swap_halves(value) / (exp(value * -1) + 1)


@helper
def _log_sum_exp(row: Any, count: int) -> float:
    highest, mass = splat(-np.inf), splat(0)
    for column in range(0, count, LANES):
        highest = maximum(highest, within(load_first(row + column, count - column), 0, count - column))
    top = peak(highest)
    for column in range(0, count, LANES):
        mass = mass + exp(within(load_first(row + column, count - column), 0, count - column) - top)
    return top + np.log(total(mass))


@parallel_kernel
def log_sum_exp(rows: Any, result: Any) -> None:
    for index in prange(len(rows)):
        result[index] = _log_sum_exp(address(rows) + np.intp(index) * rows.shape[1], rows.shape[1])
