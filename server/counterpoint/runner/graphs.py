"""Decode steps replayed from CUDA graphs, which spare the host hundreds of launches a token."""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from counterpoint.kernels.transfer import upload
from counterpoint.protocol.step import Step
from counterpoint.runner.packing import Inputs, pack, unpack
from counterpoint.runner.paged import PagedRunner

Capture = Callable[[Callable[[], None]], Callable[[], Any]]


class CudaCapture:
    """Turns work into a graph's replay. Only one runs at a time, so all share one memory pool."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, work: Callable[[], None]) -> Callable[[], Any]:
        work()  # compiling and cuBLAS's set-up can't happen during a capture
        graph = torch.cuda.CUDAGraph()
        # The outer block restores the current stream, which a failed capture would leave on its own.
        with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph, pool=self._pool):
            work()
        return graph.replay


def buckets_up_to(rows: int) -> list[int]:
    """Padding is free while a step waits on the weights, and costs at most 31 rows after that."""
    return [size for size in (1, 2, 4, 8, 16, 24, 32, 48, *range(64, rows, 32)) if size < rows] + [rows]


class GraphRunner:
    """A graph reads and writes fixed addresses, so steps are padded to a bucket and go through static buffers."""

    def __init__(self, eager: PagedRunner, rows: int, table_pages: int, capture: Capture) -> None:
        self._eager, self.output_layer = eager, eager.output_layer
        self._buckets = buckets_up_to(rows)
        header, _ = pack(Step(), eager.tile_tokens, rows)
        self._buffer = torch.zeros(len(header) + rows * table_pages, dtype=torch.int32, device=eager.device)
        self._hidden_states = eager.forward(self._load(Step(), rows))
        self._replays = {}
        for size in reversed(self._buckets):  # largest first, so that the others fit in its memory
            self._buffer.zero_()  # padding reads the first page table entry, which must name a real page
            self._replays[size] = capture(partial(self._forward, self._load(Step(), size)))

    def run(self, step: Step, previous_samples: Tensor | None) -> Tensor:
        rows = len(step.spans)
        is_decode = all(len(span.token_ids) == span.logit_count == 1 for span in step.spans)
        if not is_decode or step.page_copies or rows > self._buckets[-1]:
            return self._eager.run(step, previous_samples)
        size = self._buckets[bisect_left(self._buckets, rows)]
        self._load(step, size).fill_in(previous_samples)
        self._replays[size]()
        return self._hidden_states[:rows]

    def touch_next_page(self, untouched: range) -> bool:
        return self._eager.touch_next_page(untouched)

    def _load(self, step: Step, size: int) -> Inputs:
        packed, shape = pack(step, self._eager.tile_tokens, size)
        self._buffer[: len(packed)].copy_(upload(packed, torch.int32, self._buffer.device))
        return unpack(self._buffer, shape)

    def _forward(self, inputs: Inputs) -> None:
        self._hidden_states[: len(inputs.row_tokens)].copy_(self._eager.forward(inputs))
