"""A linear layer whose weights are packed once, in the order that the product's kernel reads them."""

import numpy as np
import torch
from torch import Tensor

from counterpoint.kernels.cpu.buffers import STORED_AS, allocate
from counterpoint.kernels.cpu.jit import HAS_BF16_DOT, HAS_INT8_DOT, HAS_INT16_DOT
from counterpoint.kernels.cpu.pointwise import NO_NORM
from counterpoint.kernels.cpu.product import product
from counterpoint.kernels.cpu.simd import HALF, LANES
from counterpoint.kernels.cpu.tiles import SHORT
from counterpoint.kernels.weight_formats import GROUP, UNQUANTIZED, WeightFormat

# The inputs' type, by the weights'. A step of the product takes four bytes of inputs.
_OPERAND_TYPES = {
    torch.bfloat16: np.uint16 if HAS_BF16_DOT else np.float32,
    torch.int8: np.int16 if HAS_INT16_DOT else np.float32,
    torch.uint8: np.int8,
}


class PackedProduct:
    """rms_norm(inputs) @ weight.T + bias, for float32 inputs of any number of rows; the norm is optional.

    If `gated`, the weight's halves are a gate and an up projection, and the result is silu(gate) * up.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        norm: np.ndarray = NO_NORM,
        epsilon: float = 0.0,
        gated: bool = False,
        weight_format: WeightFormat = UNQUANTIZED,
    ) -> None:
        self.outputs = len(weight) // (2 if gated else 1)
        panels, scales = weight_format.encode(_pad(_by_panel(weight, gated), 2, GROUP))
        self._scales = None if scales is None else scales.transpose(1, 2).contiguous().numpy()
        if panels.dtype == torch.int8 and HAS_INT8_DOT:  # that instruction takes unsigned weights
            panels = panels.view(torch.uint8) + 128
        self._width, self._operand_type = panels.shape[2], np.dtype(_OPERAND_TYPES.get(panels.dtype, np.float32))
        depth = 4 // self._operand_type.itemsize
        panels = panels.unflatten(2, (-1, depth)).transpose(1, 2)
        packed = allocate(panels.shape, STORED_AS[panels.dtype])
        torch.from_numpy(packed).view(panels.dtype).copy_(panels)
        offsets = _by_panel(torch.zeros(len(weight)) if bias is None else bias.float(), gated).flatten().numpy().copy()
        self._all_panels = np.arange(len(packed))
        self._constants = (packed, self._scales, offsets, norm, epsilon, gated)

    def multiply(self, inputs: np.ndarray) -> np.ndarray:
        result = np.empty((len(inputs), self.outputs), np.float32)
        self._run(inputs, result, False, self._all_panels)
        return result

    def multiply_for(self, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Only these outputs of a product that is not gated. It reads just the panels that hold them."""
        panels, slots = np.unique(outputs // LANES, return_inverse=True)
        result = np.empty((len(inputs), len(panels) * LANES), np.float32)
        self._run(inputs, result, False, panels)
        return result[:, slots * LANES + outputs % LANES]

    def add_to(self, residual: np.ndarray, inputs: np.ndarray) -> None:
        self._run(inputs, residual, True, self._all_panels)

    def _run(self, inputs: np.ndarray, result: np.ndarray, adding: bool, panels: np.ndarray) -> None:
        rows = -(-len(inputs) // SHORT) * SHORT
        operands = np.empty((rows, self._width), self._operand_type)
        factors = None if self._scales is None else np.empty((rows, self._width // GROUP, 2), np.float32)
        product(inputs, operands, factors, result, adding, panels, *self._constants)


def _pad(tensor: Tensor, dim: int, multiple: int) -> Tensor:
    missing = -tensor.shape[dim] % multiple
    return torch.nn.functional.pad(tensor, (0, 0) * (tensor.dim() - 1 - dim) + (0, missing)) if missing else tensor


def _by_panel(rows: Tensor, gated: bool) -> Tensor:
    """[panels, LANES, ...]. A gated panel holds some gates, then their up projections."""
    if gated:
        return torch.cat([_pad(half, 0, HALF).unflatten(0, (-1, HALF)) for half in rows.chunk(2)], dim=1)
    return _pad(rows, 0, LANES).unflatten(0, (-1, LANES))
