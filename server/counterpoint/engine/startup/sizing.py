"""How much work a step takes on, and how large the KV cache is."""

from collections import Counter
from collections.abc import Callable

import torch

from counterpoint.engine.scheduler import Budget
from counterpoint.errors import StartupError
from counterpoint.kernels.interface import AttentionSpec, Kernels
from counterpoint.model.devices import free_memory
from counterpoint.protocol.job import MAX_CONTEXTS
from counterpoint.protocol.paging import pages_for
from counterpoint.system.resources import GIB

_HOST_SHARE = 0.5  # of free memory, which other programs want too
_GPU_SHARE = 0.95  # of what the largest step leaves
_LEAST_PAGES = 4


def step_budget(specs: list[AttentionSpec], parameters: int, step_tokens: int | None, contexts: int | None) -> Budget:
    rows, busy_tokens, idle_tokens = (512, 1024, 4096) if specs[0].device.type == "cuda" else (256, 128, 512)
    # Attention does two products per cached token, at about half the speed of the weights' products.
    doubling_depth = max(1, parameters // sum(4 * spec.heads * spec.head_dim for spec in specs))
    busy_tokens = step_tokens or busy_tokens
    return Budget(contexts or rows, busy_tokens, max(busy_tokens, idle_tokens), doubling_depth)


def cache_room(specs: list[AttentionSpec], largest_step: Callable[[], None]) -> dict[torch.device, int]:
    """The bytes that each device can spare by default. On GPUs, a step's needs are measured."""
    devices = {spec.device for spec in specs}
    if specs[0].device.type != "cuda":
        return {device: int(_HOST_SHARE * free_memory(device)) for device in devices}
    for device in devices:
        torch.cuda.reset_peak_memory_stats(device)
    largest_step()
    peaks = {each: torch.cuda.max_memory_allocated(each) - torch.cuda.memory_allocated(each) for each in devices}
    # Twice, because the graphs keep a pool of their own beside what eager steps use.
    return {device: int(_GPU_SHARE * (free_memory(device) - 2 * peak)) for device, peak in peaks.items()}


def bytes_per_page(specs: list[AttentionSpec], kernels: Kernels) -> Counter[torch.device]:
    page_bytes: Counter[torch.device] = Counter()
    for spec in specs:
        page_bytes[spec.device] += kernels.allocate(spec, 1).nbytes
    return page_bytes


def useful_pages(rows: int, context_length: int) -> int:
    """More than this could never be in use at once."""
    return max(rows, MAX_CONTEXTS) * pages_for(context_length)


def count_pages(
    page_bytes: Counter[torch.device], room: dict[torch.device, int], wanted_gib: float | None, useful: int
) -> int:
    if wanted_gib is None:
        count = min(useful, *(room[device] // size for device, size in page_bytes.items()))
    else:
        count = int(wanted_gib * GIB) // page_bytes.total()
        for device, size in page_bytes.items():
            if count * size > (free := free_memory(device)):
                raise StartupError(
                    f"Too little memory for --kv-cache-gib {wanted_gib:g}: {free / GIB:.1f} GiB is free."
                )
    if count < _LEAST_PAGES:
        least = _LEAST_PAGES * page_bytes.total() / GIB
        raise StartupError(f"Too little memory for a KV cache: it needs at least {least:.2g} GiB.")
    return count
