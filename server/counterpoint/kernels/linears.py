"""Which of a model's layers the kernels may take the weights of."""

from itertools import chain
from typing import TypeGuard

from torch import nn


def is_plain_linear(module: nn.Module) -> TypeGuard[nn.Linear]:
    """A subclass, or a layer that compressed-tensors has marked, does more than multiply by its `weight`."""
    return type(module) is nn.Linear and not is_quantized(module)


def is_quantized(module: nn.Module) -> bool:
    if not hasattr(module, "in_features"):
        return False
    tensors = chain(module.parameters(recurse=False), module.buffers(recurse=False))
    is_narrow = any(each.element_size() == 1 or not each.is_floating_point() for each in tensors)
    return is_narrow or hasattr(module, "quantization_scheme")
