"""Normalises and rotates a step's heads, and caches its keys and values, in one launch."""

import triton
import triton.language as tl
from torch import Tensor

from counterpoint.kernels.fused_layer import Rotary
from counterpoint.kernels.interface import AttentionSpec
from counterpoint.protocol.paging import PAGE_SIZE

_HEADS_PER_PROGRAM = 8


# The layout's arrays start anywhere in their buffer; specialising on that would recompile mid-request.
@triton.jit(do_not_specialize=["slots"])
def _rotate_and_cache(
    qkv: tl.tensor,
    cache: tl.tensor,
    slots: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    query_norm: tl.tensor,
    key_norm: tl.tensor,
    epsilon: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    PAGE: tl.constexpr,
    BLOCK_HEADS: tl.constexpr,
    BLOCK_HALF: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    head = (tl.program_id(1) * BLOCK_HEADS + tl.arange(0, BLOCK_HEADS))[:, None]
    column = tl.arange(0, BLOCK_HALF)[None, :]
    in_half = column < DIM // 2
    inside = in_half & (head < HEADS + 2 * KV_HEADS)
    is_query, is_value = head < HEADS, head >= HEADS + KV_HEADS
    source = qkv + (token * (HEADS + 2 * KV_HEADS) + head) * DIM + column
    low = tl.load(source, inside, 0.0).to(tl.float32)
    high = tl.load(source + DIM // 2, inside, 0.0).to(tl.float32)

    if cos is not None:
        normal_low, normal_high = low, high
        if query_norm is not None:
            scale = tl.rsqrt(tl.sum(low * low + high * high, axis=1)[:, None] / DIM + epsilon)
            normal_low *= scale * _either(is_query, query_norm, key_norm, column, in_half)
            normal_high *= scale * _either(is_query, query_norm, key_norm, column + DIM // 2, in_half)
        cosine = tl.load(cos + token * DIM + column, in_half, 0.0).to(tl.float32)
        sine = tl.load(sin + token * DIM + column, in_half, 0.0).to(tl.float32)
        low = tl.where(is_value, low, normal_low * cosine - normal_high * sine)
        high = tl.where(is_value, high, normal_high * cosine + normal_low * sine)
        tl.debug_barrier()  # threads that hold the same element must all have read it before one overwrites it
        tl.store(source, low, inside & is_query)
        tl.store(source + DIM // 2, high, inside & is_query)

    slot = tl.load(slots + token).to(tl.int64)
    entry = tl.where(is_value, 2 * (head - HEADS - KV_HEADS) + 1, 2 * (head - HEADS))
    target = cache + ((slot // PAGE * 2 * KV_HEADS + entry) * PAGE + slot % PAGE) * DIM + column
    cached = inside & (head >= HEADS) & (slot >= 0)
    tl.store(target, low, cached)
    tl.store(target + DIM // 2, high, cached)


@triton.jit
def _either(
    is_first: tl.tensor, first: tl.tensor, second: tl.tensor, column: tl.tensor, inside: tl.tensor
) -> tl.tensor:
    return tl.where(is_first, tl.load(first + column, inside, 0.0), tl.load(second + column, inside, 0.0)).to(
        tl.float32
    )


def rotate_and_cache(qkv: Tensor, rotary: Rotary | None, spec: AttentionSpec, cache: Tensor, slots: Tensor) -> None:
    """Queries are rotated in place."""
    grid = len(qkv), triton.cdiv(spec.heads + 2 * spec.kv_heads, _HEADS_PER_PROGRAM)
    shape = (spec.heads, spec.kv_heads, spec.head_dim, PAGE_SIZE)
    blocks = (_HEADS_PER_PROGRAM, triton.next_power_of_2(spec.head_dim // 2))
    _rotate_and_cache[grid](qkv, cache, slots, *(rotary or Rotary(None, None, None, None, 0.0)), *shape, *blocks)
