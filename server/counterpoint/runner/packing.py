"""A step's tokens and page tables, in one buffer that goes to the device in one copy."""

from array import array
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from counterpoint.kernels.interface import Layout
from counterpoint.protocol.paging import PAGE_SIZE
from counterpoint.protocol.step import Step

_NONE = -1


class Shape(NamedTuple):
    tokens: int
    tiles: int
    rows: int


class Inputs(NamedTuple):
    row_tokens: Tensor  # [rows] the tokens that yield hidden states
    token_ids: Tensor  # [tokens]
    sample_indexes: Tensor  # [tokens] where a token that is still on the device is among the previous samples, or -1
    layout: Layout

    def fill_in(self, samples: Tensor | None) -> None:
        """Put the previous step's samples in their places, without the host's having read them."""
        if samples is not None:
            sampled = samples.to(self.token_ids.device)[self.sample_indexes.clamp(min=0)]
            self.token_ids.copy_(torch.where(self.sample_indexes == _NONE, self.token_ids, sampled))


def pack(step: Step, tile_tokens: int, padded_len: int = 0) -> tuple[np.ndarray, Shape]:
    """Each padding token is a tile and a row. It reads the first context's first token, and writes nothing."""
    row_tokens, token_ids, sample_indexes, positions, tables, tiles, pages = (array("i") for _ in range(7))
    for span in step.spans:
        first, count = len(token_ids), len(span.token_ids)
        row_tokens.extend(range(first + count - span.logit_count, first + count))
        tiles.extend(range(first, first + count, tile_tokens))
        token_ids.extend(span.token_ids)
        sample_indexes.extend([_NONE] * count)
        if span.pending_sample is not None:
            sample_indexes[-1] = span.pending_sample
        positions.extend(range(span.start, span.start + count))
        tables.extend([len(pages)] * count)
        pages.extend(span.pages)
    where, table = np.asarray(positions), np.asarray(tables)
    slots = np.asarray(pages)[table + where // PAGE_SIZE] * PAGE_SIZE + where % PAGE_SIZE

    padding = range(len(token_ids), max(padded_len, len(token_ids)))
    zeros, nones = np.zeros(len(padding), np.int32), np.full(len(padding), _NONE)
    row_tokens.extend(padding)
    tiles.extend(padding)
    shape = Shape(padding.stop, len(tiles), len(row_tokens))
    tiles.append(shape.tokens)
    per_token = (token_ids, zeros, sample_indexes, nones, positions, zeros, slots, nones, tables, zeros)
    return np.concatenate([row_tokens, *per_token, tiles, pages], dtype=np.int32), shape


def unpack(buffer: Tensor, shape: Shape) -> Inputs:
    """Views of a packed buffer. Page tables come last, so that the rest lies where the shape alone says."""
    sizes = [shape.rows, *[shape.tokens] * 5, shape.tiles + 1]
    row_tokens, token_ids, sample_indexes, *layout = buffer.split([*sizes, len(buffer) - sum(sizes)])
    return Inputs(row_tokens, token_ids, sample_indexes, Layout(*layout))
