"""Paged attention that reads pages in place.

A layer's cache is [pages, kv_heads, 2, PAGE_SIZE, width], the width being the head size rounded up to
whole vectors. Within that space keys lie as [width / depth, PAGE_SIZE, depth] and values as
[PAGE_SIZE / depth, width, depth], so that scoring and weighing are both products of tiles.

Pages are scattered, so the hardware cannot guess what comes next. A task therefore prefetches the
next one's pages at an even pace: half while it scores, and half while it weighs the values.

The newest tokens of contexts that begin with the same pages form one task, which reads those pages once.
Each row's sums are still added in the same order, so its result has the same bits as it would have alone.
"""

from typing import Any

import numpy as np
from numba import prange

from counterpoint.kernels.cpu.jit import helper, parallel_kernel
from counterpoint.kernels.cpu.pointwise import normalize, rotate
from counterpoint.kernels.cpu.shared_prefixes import join_tiles
from counterpoint.kernels.cpu.simd import (
    HALF,
    LANES,
    address,
    exp,
    finite,
    lanes_of,
    load,
    load_first,
    maximum,
    peak,
    prefetch,
    splat,
    store,
    store_first,
    total,
    within,
)
from counterpoint.kernels.cpu.tiles import (
    MEDIUM,
    SHORT,
    TALL,
    accumulate,
    as_operands,
    depth_of,
    load_tile,
    store_tile,
    zeros,
)
from counterpoint.protocol.paging import PAGE_SIZE

_SCRATCH_ROWS = TALL + SHORT  # a short tile may begin at any row of a tall one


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
            normalize(head, address(query_norm) if index < heads else address(key_norm), head_dim, epsilon)
        rotate(head, cos, sin, head_dim)


