"""What the runner and a set of kernels agree on."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class AttentionSpec:
    """One attention layer, as its model describes it."""

    index: int
    heads: int
    kv_heads: int
    head_dim: int
    scale: float
    window: int  # 0: the whole context
    softcap: float  # 0: none
    device: torch.device


class Layout(NamedTuple):
    """Where a step's packed tokens lie in their contexts and in the cache. All int32."""

    positions: Any  # [tokens] position in the context
    slots: Any  # [tokens] page * PAGE_SIZE + offset that takes the key and value; -1 for padding
    tables: Any  # [tokens] where the context's page table starts in `pages`
    tiles: Any  # [tiles + 1] boundaries of short runs of consecutive tokens from one context
    pages: Any  # every context's page table, end to end


@dataclass
class PagedBatch:
    """Travels through the model's forward pass to every attention layer."""

    layout: Layout
    caches: list[Any]  # one per layer, as `Kernels.allocate` made it
    _copies: dict[torch.device, Layout] = field(default_factory=dict)

    def on(self, device: torch.device) -> Layout:
        """The layout on a layer's device, copied at most once a step."""
        if device not in self._copies:
            self._copies[device] = Layout(*(tensor.to(device) for tensor in self.layout))
        return self._copies[device]

    @cached_property
    def arrays(self) -> Layout:
        """The layout as NumPy arrays, made once a step rather than once a layer."""
        return Layout(*(tensor.cpu().numpy() for tensor in self.layout))


class Kernels(Protocol):
    def prepare(self, model: nn.Module, specs: list[AttentionSpec]) -> None:
        """Swap the model's modules for faster ones."""

    def tile_tokens(self, spec: AttentionSpec) -> int:
        """The most tokens that one tile may hold."""

    def allocate(self, spec: AttentionSpec, page_count: int) -> Any:
        """One layer's cache: an array or tensor whose contents start undefined."""

    def log_normalizers(self, logits: Tensor) -> Tensor:
        """Each row's logsumexp, in float32."""

    def attend(self, qkv: Tensor, spec: AttentionSpec, batch: PagedBatch) -> Tensor:
        """Cache the keys and values, then attend.

        `qkv` is [tokens, (heads + 2 * kv_heads) * head_dim], the result [tokens, heads * head_dim].
        All tokens are cached before any is read, so a context may use pages that another one fills
        in the same step.
        """
