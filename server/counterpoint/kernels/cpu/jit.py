"""How the CPU kernels are compiled and cached, and what the processor offers them."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.codegen import get_host_cpu_features

from counterpoint.system.resources import cache_folder

# NUMBA_CPU_FEATURES holds the kernels to an older instruction set.
_requested = numba.config.CPU_FEATURES
_features = (get_host_cpu_features() if _requested is None else _requested).split(",")
HAS_AVX512 = "+avx512f" in _features
HAS_BF16_DOT = "+avx512bf16" in _features
HAS_INT8_DOT = "+avx512vnni" in _features
HAS_INT16_DOT = "+avx2" in _features and not HAS_AVX512


def _cache_folder() -> str:
    # Numba notices a change only in a kernel's own file, not in the files whose code it inlines.
    folder = Path(__file__).parent
    sources = b"".join(
        path.read_bytes() for path in [*sorted(folder.glob("*.py")), folder.parent / "weight_formats.py"]
    )
    root = Path(numba.config.CACHE_DIR, "counterpoint") if numba.config.CACHE_DIR else cache_folder()
    return str(root / hashlib.sha256(sources).hexdigest()[:16])


_CACHE_FOLDER = _cache_folder()


def kernel(function: Callable[..., Any], parallel: bool = False) -> Any:
    """Compile a function on first use, and keep the machine code for later starts."""
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _CACHE_FOLDER
    try:
        return numba.njit(function, cache=True, nogil=True, parallel=parallel, error_model="numpy")
    finally:
        numba.config.CACHE_DIR = previous


def parallel_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose `prange` loop is spread over the threads."""
    return kernel(function, parallel=True)


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call."""
    return numba.njit(function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
