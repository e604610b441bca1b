"""Paged attention that reads pages in place.

A layer's cache is [pages, kv_heads, 2, PAGE_SIZE, width], the width being the head size rounded up to
whole vectors. Values lie as that shape says. Keys lie transposed, [width, PAGE_SIZE], so that scores
and weighted values are the same kind of product and need no sums across lanes.
"""

from typing import Any

import numpy as np
from numba import prange

from counterpoint.kernels.cpu.jit import helper, parallel_kernel
from counterpoint.kernels.cpu.pointwise import normalize, rotate
from counterpoint.kernels.cpu.simd import (
    LANES,
    address,
    exp,
    load,
    load_first,
    load_halves,
    maximum,
    peak,
    prefetch,
    splat,
    store,
    store_first,
    total,
)
from counterpoint.kernels.cpu.tiles import MEDIUM, SHORT, TALL, accumulate, store_tile, zeros
from counterpoint.paging import PAGE_SIZE

_HALF = LANES // 2


@helper
def _keys_of(cache: Any, page: int, kv_head: int) -> Any:
    """One head's keys in a page. Its values follow them."""
    _, kv_heads, _, _, width = cache.shape
    return address(cache) + (page * kv_heads + kv_head) * 2 * PAGE_SIZE * width


@helper
def _rotate_token(token: Any, heads: int, kv_heads: int, head_dim: int, cos: Any, sin: Any, norms: Any) -> None:
    query_norm, key_norm, epsilon = norms
    for index in range(heads + kv_heads):
        head = token + index * head_dim
        if len(query_norm):
            normalize(head, address(query_norm) if index < heads else address(key_norm), head, head_dim, epsilon)
        rotate(head, cos, sin, head_dim)


