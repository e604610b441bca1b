"""Paged attention with an online softmax, for decode and chunked prefill alike.

A program takes one tile of tokens and one KV head, with all the query heads that share it. When those
are too few to fill the GPU, each context is split over several programs and their results are merged.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from counterpoint.kernels.interface import AttentionSpec, Layout
from counterpoint.protocol.paging import PAGE_SIZE

_LEAST_DOT = 16  # tl.dot's smallest side
_PREFILL_ROWS = 64
_MOST_SPLITS = 16


@triton.jit(do_not_specialize=["positions", "tables", "tiles", "pages"])
def _attend(
    qkv: tl.tensor,
    cache: tl.tensor,
    result: tl.tensor,
    log_masses: tl.tensor,
    positions: tl.tensor,
    tables: tl.tensor,
    tiles: tl.tensor,
    pages: tl.tensor,
    scale: tl.tensor,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    WINDOW: tl.constexpr,
    SOFTCAP: tl.constexpr,
    PAGE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
) -> None:
    tile, kv_head, split, splits = tl.program_id(0), tl.program_id(1), tl.program_id(2), tl.num_programs(2)
    first_token, end_token = tl.load(tiles + tile), tl.load(tiles + tile + 1)
    table, first_position = pages + tl.load(tables + first_token), tl.load(positions + first_token)

    rows, columns = tl.arange(0, BLOCK_ROWS), tl.arange(0, BLOCK_DIM)
    token, head = (first_token + rows // GROUP).to(tl.int64), kv_head * GROUP + rows % GROUP
    position, real, in_head = first_position + rows // GROUP, token < end_token, columns[None, :] < DIM
    query_at = (token * KV_HEADS * (GROUP + 2) + head) * DIM
    queries = tl.load(qkv + query_at[:, None] + columns[None, :], real[:, None] & in_head, 0.0)

    first, end = 0, first_position + end_token - first_token
    if WINDOW > 0:
        first = tl.maximum(first_position + 1 - WINDOW, 0) // PAGE * PAGE
    share = tl.cdiv(tl.cdiv(end - first, splits), BLOCK_KEYS) * BLOCK_KEYS
    first += split * share
    end = tl.minimum(end, first + share)

    # A finite floor, so that a row which sees nothing in a block subtracts no infinity from infinity.
    top, mass = tl.full([BLOCK_ROWS], -1e30, tl.float32), tl.zeros([BLOCK_ROWS], tl.float32)
    sums = tl.zeros([BLOCK_ROWS, BLOCK_DIM], tl.float32)
    for start in range(first, end, BLOCK_KEYS):
        seen = start + tl.arange(0, BLOCK_KEYS)
        page = tl.load(table + seen // PAGE, seen < end, 0).to(tl.int64)
        key_at = cache + (((page * KV_HEADS + kv_head) * 2 * PAGE + seen % PAGE) * DIM)[:, None] + columns[None, :]
        cached = (seen < end)[:, None] & in_head
        keys, values = tl.load(key_at, cached, 0.0), tl.load(key_at + PAGE * DIM, cached, 0.0)

        scores = tl.dot(queries, tl.trans(keys), input_precision="ieee") * scale
        if SOFTCAP > 0:
            scores = SOFTCAP * (2 * tl.sigmoid(scores * (2 / SOFTCAP)) - 1)  # tanh
        distance = position[:, None] - seen[None, :]
        visible = (distance >= 0) & (seen < end)[None, :]
        if WINDOW > 0:
            visible &= distance < WINDOW
        scores = tl.where(visible, scores, float("-inf"))

        new_top = tl.maximum(top, tl.max(scores, axis=1))
        decay, weights = tl.exp(top - new_top), tl.exp(scores - new_top[:, None])
        mass = mass * decay + tl.sum(weights, axis=1)
        sums = tl.dot(weights.to(values.dtype), values, sums * decay[:, None], input_precision="ieee")
        top = new_top

    mass = tl.maximum(mass, 1e-30)
    result_row = (token * KV_HEADS * GROUP + head) * splits + split
    tl.store(result + result_row[:, None] * DIM + columns[None, :], sums / mass[:, None], real[:, None] & in_head)
    if log_masses is not None:
        tl.store(log_masses + result_row, top + tl.log(mass), real)


@triton.jit(do_not_specialize=["splits"])
def _merge(
    parts: tl.tensor,
    log_masses: tl.tensor,
    result: tl.tensor,
    splits: tl.tensor,
    DIM: tl.constexpr,
    BLOCK_SPLITS: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
) -> None:
    row, split, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK_SPLITS), tl.arange(0, BLOCK_DIM)
    log_mass = tl.load(log_masses + row * splits + split, split < splits, float("-inf"))
    weights = tl.exp(log_mass - tl.max(log_mass))
    inside = (split < splits)[:, None] & (columns < DIM)[None, :]
    values = tl.load(parts + (row * splits + split)[:, None] * DIM + columns[None, :], inside, 0.0)
    tl.store(result + row * DIM + columns, tl.sum(values * weights[:, None], axis=0) / tl.sum(weights), columns < DIM)


def tile_tokens(spec: AttentionSpec) -> int:
    return max(1, _PREFILL_ROWS // (spec.heads // spec.kv_heads))


def attend(qkv: Tensor, spec: AttentionSpec, cache: Tensor, layout: Layout, wanted_programs: int) -> Tensor:
    """The launch depends on the layout's sizes and never on its contents, so a CUDA graph can replay it."""
    tokens, tile_count, group = len(qkv), len(layout.tiles) - 1, spec.heads // spec.kv_heads
    tile_rows = group * (1 if tile_count == tokens else tile_tokens(spec))
    block_rows, block_dim = (max(_LEAST_DOT, triton.next_power_of_2(size)) for size in (tile_rows, spec.head_dim))
    block_keys = min(64, max(_LEAST_DOT, 2**14 // (block_dim * qkv.itemsize)))  # 16 KiB, for shared memory's sake
    splits = min(_MOST_SPLITS, triton.cdiv(wanted_programs, tile_count * spec.kv_heads))

    result = parts = qkv.new_empty(tokens, spec.heads * spec.head_dim)
    log_masses = None
    if splits > 1:
        parts = qkv.new_empty(tokens * spec.heads, splits, spec.head_dim, dtype=torch.float32)
        log_masses = parts.new_empty(parts.shape[:2])
    where = (layout.positions, layout.tables, layout.tiles, layout.pages)
    layer = (spec.scale, spec.kv_heads, group, spec.head_dim, spec.window, spec.softcap, PAGE_SIZE)
    blocks = (block_rows, block_keys, block_dim)
    _attend[tile_count, spec.kv_heads, splits](qkv, cache, parts, log_masses, *where, *layer, *blocks, num_stages=2)
    if splits > 1:
        _merge[len(parts),](parts, log_masses, result, splits, spec.head_dim, _MOST_SPLITS, block_dim)
    return result
