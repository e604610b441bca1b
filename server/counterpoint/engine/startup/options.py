"""What an engine is built from, besides its model. A plain class, since the GPU benchmark runs without pydantic."""

from dataclasses import dataclass
from typing import Literal

from counterpoint.kernels.weight_formats import UNQUANTIZED, WeightFormat


@dataclass(frozen=True)
class EngineOptions:
    context_length: int
    kernels: Literal["auto", "reference", "triton"] = "auto"  # without a GPU, Triton's run in its interpreter
    weight_format: WeightFormat = UNQUANTIZED
    kv_cache_gib: float | None = None
    step_tokens: int | None = None
    max_contexts: int | None = None