@helper
def _cache_token(keys: Any, head_dim: int, cache: Any, slot: int) -> None:
    _, kv_heads, _, _, width = cache.shape
    offset, depth = slot % PAGE_SIZE, depth_of(cache)
    for kv_head in range(kv_heads):
        key, value = keys + kv_head * head_dim, keys + (kv_heads + kv_head) * head_dim
        page = _keys_of(cache, slot // PAGE_SIZE, kv_head)
        key_at, value_at = (
            page + offset * depth,
            page + ((PAGE_SIZE + offset - offset % depth) * width + offset % depth),
        )
        for column in range(0, width, LANES):
            lanes = lanes_of(load_first(key + column, head_dim - column), cache)
            for lane in range(LANES):
                key_at[(column + lane - lane % depth) * PAGE_SIZE + lane % depth] = lanes[lane]
            # The page's next owner may multiply a stale value by a weight of zero.
            lanes = lanes_of(finite(load_first(value + column, head_dim - column)), cache)
            for lane in range(LANES):
                value_at[(column + lane) * depth] = lanes[lane]


@helper
def _ahead(cache: Any, upcoming: Any, tokens: int) -> Any:
    """Where to prefetch the next task's pages from, once this many tokens' keys or values have been read."""
    table, kv_head, last_page = upcoming
    page, offset = divmod(tokens, 2 * PAGE_SIZE)
    return _keys_of(cache, table[min(page, last_page)], kv_head) + offset * cache.shape[4]


@helper
def _score(empty: Any, queries: Any, head_dim: int, context: Any, scores: Any, stride: int) -> None:
    cache, table, kv_head, first, end, upcoming = context
    width, depth, last = cache.shape[4], depth_of(cache), (end - 1) // HALF * HALF
    for start in range(first, end, LANES):
        second = min(start + HALF, last)
        low = _keys_of(cache, table[start // PAGE_SIZE], kv_head) + start % PAGE_SIZE * depth
        high = _keys_of(cache, table[second // PAGE_SIZE], kv_head) + second % PAGE_SIZE * depth
        tile, ahead = empty, _ahead(cache, upcoming, start + first)
        for step in range(-(-head_dim // depth)):
            column = step * depth
            for line in range(depth):
                prefetch(ahead + (column + line) * LANES)
            tile = accumulate(tile, queries + column, width, low + column * PAGE_SIZE, high + column * PAGE_SIZE)
        store_tile(scores + start, stride, tile)


@helper
def _mask(scores: Any, first: int, end: int, seen: int, window: int, cap_scale: float) -> float:
    """Cap a row's scores if asked, hide those that it may not see, and return the highest."""
    highest = splat(-np.inf)
    for start in range(first, end, LANES):
        score = load(scores + start)
        if cap_scale:
            score = splat(1) - splat(2) / (exp(score * (2 * cap_scale)) + 1)  # tanh
        score = within(score, seen - window - start, seen - start)
        store(scores + start, score)
        highest = maximum(highest, score)
    return peak(highest)


@helper
def _exponentiate(scores: Any, weights: Any, first: int, end: int, highest: float, scale: float) -> float:
    """Write unnormalised weights, which may take the scores' place in memory, and return their sum."""
    mass = splat(0)
    for start in range(first, end, LANES):
        weight = exp((load(scores + start) - highest) * scale)
        store(weights + start, weight)
        mass = mass + weight
    return total(mass)


@helper
def _weigh_values(empty: Any, weights: Any, stride: int, context: Any, sums: Any, earlier: Any) -> None:
    """The sums go on from the `earlier` ones, if there are any."""
    cache, table, kv_head, first, end, upcoming = context
    width, depth = cache.shape[4], depth_of(cache)
    scored = -(-end // LANES) * LANES + first
    # The pace is one line for each line read, and a pass over the pages reads only LANES of their columns.
    ahead, left = address(cache), 0
    for column in range(0, width, LANES):
        tile = empty if earlier is None else load_tile(empty, earlier + column, width)
        for start in range(first, end, PAGE_SIZE):
            if left == 0:
                ahead, left = _ahead(cache, upcoming, scored), width
                scored += PAGE_SIZE
            values = _keys_of(cache, table[start // PAGE_SIZE], kv_head) + (PAGE_SIZE * width + column * depth)
            for step in range(-(-min(PAGE_SIZE, end - start) // depth)):
                offset = step * depth
                for line in range(depth):
                    prefetch(ahead + (offset + line) * LANES)
                low = values + offset * width
                tile = accumulate(tile, weights + (start + offset), stride * depth, low, low + depth * HALF)
            ahead, left = ahead + PAGE_SIZE * LANES, left - LANES
        store_tile(sums + column, width, tile)


@helper
def _attend_rows(empty: Any, first_row: int, count: int, task: Any, layer: Any, scratch: Any) -> None:
    """Attend for some of a task's rows, which are numbered token by token and, within a token, head by head.

    With a `shared_len`, each token has a context of its own, and only that much of them is read together.
    """
    qkv, result, cache, positions, tables, pages, kv_head, shared_len, upcoming = task
    heads, head_dim, scale, window, softcap = layer
    vectors, scores, stride = scratch
    group, width = heads // cache.shape[1], cache.shape[4]
    queries, own_sums, tops = as_operands(vectors, cache), vectors + TALL * width, vectors + 2 * _SCRATCH_ROWS * width
    first_token, first_head = divmod(first_row, group)
    first = max(0, positions[first_token] + 1 - window) // LANES * LANES
    end = shared_len or positions[(first_row + count - 1) // group] + 1
    context = (cache, pages + tables[first_token], kv_head, first, end, upcoming)
    own_tokens = range(first_token, first_token + (count // group if shared_len else 0))

    token, head = first_token, first_head
    for row in range(len(empty)):
        query = address(qkv) + (token * qkv.shape[1] + (kv_head * group + head) * head_dim)
        for column in range(0, width, LANES):
            store(queries + (row * width + column), load_first(query + column, head_dim - column if row < count else 0))
        token, head = _next_row(token, head, group)
    _score(empty, queries, head_dim, context, scores, stride)
    # A short tile may spill into the next token's rows, which are then written again.
    for token in own_tokens:
        rest = (cache, pages + tables[token], kv_head, end, positions[token] + 1, upcoming)
        for row in range(token * group - first_row, (token + 1) * group - first_row, SHORT):
            _score(zeros(SHORT), queries + row * width, head_dim, rest, scores + row * stride, stride)

    token, head = first_token, first_head
    for row in range(count):
        seen = positions[token] + 1
        tops[row] = _mask(scores + row * stride, first, max(end, seen), seen, window, softcap and scale / softcap)
        token, head = _next_row(token, head, group)
    token, head = first_token, first_head
    for row in range(count):
        own, own_end = scores + row * stride, max(end, positions[token] + 1)
        tops[row] = 1 / _exponentiate(own, as_operands(own, cache), first, own_end, tops[row], softcap or scale)
        token, head = _next_row(token, head, group)

    _weigh_values(empty, as_operands(scores, cache), stride, context, vectors, None)
    for token in own_tokens:
        rest = (cache, pages + tables[token], kv_head, end, positions[token] + 1, upcoming)
        for row in range(token * group - first_row, (token + 1) * group - first_row, SHORT):
            weights = as_operands(scores + row * stride, cache)
            _weigh_values(zeros(SHORT), weights, stride, rest, own_sums + row * width, vectors + row * width)

    token, head, sums = first_token, first_head, own_sums if shared_len else vectors
    for row in range(count):
        target = address(result) + (token * heads + kv_head * group + head) * head_dim
        for column in range(0, width, LANES):
            store_first(target + column, load(sums + (row * width + column)) * tops[row], head_dim - column)
        token, head = _next_row(token, head, group)


@helper
def _next_row(token: int, head: int, group: int) -> tuple[int, int]:
    return (token, head + 1) if head + 1 < group else (token + 1, 0)


@helper
def _attend_share(
    worker: int, qkv: Any, result: Any, cache: Any, layout: Any, layer: Any, vectors: Any, scores: Any
) -> None:
    positions, tables, tiles, shared_lens, pages = layout
    workers, _, stride = scores.shape
    scratch = (address(vectors) + worker * vectors.shape[1], address(scores) + worker * _SCRATCH_ROWS * stride, stride)
    kv_heads, tile_count = cache.shape[1], len(tiles) - 1
    group, contexts = layer[0] // kv_heads, (address(positions), address(tables), address(pages))
    # Head by head, so that a prefix which several tiles share is still in the processor's cache.
    for index in range(worker, kv_heads * tile_count, workers):
        kv_head, tile = divmod(index, tile_count)
        next_head, next_tile = divmod(min(index + workers, kv_heads * tile_count - 1), tile_count)
        upcoming = (address(pages) + tables[tiles[next_tile]], next_head, positions[tiles[next_tile]] // PAGE_SIZE)
        task = (qkv, result, cache, *contexts, kv_head, shared_lens[tile], upcoming)
        end = tiles[tile + 1] * group
        for row in range(tiles[tile] * group, end, TALL):
            count = min(TALL, end - row)
            if count > MEDIUM:
                _attend_rows(zeros(TALL), row, count, task, layer, scratch)
            elif count > SHORT:
                _attend_rows(zeros(MEDIUM), row, count, task, layer, scratch)
            else:
                _attend_rows(zeros(SHORT), row, count, task, layer, scratch)


@parallel_kernel
def attend(
    qkv: Any,
    result: Any,
    cache: Any,
    positions: Any,
    slots: Any,
    tables: Any,
    tiles: Any,
    pages: Any,
    cos: Any,
    sin: Any,
    query_norm: Any,
    key_norm: Any,
    epsilon: float,
    heads: int,
    head_dim: int,
    scale: float,
    window: int,
    softcap: float,
    workers: int,
) -> None:
    """Rotate, cache and attend. Empty `cos` and `sin`, or empty norms, leave that part out."""
    for index in prange(len(qkv)):
        row = np.intp(index)
        token = address(qkv) + row * qkv.shape[1]
        if cos.size:
            cosines, sines = address(cos) + row * head_dim, address(sin) + row * head_dim
            _rotate_token(token, heads, cache.shape[1], head_dim, cosines, sines, (query_norm, key_norm, epsilon))
        if slots[row] >= 0:
            _cache_token(token + heads * head_dim, head_dim, cache, slots[row])

    longest = 0
    for position in positions:
        longest = max(longest, position + 1)
    # An odd number of half vectors keeps the rows of scores out of each other's cache sets.
    scores = np.empty((workers, _SCRATCH_ROWS, -(-longest // LANES) * LANES + HALF), np.float32)
    vectors = np.empty((workers, (2 * _SCRATCH_ROWS + 1) * cache.shape[4]), np.float32)
    joined, shared_lens = join_tiles(positions, tables, tiles, pages, 1 if window else TALL * cache.shape[1] // heads)
    for worker in prange(workers):
        layer = (heads, head_dim, scale, window if window else longest, softcap)
        layout = (positions, tables, joined, shared_lens, pages)
        _attend_share(np.intp(worker), qkv, result, cache, layout, layer, vectors, scores)
