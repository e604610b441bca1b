"""How the weights of matrix products are stored."""

from typing import NamedTuple, Protocol

from torch import Tensor, int8

GROUP = 64  # inputs that share a scale


class EncodedWeights(NamedTuple):
    values: Tensor  # [..., inputs]
    scales: Tensor | None = None  # [..., inputs / GROUP], in float32


class WeightFormat(Protocol):
    name: str
    needs_cpu_kernels: bool

    def encode(self, weights: Tensor) -> EncodedWeights:
        """The last dimension holds one output's inputs, in whole groups."""


class Unquantized:
    name, needs_cpu_kernels = "none", False

    def encode(self, weights: Tensor) -> EncodedWeights:
        return EncodedWeights(weights)


class Int8:
    """Symmetric, with a scale for each group, so that one outlier coarsens few others."""

    name, needs_cpu_kernels = "int8", True

    def encode(self, weights: Tensor) -> EncodedWeights:
        groups = weights.unflatten(-1, (-1, GROUP))
        scales = groups.abs().amax(dim=-1, keepdim=True).float().clamp(min=1e-30) / 127
        return EncodedWeights((groups / scales).round_().flatten(-2).to(int8), scales[..., 0])


UNQUANTIZED: WeightFormat = Unquantized()
WEIGHT_FORMATS: dict[str, WeightFormat] = {each.name: each for each in (UNQUANTIZED, Int8())}
