"""The one way from a loaded model to an engine. It needs nothing but torch, transformers and the device's compiler."""

import gc
from typing import Any

import torch
from torch import Tensor

from counterpoint.engine.loop import Engine
from counterpoint.engine.scheduler import Scheduler
from counterpoint.engine.startup import self_check
from counterpoint.engine.startup.backends import Backend, choose_backend
from counterpoint.engine.startup.options import EngineOptions
from counterpoint.engine.startup.sizing import count_pages
from counterpoint.errors import StartupError, first_line
from counterpoint.kernels.weight_formats import UNQUANTIZED
from counterpoint.model.split import SplitModel
from counterpoint.protocol.job import Contrast, Job, Prompt, SamplingParams
from counterpoint.text.vocabulary import Vocabulary

_WARM_UP = Job(
    id="warm-up",
    prompts=[Prompt([0, 1]), Prompt([1, 0])],
    conversation=[0],
    max_tokens=2,
    contrast=Contrast(("",), (1.0,), (0,), (1,), "anchored", strength=1, alpha=0.1),
    sampling=SamplingParams(top_p=0.9),
)


@torch.inference_mode()
def build_engine(transformer: Any, vocabulary: Vocabulary, options: EngineOptions) -> Engine:
    """It takes the model over, and changes its layers."""
    if transformer.device.type == "cuda":
        torch.cuda.set_device(transformer.device)
    try:
        stock = self_check.stock_logits(transformer)
    except Exception as error:
        raise StartupError(f"The model failed its first step: {first_line(error)}") from error
    backend = choose_backend(SplitModel(transformer, vocabulary.unused_ids), options)
    while True:
        try:
            return _start(backend, vocabulary, stock)
        except StartupError:
            raise
        except Exception as error:
            backend = backend.fallback(first_line(error))


def _start(backend: Backend, vocabulary: Vocabulary, stock: Tensor) -> Engine:
    # Narrow weights or activations round about as coarsely as bfloat16 does.
    is_narrow = backend.options.weight_format is not UNQUANTIZED or hasattr(backend.model.transformer, "hf_quantizer")
    precision = torch.bfloat16 if is_narrow else backend.model.transformer.dtype
    baseline = backend.baseline(self_check.PAGES)
    expected = self_check.probe(baseline, backend.budget, backend.pool_type) if baseline else None
    backend.prepare()
    gc.collect()
    page_count = count_pages(backend)
    runner = backend.runner(max(page_count, self_check.PAGES))
    if expected is not None:
        found = self_check.probe(runner, backend.budget, backend.pool_type)
        self_check.require_agreement(found, expected, precision)
    scheduler = Scheduler(backend.pool_type(self_check.PAGES), backend.budget)
    self_check.require_stock_logits(runner, scheduler, stock, precision)
    engine = Engine(runner, Scheduler(backend.pool_type(page_count), backend.budget), vocabulary, backend.overlap)
    engine.description = backend.description
    list(engine.run([_WARM_UP]))  # compiles what is left, before a request has to wait for it
    return engine
