"""Row-wise operations, each in one launch and in float32 inside."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _rms_norm(
    hidden: tl.tensor,
    weight: tl.tensor,
    result: tl.tensor,
    epsilon: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    columns = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0).to(tl.int64) * WIDTH + columns, columns < WIDTH
    row = tl.load(hidden + at, inside, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / WIDTH + epsilon)
    tl.store(result + at, row * scale * tl.load(weight + columns, inside, 0.0).to(tl.float32), inside)


def rms_norm(hidden: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    result, (rows, width) = torch.empty_like(hidden), hidden.shape
    _rms_norm[rows,](hidden, weight, result, epsilon, width, triton.next_power_of_2(width), num_warps=8)
    return result


@triton.jit
def _silu_gate(gate_up: tl.tensor, result: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    start, columns = tl.program_id(0).to(tl.int64) * WIDTH, tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < WIDTH
    gate = tl.load(gate_up + 2 * start + columns, inside, 0.0).to(tl.float32)
    up = tl.load(gate_up + 2 * start + WIDTH + columns, inside, 0.0).to(tl.float32)
    tl.store(result + start + columns, gate * tl.sigmoid(gate) * up, inside)


def silu_gate(gate_up: Tensor) -> Tensor:
    rows, width, block = len(gate_up), gate_up.shape[1] // 2, 1024
    result = gate_up.new_empty(rows, width)
    _silu_gate[rows, triton.cdiv(width, block)](gate_up, result, width, block)
    return result


@triton.jit
def _log_sum_exp(logits: tl.tensor, result: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    row = logits + tl.program_id(0).to(tl.int64) * WIDTH
    top, mass = tl.full([BLOCK], -1e30, tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, WIDTH, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = tl.load(row + columns, columns < WIDTH, float("-inf")).to(tl.float32)
        new_top = tl.maximum(top, values)
        mass = mass * tl.exp(top - new_top) + tl.exp(values - new_top)
        top = new_top
    peak = tl.max(top)
    tl.store(result + tl.program_id(0), peak + tl.log(tl.sum(mass * tl.exp(top - peak))))


def log_sum_exp(logits: Tensor) -> Tensor:
    result = logits.new_empty(len(logits), dtype=torch.float32)
    if len(logits):
        _log_sum_exp[len(logits),](logits.contiguous(), result, logits.shape[1], 8192, num_warps=16)
    return result
