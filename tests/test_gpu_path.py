"""The GPU path. With no GPU, its kernels run in Triton's interpreter and its graphs as plain calls."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytest.importorskip("triton", reason="Triton runs on Linux only")

from counterpoint import LLM, Request, StartupError
from counterpoint.engine.generation import Generation
from counterpoint.kernels.fused_layer import FusedDecoderLayer
from counterpoint.kernels.gpu import pointwise
from counterpoint.kernels.gpu.backend import GpuKernels
from counterpoint.kernels.reference import ReferenceKernels
from counterpoint.model import devices
from counterpoint.protocol.job import Failure
from counterpoint.runner.graphs import GraphRunner
from counterpoint.steering import sampler
from counterpoint.steering.predictions import Predictions
from counterpoint.system.resources import GIB
from tests.kernel_checks import ATTENTION_SHAPES, NoText, check_attention, check_family, tiny_assembly
from tests.oracle import Oracle
from tests.test_exactness import PLAIN, REQUESTS, STEERED, empty_cache, run_and_check

ROOT = Path(__file__).parents[1]
HAS_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if HAS_GPU else "cpu")
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU: the interpreter's bfloat16 tl.dot is wrong")


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float16, pytest.param(torch.bfloat16, marks=needs_gpu)], ids=str
)
@pytest.mark.parametrize("multiprocessors", [1, 12], ids=["whole", "split"])
@pytest.mark.parametrize("shape", ATTENTION_SHAPES)
def test_attention(shape, multiprocessors, dtype):
    check_attention(GpuKernels(dtype, multiprocessors), ATTENTION_SHAPES[shape], DEVICE)


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma2"])
def test_the_triton_path_equals_the_reference(family):
    check_family(family, DEVICE, torch.float32)


def test_log_sum_exp_over_several_blocks():
    logits = 10 * torch.randn(3, 20_000, device=DEVICE)
    torch.testing.assert_close(pointwise.log_sum_exp(logits), logits.logsumexp(-1))


@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile_ahead_of_time(capability):
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.compile_triton", str(capability)]
    names = subprocess.check_output(command, env=env, cwd=ROOT, text=True).split()
    assert set(names) == {"_attend", "_merge", "_rotate_and_cache", "_rms_norm", "_silu_gate", "_log_sum_exp"}


@pytest.mark.parametrize(("fault", "words"), [(lambda x: x[:, :100] * 0, "differ from"), (lambda x: 1 / 0, "division")])
def test_a_failed_check_is_announced_and_the_reference_serves(monkeypatch, caplog, fault, words):
    monkeypatch.setattr(pointwise, "silu_gate", fault)
    assembly = tiny_assembly("llama", DEVICE, torch.float32)
    assembly.checked_triton()
    assert assembly.path.startswith("reference kernels (Triton failed")
    assert words in assembly.path
    assert words in caplog.text
    assert not any(isinstance(module, FusedDecoderLayer) for module in assembly.model.modules())


@pytest.fixture(scope="module")
def pair(tiny_model):
    name = tiny_model("mistral")
    return LLM(name, dtype="float32", device="cpu", kernels="reference", kv_cache_gib=0.1), Oracle(name)


def test_static_buffers_padding_overlap_and_dense_sampling_match_the_oracle(pair, monkeypatch):
    engine, replayed = pair[0].engine, []

    def capture(work):
        return lambda: (replayed.append(work), work())

    with torch.inference_mode():
        monkeypatch.setattr(engine, "runner", GraphRunner(engine.runner, 24, 64, capture))
    monkeypatch.setattr(engine, "overlap", True)
    monkeypatch.setattr(sampler, "is_on_host", lambda tensor: False)
    totals = empty_cache(pair[0], pages=70, rows=24)
    run_and_check(*pair, [request | {"max_tokens": 4 + 3 * index} for index, request in enumerate(REQUESTS[8:])])
    assert len(set(replayed)) >= 3
    assert totals.preemptions


def test_sampling_on_a_device_reads_nothing_back_but_its_one_result(pair, monkeypatch):
    """Tensors on the meta device have no values, so any other read raises."""
    downloads = []
    monkeypatch.setattr(sampler, "Download", downloads.append)
    jobs = [pair[0].frontend.prepare(Request(**request, top_k=9)) for request in REQUESTS]
    predictions = Predictions(torch.empty(6, 49152, dtype=torch.bfloat16, device="meta"), torch.empty(6, device="meta"))
    sampler.Samples([sampler.Draw(Generation(job, 0, NoText()), 0) for job in jobs], predictions)
    assert len(downloads) == 1


@pytest.mark.parametrize("overlap", [False, True])
def test_out_of_memory_shrinks_the_step_and_fails_only_what_can_never_fit(pair, monkeypatch, overlap):
    llm, oracle = pair
    engine, run = llm.engine, llm.engine.runner.run

    def run_in_little_memory(step, previous):
        if len(step.rows) > 4 or sum(end - start for _, start, end in step.chunks) > 60:
            raise torch.OutOfMemoryError
        return run(step, previous)

    monkeypatch.setattr(engine.runner, "run", run_in_little_memory)
    monkeypatch.setattr(engine, "overlap", overlap)
    empty_cache(llm, rows=256)
    budget, requests = engine.scheduler.budget, [STEERED[0], STEERED[12], STEERED[6], PLAIN]  # 2, 6, 4 and 1 contexts
    jobs, events = [llm.frontend.prepare(Request(**request)) for request in requests], []
    for job in jobs:
        engine.add(job)
    while engine.busy:
        events += engine.step()
    assert [event.job_id for event in events if isinstance(event, Failure)] == [jobs[1].id]
    for index in (0, 2, 3):
        tokens = [token for event in events if event.job_id == jobs[index].id for token in event.tokens]
        assert len(tokens) == 6
        oracle.check(requests[index], tokens)
    assert engine.scheduler.budget == budget


def test_a_model_is_spread_only_when_one_gpu_is_too_small(monkeypatch):
    monkeypatch.setattr(devices, "free_memory", lambda device: 24 * GIB)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    cuda = torch.device("cuda")
    assert devices.place_weights(16 * GIB, cuda) == {"device_map": cuda}
    assert devices.place_weights(30 * GIB, cuda) == {"device_map": "balanced", "max_memory": {0: 22 * GIB, 1: 22 * GIB}}
    for size, device in [(50, cuda), (30, torch.device("cuda:1"))]:
        with pytest.raises(StartupError, match="Too little memory"):
            devices.place_weights(size * GIB, device)


def test_the_step_that_sizes_the_cache_runs():
    assembly = tiny_assembly("llama", DEVICE, torch.float32)

    rows = []
    assembly.model.lm_head.register_forward_hook(lambda module, inputs, logits: rows.append(logits.shape[1]))
    assembly.run_largest_step(ReferenceKernels(torch.float32))
    assert rows == [assembly.budget.rows]


def test_the_benchmark_runs_on_torch_and_transformers_alone():
    absent = ["fastapi", "starlette", "uvicorn", "pydantic", "llguidance", "numba", "pytest", "openai"]
    block = f"import sys; sys.modules.update(dict.fromkeys({absent}))"
    code = f"{block}; import bench.gpu; bench.gpu.main()"
    flags = ["--shape=tiny", "--dtype=float32", "--context=20", "--tokens=3", "--requests=1", "--repeats=1"]
    env = os.environ | {"HF_HUB_OFFLINE": "1"}
    output = subprocess.check_output([sys.executable, "-c", code, *flags, "--no-checks"], env=env, cwd=ROOT, text=True)
    assert "triton kernels" in output
    assert "over the transformers loop" in output
