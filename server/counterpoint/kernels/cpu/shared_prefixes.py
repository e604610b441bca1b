"""Finds the contexts whose attention can read a prefix together."""

from typing import Any

import numpy as np

from counterpoint.kernels.cpu.jit import helper
from counterpoint.kernels.cpu.simd import LANES
from counterpoint.protocol.paging import PAGE_SIZE


@helper
def join_tiles(positions: Any, tables: Any, tiles: Any, pages: Any, most_tokens: int) -> tuple[Any, Any]:
    """Join neighbouring tiles of one token each, where more than half of their contexts is in the same pages.

    Returns the new tiles' boundaries, and how many tokens each one's contexts share: 0 if it has only one.
    """
    joined, shared_lens = np.empty(len(tiles), np.intp), np.zeros(len(tiles), np.intp)
    count, leader, may_join = 0, 0, False
    for tile in range(len(tiles) - 1):
        token, is_single = tiles[tile], tiles[tile + 1] - tiles[tile] == 1
        if may_join and is_single and token - leader < most_tokens:
            common = _common_len(pages, tables[leader], tables[token], min(positions[leader], positions[token]))
            if 2 * common > max(positions[leader], positions[token]):
                shared_lens[count - 1] = min(common, shared_lens[count - 1] or common)
                continue
        joined[count], leader, may_join = token, token, is_single
        count += 1
    joined[count] = tiles[-1]
    return joined[: count + 1], shared_lens


@helper
def _common_len(pages: Any, table: int, other_table: int, most: int) -> int:
    """In whole vectors of tokens."""
    count = 0
    while count < most // PAGE_SIZE and pages[table + count] == pages[other_table + count]:
        count += 1
    return count * PAGE_SIZE // LANES * LANES
