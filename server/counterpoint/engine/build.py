"""From settings to a warmed-up engine."""

import gc

import torch

from counterpoint.engine.attention import describe_attention
from counterpoint.engine.checkpoint import Checkpoint, pin_rotary_frequencies, sampling_defaults
from counterpoint.engine.loop import Engine
from counterpoint.engine.pages import PagePool
from counterpoint.engine.resources import GIB, available_cores, available_memory
from counterpoint.engine.runner import PagedRunner
from counterpoint.engine.scheduler import Budget, Scheduler
from counterpoint.errors import StartupError, first_line
from counterpoint.frontend import ModelInfo
from counterpoint.job import Contrast, Job, Prompt, Sampling
from counterpoint.kernels.interface import AttentionSpec, Kernels
from counterpoint.kernels.reference import ReferenceKernels
from counterpoint.paging import PAGE_SIZE, pages_for
from counterpoint.settings import EngineSettings
from counterpoint.text.tokenizer import Vocabulary

_WORKING_MEMORY = GIB // 2
_CACHE_SHARE = 0.5  # of the memory that is free once the model has loaded
_LEAST_PAGES = 4


def build_engine(settings: EngineSettings) -> tuple[Engine, ModelInfo]:
    torch.set_num_threads(settings.threads or available_cores())
    device = _choose_device(settings.device)
    dtype = _choose_dtype(settings.dtype, device)
    checkpoint = Checkpoint(settings)
    _require_memory(checkpoint, dtype, device)
    model = checkpoint.load_model(dtype, device)
    tokenizer = checkpoint.tokenizer_spec(model)
    context_length = _context_length(settings, pin_rotary_frequencies(model))

    with torch.inference_mode():
        specs = describe_attention(model)
        kernels = _choose_kernels(settings, device, dtype)
        kernels.prepare(model, specs)
    gc.collect()
    budget = _budget(settings, device, specs, checkpoint.parameter_count)
    page_count = _page_count(settings, kernels, specs, budget.rows * pages_for(context_length))
    runner = PagedRunner(model, specs, kernels, page_count)
    engine = Engine(runner, Scheduler(PagePool(page_count), budget), Vocabulary(tokenizer), device.type == "cuda")
    _warm_up(engine)
    description = (
        f"{str(dtype).removeprefix('torch.')} on {device}, {kernels.name} kernels, "
        f"KV cache of {page_count * PAGE_SIZE:,} tokens"
    )
    return engine, ModelInfo(tokenizer, context_length, page_count, sampling_defaults(model), description)


def _choose_device(name: str) -> torch.device:
    try:
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
        torch.empty(1, device=device)
    except Exception as error:  # torch raises a different type for each kind of missing device
        raise StartupError(f"Cannot use the device '{name}': {first_line(error)}") from error
    return device


def _choose_dtype(name: str, device: torch.device) -> torch.dtype:
    if name != "auto":
        dtype: torch.dtype = getattr(torch, name)
        return dtype
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.float16
    # Also on a CPU without bfloat16 arithmetic: decoding waits on memory, and our kernels widen as they load.
    return torch.bfloat16


def _choose_kernels(settings: EngineSettings, device: torch.device, dtype: torch.dtype) -> Kernels:
    if settings.kernels == "auto" and device.type == "cpu":
        from counterpoint.kernels.cpu.backend import CpuKernels

        return CpuKernels(dtype)
    return ReferenceKernels(dtype)


def _require_memory(checkpoint: Checkpoint, dtype: torch.dtype, device: torch.device) -> None:
    needed, free = checkpoint.parameter_count * dtype.itemsize + _WORKING_MEMORY, available_memory()
    if needed > free:
        raise StartupError(
            f"Too little memory: '{checkpoint.name}' needs {needed / GIB:.1f} GiB and {free / GIB:.1f} GiB is free. "
            "Choose a smaller model with --model."
        )


def _context_length(settings: EngineSettings, longest: int) -> int:
    if settings.context_length and settings.context_length > longest:
        raise StartupError(f"--context-length {settings.context_length} is above this model's limit of {longest}.")
    return settings.context_length or longest


def _budget(settings: EngineSettings, device: torch.device, specs: list[AttentionSpec], parameters: int) -> Budget:
    rows, busy_tokens, idle_tokens = (256, 128, 512) if device.type == "cpu" else (512, 1024, 4096)
    # Attention does two products per cached token, at about half the speed of the weights' products.
    doubling_depth = parameters // sum(4 * spec.heads * spec.head_dim for spec in specs)
    busy_tokens = settings.step_tokens or busy_tokens
    return Budget(rows, busy_tokens, max(busy_tokens, idle_tokens), doubling_depth)


def _page_count(settings: EngineSettings, kernels: Kernels, specs: list[AttentionSpec], useful: int) -> int:
    page_bytes: int = sum(kernels.allocate(spec, 1).nbytes for spec in specs)
    free = available_memory()
    if settings.kv_cache_gib is None:
        count = min(useful, int(free * _CACHE_SHARE) // page_bytes)
    elif settings.kv_cache_gib * GIB > free:
        raise StartupError(
            f"Too little memory for --kv-cache-gib {settings.kv_cache_gib:g}: {free / GIB:.1f} GiB is free."
        )
    else:
        count = int(settings.kv_cache_gib * GIB) // page_bytes
    if count < _LEAST_PAGES:
        raise StartupError(
            f"Too little memory for a KV cache: it needs at least {_LEAST_PAGES * page_bytes / GIB:.2g} GiB."
        )
    return count


def _warm_up(engine: Engine) -> None:
    """Compile the kernels before the first request waits for them."""
    contrast = Contrast(("",), (1.0,), (0,), (1,), "mca", alpha=0.1)
    engine.add(Job("warm-up", [Prompt([0, 1]), Prompt([1, 0])], [0], 2, contrast, Sampling(top_p=0.9), ignore_eos=True))
    while engine.busy:
        engine.step()
