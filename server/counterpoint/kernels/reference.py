"""Paged attention in plain torch: runs on any device, and defines what the fast kernels compute."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from counterpoint.kernels.interface import AttentionSpec, PagedBatch
from counterpoint.protocol.paging import PAGE_SIZE, pages_for


class ReferenceKernels:
    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def prepare(self, model: nn.Module, specs: list[AttentionSpec]) -> None:
        """The model runs as transformers wrote it."""

    def tile_tokens(self, spec: AttentionSpec) -> int:
        return 128

    def allocate(self, spec: AttentionSpec, page_count: int) -> Tensor:
        shape = (page_count, spec.kv_heads, 2, PAGE_SIZE, spec.head_dim)
        return torch.empty(shape, dtype=self.dtype, device=spec.device)

    def log_normalizers(self, logits: Tensor) -> Tensor:
        return log_normalizers(logits)

    def attend(self, qkv: Tensor, spec: AttentionSpec, batch: PagedBatch) -> Tensor:
        cache, host = batch.caches[spec.index], batch.arrays
        heads = qkv.view(len(qkv), -1, spec.head_dim)
        queries, keys, values = heads.split([spec.heads, spec.kv_heads, spec.kv_heads], dim=1)
        _, slots, _, _, pages = batch.on(spec.device)
        real = slots >= 0
        entries = torch.stack([keys, values], dim=2)[real].to(cache.dtype)
        cache[slots[real] // PAGE_SIZE, :, :, slots[real] % PAGE_SIZE] = entries

        attended = []
        for first, end in pairwise(host.tiles):
            length, table = int(host.positions[end - 1]) + 1, host.tables[first]
            context = cache[pages[table : table + pages_for(length)]]
            keys, values = context.permute(2, 1, 0, 3, 4).flatten(2, 3)[:, :, :length].float()
            attended.append(_attend_tile(queries[first:end].float(), keys, values, spec))
        return torch.cat(attended).to(qkv.dtype)


def log_normalizers(logits: Tensor) -> Tensor:
    return logits.float().logsumexp(dim=-1)


def _attend_tile(queries: Tensor, keys: Tensor, values: Tensor, spec: AttentionSpec) -> Tensor:
    """Attention for the last tokens of a context whose keys are [kv_heads, length, head_dim]."""
    grouped = queries.unflatten(1, (spec.kv_heads, -1))
    scores = torch.einsum("qhgd,hkd->hgqk", grouped, keys) * spec.scale
    if spec.softcap:
        scores = spec.softcap * torch.tanh(scores / spec.softcap)
    positions = torch.arange(keys.shape[1], device=keys.device)
    distance = positions[-len(queries) :, None] - positions
    visible = (distance >= 0) & (distance < (spec.window or len(positions)))
    weights = scores.masked_fill(~visible, -torch.inf).softmax(-1)
    return torch.einsum("hgqk,hkd->qhgd", weights, values).flatten(1)
