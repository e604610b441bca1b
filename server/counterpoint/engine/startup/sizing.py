"""How large the KV cache is."""

from collections.abc import Collection
from dataclasses import replace

import torch

from counterpoint.engine.loop import Engine
from counterpoint.engine.scheduler import Scheduler
from counterpoint.engine.startup.backends import Backend
from counterpoint.errors import StartupError
from counterpoint.model.devices import free_memory
from counterpoint.protocol.job import MAX_CONTEXTS, Contrast, Job, Prompt, SamplingParams
from counterpoint.protocol.paging import pages_for
from counterpoint.system.resources import GIB
from counterpoint.text.vocabulary import NoText

_UNMEASURED_SHARE = 0.5  # of free memory, which steps and other programs want too
_MEASURED_SHARE = 0.95  # of what the largest step leaves
_LEAST_PAGES = 4
_OBJECTIVES = 4  # in the largest step's request


def count_pages(backend: Backend) -> int:
    page_bytes, wanted_gib = backend.page_bytes(), backend.options.kv_cache_gib
    room = _cache_room(backend, page_bytes.keys())  # its step also compiles the kernels for large batches
    if wanted_gib is None:
        most_in_use = max(backend.budget.contexts, MAX_CONTEXTS) * pages_for(backend.options.context_length)
        count = min(most_in_use, *(room[device] // size for device, size in page_bytes.items()))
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


def _cache_room(backend: Backend, devices: Collection[torch.device]) -> dict[torch.device, int]:
    """The bytes that each device can spare by default."""
    if not backend.measures_memory:
        return {device: int(_UNMEASURED_SHARE * free_memory(device)) for device in devices}
    for device in devices:
        torch.cuda.reset_peak_memory_stats(device)
    run_largest_step(backend)
    peaks = {each: torch.cuda.max_memory_allocated(each) - torch.cuda.memory_allocated(each) for each in devices}
    # Twice, because the graphs keep a pool of their own beside what eager steps use.
    return {device: int(_MEASURED_SHARE * (free_memory(device) - 2 * peak)) for device, peak in peaks.items()}


def run_largest_step(backend: Backend) -> None:
    """A full budget of prompt tokens and of contexts, sampled in the costliest way."""
    budget, per_job = backend.budget, 2 * _OBJECTIVES
    job_count = -(-budget.contexts // per_job)
    contexts = job_count * per_job
    length = min(budget.idle_tokens // contexts + 1, backend.options.context_length - 1)
    page_count = contexts * (pages_for(length + 1) + 1)
    experts, adversaries = tuple(range(_OBJECTIVES)), tuple(range(_OBJECTIVES, per_job))
    contrast = Contrast(("",) * _OBJECTIVES, (1 / _OBJECTIVES,) * _OBJECTIVES, experts, adversaries, "mca", alpha=0.1)
    sampling = SamplingParams(top_p=0.9, logit_bias={0: 1.0})
    # A tenant for each keeps them from sharing pages, which would leave the step far short of its budget.
    prompts = [Prompt([index] * length) for index in range(per_job)]
    jobs = [Job(name, prompts, [0], 1, contrast, sampling, tenant=name) for name in map(str, range(job_count))]
    all_at_once = replace(budget, contexts=contexts, idle_tokens=contexts * length)
    scheduler = Scheduler(backend.pool_type(page_count), all_at_once)
    engine = Engine(backend.scratch_runner(page_count), scheduler, NoText())
    list(engine.run(jobs))
