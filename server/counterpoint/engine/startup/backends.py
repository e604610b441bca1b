"""The ways to run a model, and which of them a model gets."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from typing import Any

import torch

from counterpoint.engine.budget import Budget
from counterpoint.engine.kv_cache import PagePool, PrivatePagePool
from counterpoint.engine.startup.options import EngineOptions
from counterpoint.errors import StartupError
from counterpoint.kernels.interface import AttentionSpec, Kernels
from counterpoint.kernels.reference import ReferenceKernels
from counterpoint.model.attention import NotPackableError, replace_attention
from counterpoint.model.split import SplitModel
from counterpoint.protocol.paging import PAGE_SIZE, pages_for
from counterpoint.runner.graphs import CudaCapture, GraphRunner
from counterpoint.runner.interface import Runner
from counterpoint.runner.paged import PagedRunner
from counterpoint.runner.unpacked import UnpackedRunner

logger = logging.getLogger(__name__)


class Backend(ABC):
    """A kind of runner, with what it takes to size and check one."""

    description: str
    budget: Budget
    pool_type = PagePool
    overlap = False
    measures_memory = False

    def __init__(self, model: SplitModel, options: EngineOptions) -> None:
        self.model, self.options = model, options

    def baseline(self, page_count: int) -> Runner | None:
        """A plainer runner that this one has to agree with. It is asked for before `prepare`."""
        return None

    def prepare(self) -> None:  # noqa: B027 - not every backend changes the model
        """Put the kernels into the model."""

    @abstractmethod
    def page_bytes(self) -> Counter[torch.device]: ...

    @abstractmethod
    def runner(self, page_count: int) -> Runner: ...

    def scratch_runner(self, page_count: int) -> Runner:
        """A runner whose cache takes as little memory as it can, to measure what a step takes."""
        return self.runner(page_count)

    @abstractmethod
    def fallback(self, cause: str) -> "Backend":
        """What serves instead, once this one has failed."""


class PackedBackend(Backend):
    """With the reference kernels, which run on any device."""

    description = "packed runner, reference kernels"

    def __init__(self, model: SplitModel, options: EngineOptions, specs: list[AttentionSpec]) -> None:
        super().__init__(model, options)
        self.specs, self.dtype = specs, model.transformer.dtype
        self.kernels: Kernels = ReferenceKernels(self.dtype)
        self._on_gpu = specs[0].device.type == "cuda"
        self.overlap = self.measures_memory = self._on_gpu
        contexts, busy_tokens, idle_tokens = (512, 1024, 4096) if self._on_gpu else (256, 128, 512)
        busy_tokens = options.step_tokens or busy_tokens
        # Attention does two products per cached token, at about half the speed of the weights' products.
        attention_cost = sum(4 * spec.heads * spec.head_dim for spec in specs)
        doubling_depth = max(1, model.transformer.num_parameters() // attention_cost)
        self.budget = Budget(
            options.max_contexts or contexts, busy_tokens, max(busy_tokens, idle_tokens), doubling_depth
        )

    def page_bytes(self) -> Counter[torch.device]:
        sizes: Counter[torch.device] = Counter()
        for spec in self.specs:
            sizes[spec.device] += self.kernels.allocate(spec, 1).nbytes
        return sizes

    def runner(self, page_count: int) -> Runner:
        return self._paged_runner(page_count)

    def scratch_runner(self, page_count: int) -> Runner:
        # What the pages hold is beside the point, so layers of one shape share a cache.
        shapes = [(spec.device, spec.kv_heads, spec.head_dim) for spec in self.specs]
        examples = dict(zip(shapes, self.specs, strict=True))
        caches = {shape: self.kernels.allocate(spec, page_count) for shape, spec in examples.items()}
        return PagedRunner(self.model, self.specs, self.kernels, [caches[shape] for shape in shapes])

    def fallback(self, cause: str) -> Backend:
        logger.warning("The packed runner failed its check, so the slower unpacked one serves: %s", cause)
        self.model.transformer.set_attn_implementation("eager")
        return UnpackedBackend(self.model, self.options, f"the packed one failed its check: {cause}")

    def _paged_runner(self, page_count: int) -> PagedRunner:
        caches = [self.kernels.allocate(spec, page_count) for spec in self.specs]
        return PagedRunner(self.model, self.specs, self.kernels, caches)


class CpuBackend(PackedBackend):
    description = "packed runner, cpu kernels"

    def prepare(self) -> None:
        from counterpoint.kernels.cpu.backend import CpuKernels

        self.kernels = CpuKernels(self.dtype, self.options.weight_format)
        self.kernels.prepare(self.model.transformer, self.specs)

    def fallback(self, cause: str) -> Backend:
        """There is none, as the weights have been repacked."""
        raise StartupError(f"The CPU kernels cannot serve this model: {cause}. Try --kernels reference.")


class TritonBackend(PackedBackend):
    def __init__(self, model: SplitModel, options: EngineOptions, specs: list[AttentionSpec]) -> None:
        super().__init__(model, options, specs)
        self._graphs = self._on_gpu and len({spec.device for spec in specs}) == 1
        self.description = "packed runner, triton kernels" + (" in CUDA graphs" if self._graphs else "")
        self._original_children = {module: dict(module.named_children()) for module in model.transformer.modules()}

    def baseline(self, page_count: int) -> Runner:
        return PackedBackend(self.model, self.options, self.specs).runner(page_count)

    def prepare(self) -> None:
        from counterpoint.kernels.gpu.backend import GpuKernels

        device = self.specs[0].device
        multiprocessors = torch.cuda.get_device_properties(device).multi_processor_count if self._on_gpu else 2
        self.kernels = GpuKernels(self.dtype, multiprocessors)
        self.kernels.prepare(self.model.transformer, self.specs)

    def runner(self, page_count: int) -> Runner:
        eager = self._paged_runner(page_count)
        if not self._graphs:
            return eager
        return GraphRunner(eager, self.budget.contexts, pages_for(self.options.context_length), CudaCapture())

    def fallback(self, cause: str) -> Backend:
        logger.warning("The Triton path failed its check, so the slower reference path serves: %s", cause)
        for module, children in self._original_children.items():
            for name, child in children.items():
                setattr(module, name, child)
        backend = PackedBackend(self.model, self.options, self.specs)
        backend.description += f" (Triton failed its check: {cause})"
        return backend


class UnpackedBackend(Backend):
    pool_type = PrivatePagePool

    def __init__(self, model: SplitModel, options: EngineOptions, reason: str) -> None:
        super().__init__(model, options)
        self.description = f"the slower unpacked runner ({reason})"
        contexts = options.max_contexts or 16  # more would only slow every stream, since no work is shared
        self.budget = Budget(contexts, 512, 512, options.context_length, chunks_prompts=False)

    def baseline(self, page_count: int) -> Runner:
        """A model that keeps its state anywhere but in the cache would mix up its contexts."""
        return UnpackedRunner(self.model, use_cache=False)

    def page_bytes(self) -> Counter[torch.device]:
        """As if every layer kept full keys and values, which leaves room for recurrent states."""
        transformer: Any = self.model.transformer
        config = transformer.config.get_text_config()
        token_bytes = 2 * config.num_hidden_layers * config.hidden_size * transformer.dtype.itemsize
        return Counter({transformer.device: token_bytes * PAGE_SIZE})

    def runner(self, page_count: int) -> Runner:
        return UnpackedRunner(self.model)

    def fallback(self, cause: str) -> Backend:
        kind = self.model.transformer.config.model_type
        raise StartupError(f"Models of type '{kind}' are not supported: decoding from its cache fails ({cause}).")


def choose_backend(model: SplitModel, options: EngineOptions) -> Backend:
    backend = _fastest(model, options)
    if options.weight_format.needs_cpu_kernels and not isinstance(backend, CpuBackend):
        flag = f"--quantize {options.weight_format.name}"
        raise StartupError(f"{flag} needs the CPU kernels, but this model gets {backend.description}.")
    return backend


def _fastest(model: SplitModel, options: EngineOptions) -> Backend:
    try:
        specs = replace_attention(model.transformer)
    except NotPackableError as error:
        return UnpackedBackend(model, options, str(error))
    match options.kernels, specs[0].device.type:
        case ("auto", "cpu"):
            return CpuBackend(model, options, specs)
        case ("auto", "cuda") | ("triton", _):
            return TritonBackend(model, options, specs)
    return PackedBackend(model, options, specs)