@helper
def _cache_token(keys: Any, head_dim: int, cache: Any, slot: int) -> None:
    _, kv_heads, _, _, width = cache.shape
    offset = slot % PAGE_SIZE
    for kv_head in range(kv_heads):
        key, value = keys + kv_head * head_dim, keys + (kv_heads + kv_head) * head_dim
        page = _keys_of(cache, slot // PAGE_SIZE, kv_head)
        row = page + (PAGE_SIZE + offset) * width
        # The value's row first serves to round the key, which is then spread down its column.
        for column in range(0, width, LANES):
            store(row + column, load_first(key + column, head_dim - column))
        for column in range(head_dim):
            page[column * PAGE_SIZE + offset] = row[column]
        for column in range(0, width, LANES):
            store(row + column, load_first(value + column, head_dim - column))


@parallel_kernel
def rotate_and_cache(
    qkv: Any,
    heads: int,
    head_dim: int,
    cache: Any,
    slots: Any,
    cos: Any,
    sin: Any,
    query_norm: Any,
    key_norm: Any,
    epsilon: float,
) -> None:
    """Empty `cos` and `sin`, or empty norms, leave that part out."""
    for index in prange(len(qkv)):
        row = np.intp(index)
        token = address(qkv) + row * qkv.shape[1]
        if cos.size:
            cosines, sines = address(cos) + row * head_dim, address(sin) + row * head_dim
            _rotate_token(token, heads, cache.shape[1], head_dim, cosines, sines, (query_norm, key_norm, epsilon))
        if slots[row] >= 0:
            _cache_token(token + heads * head_dim, head_dim, cache, slots[row])


@helper
def _score(empty: Any, queries: Any, head_dim: int, context: Any, scores: Any, stride: int) -> None:
    cache, table, kv_head, first, end = context
    width, last = cache.shape[4], (end - 1) // _HALF * _HALF
    for start in range(first // LANES * LANES, end, LANES):
        second = min(start + _HALF, last)
        low = _keys_of(cache, table[start // PAGE_SIZE], kv_head) + start % PAGE_SIZE
        high = _keys_of(cache, table[second // PAGE_SIZE], kv_head) + second % PAGE_SIZE
        # Pages are scattered, so the hardware cannot guess the next ones.
        next_low = _keys_of(cache, table[min(start + LANES, last) // PAGE_SIZE], kv_head)
        next_high = _keys_of(cache, table[min(second + LANES, last) // PAGE_SIZE], kv_head)
        tile = empty
        for column in range(head_dim):
            at = column * PAGE_SIZE
            prefetch(next_low + 2 * at)
            prefetch(next_high + 2 * at)
            tile = accumulate(tile, queries + column, width, load_halves(low + at, high + at))
        store_tile(scores + start, stride, tile)


@helper
def _exponentiate(scores: Any, first: int, end: int, visible: Any, scale: float, softcap: float) -> float:
    """Turn a row's scores into unnormalised weights, zero outside `visible`, and return their sum."""
    first, end = first // LANES * LANES, -(-end // LANES) * LANES
    if softcap:
        for start in range(first, end, LANES):
            tanh = splat(1) - splat(2) / (exp(load(scores + start) * (2 * scale / softcap)) + 1)
            store(scores + start, tanh)
        scale = softcap
    for position in range(first, visible[0]):
        scores[position] = -np.inf
    for position in range(visible[1], end):
        scores[position] = -np.inf
    highest = splat(-np.inf)
    for start in range(first, end, LANES):
        highest = maximum(highest, load(scores + start))
    top, mass = peak(highest), splat(0)
    for start in range(first, end, LANES):
        weight = exp((load(scores + start) - top) * scale)
        store(scores + start, weight)
        mass = mass + weight
    return total(mass)


@helper
def _weigh_values(empty: Any, weights: Any, stride: int, context: Any, sums: Any) -> None:
    cache, table, kv_head, first, end = context
    width = cache.shape[4]
    for column in range(0, width, LANES):
        tile = empty
        for page in range(first // PAGE_SIZE, -(-end // PAGE_SIZE)):
            start = page * PAGE_SIZE
            values = _keys_of(cache, table[page], kv_head) + (PAGE_SIZE * width + column)
            for offset in range(min(PAGE_SIZE, end - start)):
                tile = accumulate(tile, weights + (start + offset), stride, load(values + offset * width))
        store_tile(sums + column, width, tile)


@helper
def _attend_rows(empty: Any, rows: Any, task: Any, layer: Any, scratch: Any) -> None:
    """Attend for a range of a task's rows, numbered token by token and, within a token, head by head."""
    qkv, result, cache, positions, table, kv_head = task
    heads, head_dim, scale, window, softcap = layer
    vectors, scores, stride = scratch
    group, width = heads // cache.shape[1], cache.shape[4]
    first_row, end_row = rows
    first = max(0, positions[first_row // group] + 1 - window)
    end = positions[(end_row - 1) // group] + 1
    context = (cache, table, kv_head, first, end)
    masses = vectors + TALL * width

    for index in range(len(empty)):
        row = min(first_row + index, end_row - 1)  # spare rows repeat the last
        query = address(qkv) + (row // group * qkv.shape[1] + (kv_head * group + row % group) * head_dim)
        for column in range(0, width, LANES):
            store(vectors + (index * width + column), load_first(query + column, head_dim - column))
    _score(empty, vectors, head_dim, context, scores, stride)
    for index, row in enumerate(range(first_row, end_row)):
        seen = positions[row // group] + 1
        masses[index] = _exponentiate(scores + index * stride, first, end, (seen - window, seen), scale, softcap)
    _weigh_values(empty, scores, stride, context, vectors)
    for index, row in enumerate(range(first_row, end_row)):
        target = address(result) + (row // group * heads + kv_head * group + row % group) * head_dim
        for column in range(0, width, LANES):
            store_first(target + column, load(vectors + (index * width + column)) / masses[index], head_dim - column)


@helper
def _attend_share(
    worker: int, qkv: Any, result: Any, cache: Any, layout: Any, layer: Any, vectors: Any, scores: Any
) -> None:
    positions, tables, tiles, pages = layout
    workers, _, stride = scores.shape
    scratch = (address(vectors) + worker * vectors.shape[1], address(scores) + worker * TALL * stride, stride)
    kv_heads, tile_count = cache.shape[1], len(tiles) - 1
    group = layer[0] // kv_heads
    # Head by head, so that a prefix which several contexts share is still in the processor's cache.
    for index in range(worker, kv_heads * tile_count, workers):
        kv_head, tile = divmod(index, tile_count)
        task = (qkv, result, cache, address(positions), address(pages) + tables[tiles[tile]], kv_head)
        end = tiles[tile + 1] * group
        for row in range(tiles[tile] * group, end, TALL):
            rows = (row, min(row + TALL, end))
            if end - row > MEDIUM:
                _attend_rows(zeros(TALL), rows, task, layer, scratch)
            elif end - row > SHORT:
                _attend_rows(zeros(MEDIUM), rows, task, layer, scratch)
            else:
                _attend_rows(zeros(SHORT), rows, task, layer, scratch)


@parallel_kernel
def attend(
    qkv: Any,
    result: Any,
    cache: Any,
    positions: Any,
    tables: Any,
    tiles: Any,
    pages: Any,
    heads: int,
    head_dim: int,
    scale: float,
    window: int,
    softcap: float,
    workers: int,
) -> None:
    longest = 0
    for position in positions:
        longest = max(longest, position + 1)
    # An odd number of half vectors keeps the rows of scores out of each other's cache sets.
    scores = np.empty((workers, TALL, -(-longest // LANES) * LANES + _HALF), np.float32)
    vectors = np.empty((workers, (TALL + 1) * cache.shape[4]), np.float32)
    for worker in prange(workers):
        layer = (heads, head_dim, scale, window if window else longest, softcap)
        _attend_share(np.intp(worker), qkv, result, cache, (positions, tables, tiles, pages), layer, vectors, scores)
