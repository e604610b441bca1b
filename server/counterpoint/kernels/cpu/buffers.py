"""Memory for weights and the KV cache."""

import contextlib
import math
import mmap

import numpy as np
import torch

_HUGE_PAGE = 2 << 20
STORED_AS: dict[torch.dtype, type[np.generic]] = {
    torch.float32: np.float32,
    torch.bfloat16: np.uint16,
    torch.float16: np.int16,
    torch.uint8: np.uint8,
    torch.int8: np.int8,
}


def allocate(shape: tuple[int, ...], dtype: type[np.generic], phase: float = 0) -> np.ndarray:
    """Zeroed memory that the system commits on first touch, in huge pages where it can, `phase` of the way into one."""
    lead = int(phase * _HUGE_PAGE) // mmap.PAGESIZE * mmap.PAGESIZE
    size = lead + math.prod(shape) * np.dtype(dtype).itemsize
    mapping = mmap.mmap(-1, size + _HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    memory = np.frombuffer(mapping, np.uint8)
    start = -memory.ctypes.data % _HUGE_PAGE
    with contextlib.suppress(AttributeError, OSError):  # only some Linux kernels take this advice
        mapping.madvise(mmap.MADV_HUGEPAGE, start, size - size % _HUGE_PAGE)
    return memory[start + lead : start + size].view(dtype).reshape(shape)
