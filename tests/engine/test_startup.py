"""Building an engine: its self-check, its fallback and its size."""

import pytest
import torch

from counterpoint.engine.startup.backends import choose_backend
from counterpoint.engine.startup.options import EngineOptions
from counterpoint.engine.startup.sizing import run_largest_step
from counterpoint.errors import StartupError
from counterpoint.kernels.fused_layer import FusedDecoderLayer
from counterpoint.model.split import SplitModel
from counterpoint.runner.paged import PagedRunner
from support.kernel_checks import tiny_engine
from support.models import random_model

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize(("fault", "words"), [(lambda x: x[:, :100] * 0, "differ from"), (lambda x: 1 / 0, "division")])
def test_a_failed_check_is_announced_and_the_reference_serves(monkeypatch, caplog, fault, words):
    pytest.importorskip("triton", reason="Triton runs on Linux only")
    monkeypatch.setattr("counterpoint.kernels.gpu.pointwise.silu_gate", fault)
    engine = tiny_engine("llama", DEVICE, torch.float32)
    assert "reference kernels (Triton failed" in engine.description
    assert words in engine.description
    assert words in caplog.text
    assert not any(isinstance(module, FusedDecoderLayer) for module in engine.runner.model.transformer.modules())


def test_the_step_that_sizes_the_cache_takes_the_whole_budget(monkeypatch):
    model = SplitModel(random_model("llama", vocab_size=300).to(DEVICE))
    backend, steps, run = choose_backend(model, EngineOptions(256, "reference", max_contexts=16)), [], PagedRunner.run
    monkeypatch.setattr(PagedRunner, "run", lambda runner, step, last: steps.append(step) or run(runner, step, last))
    run_largest_step(backend)
    assert steps[0].row_count == backend.budget.contexts
    assert steps[0].prefill_len > 0.9 * backend.budget.idle_tokens


def test_cpu_kernels_that_differ_from_the_stock_model_serve_nothing(monkeypatch):
    monkeypatch.setattr("counterpoint.kernels.cpu.linear.PackedProduct.add_to", lambda *_: None)
    with pytest.raises(StartupError, match="differ from transformers'"):
        tiny_engine("llama", torch.device("cpu"), torch.bfloat16, "auto")


def test_a_packed_runner_that_differs_from_the_stock_model_gives_way_to_the_unpacked_one(monkeypatch):
    monkeypatch.setattr("counterpoint.kernels.reference._attend_tile", lambda queries, *_: queries.flatten(1))
    assert (
        "unpacked runner (the packed one failed" in tiny_engine("llama", DEVICE, torch.float32, "reference").description
    )
