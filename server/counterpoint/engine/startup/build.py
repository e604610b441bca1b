"""From a loaded model to a warmed-up engine. It needs nothing but torch, transformers and the device's compiler."""

import gc
import logging
from dataclasses import dataclass
from typing import Any

import torch

from counterpoint.engine.generation import Spelling
from counterpoint.engine.kv_cache import PagePool
from counterpoint.engine.loop import Engine
from counterpoint.engine.scheduler import Scheduler
from counterpoint.engine.startup import self_check
from counterpoint.engine.startup.sizing import bytes_per_page, cache_room, count_pages, step_budget, useful_pages
from counterpoint.errors import StartupError, first_line
from counterpoint.kernels.interface import Kernels
from counterpoint.kernels.reference import ReferenceKernels
from counterpoint.model.attention import describe_attention
from counterpoint.protocol.job import Contrast, Failure, Job, Prompt, SamplingParams
from counterpoint.protocol.paging import pages_for
from counterpoint.runner.graphs import CudaCapture, GraphRunner
from counterpoint.runner.paged import PagedRunner, Runner

logger = logging.getLogger(__name__)


@dataclass
class Assembly:
    model: Any
    spelling: Spelling
    context_length: int
    kv_cache_gib: float | None = None
    step_tokens: int | None = None
    max_contexts: int | None = None

    def __post_init__(self) -> None:
        with torch.inference_mode():
            self.specs = describe_attention(self.model)
        self.dtype: torch.dtype = self.model.dtype
        self.device = self.specs[0].device
        self.budget = step_budget(self.specs, self.model.num_parameters(), self.step_tokens, self.max_contexts)
        self.path = ""  # the kernels that serve, in words
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)

    def fastest(self, int8: bool = False) -> Engine:
        if self.device.type == "cpu":
            from counterpoint.kernels.cpu.backend import CpuKernels

            return self.build(CpuKernels(self.dtype, int8))
        return self.checked_triton() if self.device.type == "cuda" else self.reference()

    def reference(self) -> Engine:
        return self.build(ReferenceKernels(self.dtype))

    def checked_triton(self) -> Engine:
        """The Triton path if it compiles and agrees with the reference path, and otherwise that."""
        with torch.inference_mode():
            expected = self_check.probe(
                PagedRunner(self.model, self.specs, ReferenceKernels(self.dtype), self_check.PAGES)
            )
        children = {module: dict(module.named_children()) for module in self.model.modules()}
        try:
            from counterpoint.kernels.gpu.backend import GpuKernels

            on_gpu = self.device.type == "cuda"  # or else in Triton's interpreter
            multiprocessors = torch.cuda.get_device_properties(self.device).multi_processor_count if on_gpu else 2
            graphs = on_gpu and len({spec.device for spec in self.specs}) == 1
            return self.build(GpuKernels(self.dtype, multiprocessors), graphs, expected)
        except StartupError:
            raise
        except Exception as error:
            cause = first_line(error)
        logger.warning("The Triton path failed its check, so the slower reference path serves: %s", cause)
        for module, originals in children.items():
            for name, child in originals.items():
                setattr(module, name, child)
        engine = self.reference()
        self.path += f" (Triton failed its check: {cause})"
        return engine

    @torch.inference_mode()
    def build(self, kernels: Kernels, graphs: bool = False, expected: torch.Tensor | None = None) -> Engine:
        kernels.prepare(self.model, self.specs)
        gc.collect()
        table_pages = pages_for(self.context_length)
        room = cache_room(self.specs, lambda: self.run_largest_step(kernels))
        useful = useful_pages(self.budget.rows, self.context_length)
        page_count = count_pages(bytes_per_page(self.specs, kernels), room, self.kv_cache_gib, useful)
        eager = PagedRunner(self.model, self.specs, kernels, max(page_count, self_check.PAGES))
        runner: Runner = GraphRunner(eager, self.budget.rows, table_pages, CudaCapture()) if graphs else eager
        if expected is not None:
            self_check.require_agreement(self_check.probe(runner), expected, self.dtype)
        engine = self._engine(runner, page_count)
        # Compile what is left before a request has to wait for it.
        contrast = Contrast(("",), (1.0,), (0,), (1,), "mca", alpha=0.1)
        _run(engine, Job("", [Prompt([0, 1]), Prompt([1, 0])], [0], 2, contrast, SamplingParams(top_p=0.9)))
        self.path = f"{kernels.name} kernels" + (" in CUDA graphs" if graphs else "")
        return engine

    def _engine(self, runner: Runner, page_count: int) -> Engine:
        return Engine(runner, Scheduler(PagePool(page_count), self.budget), self.spelling, self.device.type == "cuda")

    def run_largest_step(self, kernels: Kernels) -> None:
        """A full budget of prompt tokens and of rows, sampled in the costliest way."""
        rows = -(-self.budget.rows // 8) * 8
        length = min(self.budget.idle_tokens // rows + 1, self.context_length - 1)
        page_count = rows * pages_for(length + 1)
        runner = PagedRunner(self.model, self.specs, kernels, 0)
        # What the pages hold is beside the point, so all layers share one cache, which barely counts toward the peak.
        shared = {(spec.device, spec.kv_heads, spec.head_dim): spec for spec in self.specs}
        caches = {key: kernels.allocate(spec, page_count) for key, spec in shared.items()}
        runner.caches = [caches[spec.device, spec.kv_heads, spec.head_dim] for spec in self.specs]
        contrast = Contrast(("",) * 4, (0.25,) * 4, (0, 1, 2, 3), (4, 5, 6, 7), "mca", alpha=0.1)
        sampling = SamplingParams(top_p=0.9, logit_bias={0: 1.0})
        _run(
            self._engine(runner, page_count), Job("", [Prompt([0] * length)] * 8, [0], 1, contrast, sampling, rows // 8)
        )


def _run(engine: Engine, job: Job) -> None:
    engine.add(job)
    while engine.busy:
        for event in engine.step():
            if isinstance(event, Failure):
                raise StartupError(f"The model failed its first step. {event.message}")
