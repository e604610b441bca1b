"""The benchmarks that need no peer still run."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_a_short_soak(long_model):
    command = [sys.executable, "-m", "bench.soak", "--model", long_model, "--requests", "200", "--short"]
    assert json.loads(subprocess.check_output(command, cwd=ROOT))["answered"] > 60


def test_the_gpu_benchmark_runs_on_torch_and_transformers_alone():
    pytest.importorskip("triton", reason="Triton runs on Linux only")
    absent = ["fastapi", "starlette", "uvicorn", "pydantic", "llguidance", "numba", "pytest", "openai"]
    block = f"import sys; sys.modules.update(dict.fromkeys({absent}))"
    code = f"{block}; import bench.gpu; bench.gpu.main()"
    flags = ["--shape=tiny", "--dtype=float32", "--context=20", "--tokens=3", "--requests=1", "--repeats=1"]
    env = os.environ | {"HF_HUB_OFFLINE": "1"}
    output = subprocess.check_output([sys.executable, "-c", code, *flags, "--no-checks"], env=env, cwd=ROOT, text=True)
    assert "triton kernels" in output
    assert "over the transformers loop" in output
