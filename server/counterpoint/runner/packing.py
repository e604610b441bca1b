"""A step's tokens and page tables, in one buffer that goes to the device in one copy."""

from array import array
from typing import NamedTuple

import numpy as np
from torch import Tensor

from counterpoint.engine.groups import Chunk, Step
from counterpoint.kernels.interface import Layout
from counterpoint.protocol.paging import PAGE_SIZE


class Shape(NamedTuple):
    tokens: int
    tiles: int
    rows: int


class Inputs(NamedTuple):
    token_ids: Tensor  # a negative id ~i stands for the previous step's i-th sample
    logit_rows: Tensor
    layout: Layout


def pack(step: Step, tile_tokens: int, padded_rows: int = 0) -> tuple[np.ndarray, Shape]:
    """Rows that yield logits come first. Padding rows read the first row's first token and write nothing."""
    rows = [Chunk(context, len(context.tokens) - 1, len(context.tokens)) for context in step.rows]
    token_ids, positions, tables, tiles, pages = (array("i") for _ in range(5))
    for context, start, end in rows + step.chunks:
        tiles.extend(range(len(token_ids), len(token_ids) + end - start, tile_tokens))
        token_ids.extend(context.tokens[start:end])
        positions.extend(range(start, end))
        tables.extend([len(pages)] * (end - start))
        pages.extend(context.pages)
    where, table = np.asarray(positions), np.asarray(tables)
    slots = np.asarray(pages)[table + where // PAGE_SIZE] * PAGE_SIZE + where % PAGE_SIZE

    padding = np.zeros(max(0, padded_rows - len(token_ids)), np.int32)
    shape = Shape(len(token_ids) + len(padding), len(tiles) + len(padding), len(rows) + len(padding))
    tiles.extend(range(len(token_ids), shape.tokens + 1))
    per_token = (token_ids, padding, positions, padding, slots, padding - 1, tables, padding)
    return np.concatenate([np.arange(shape.rows), *per_token, tiles, pages], dtype=np.int32), shape


def unpack(buffer: Tensor, shape: Shape) -> Inputs:
    """Views of a packed buffer. Page tables come last, so that the rest lies where the shape alone says."""
    sizes = [shape.rows, *[shape.tokens] * 4, shape.tiles + 1]
    logit_rows, token_ids, *layout = buffer.split([*sizes, len(buffer) - sum(sizes)])
    return Inputs(token_ids, logit_rows, Layout(*layout))
