"""The GPU kernels. With no GPU, they run in Triton's interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from counterpoint.kernels.gpu import pointwise
from counterpoint.kernels.gpu.backend import GpuKernels
from support.kernel_checks import ATTENTION_SHAPES, check_attention, check_family

ROOT = Path(__file__).parents[2]
HAS_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if HAS_GPU else "cpu")
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU: the interpreter's bfloat16 tl.dot is wrong")


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float16, pytest.param(torch.bfloat16, marks=needs_gpu)], ids=str
)
@pytest.mark.parametrize("multiprocessors", [1, 12], ids=["whole", "split"])
@pytest.mark.parametrize("shape", ATTENTION_SHAPES)
def test_attention(shape, multiprocessors, dtype):
    # The interpreter is slow, so the longest chunks are checked in one precision, and unsplit.
    cached_share = 0 if HAS_GPU or (multiprocessors, dtype) == (1, torch.float32) else 0.9
    check_attention(GpuKernels(dtype, multiprocessors), ATTENTION_SHAPES[shape], DEVICE, cached_share=cached_share)


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma2"])
def test_the_triton_path_equals_the_reference(family):
    check_family(family, DEVICE, torch.float32)


def test_log_sum_exp_over_several_blocks():
    logits = 10 * torch.randn(3, 20_000, device=DEVICE)
    torch.testing.assert_close(pointwise.log_sum_exp(logits), logits.logsumexp(-1))


@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile_ahead_of_time(capability):
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "support.compile_triton", str(capability)]
    names = subprocess.check_output(command, env=env, cwd=ROOT, text=True).split()
    assert set(names) == {"_attend", "_merge", "_rotate_and_cache", "_rms_norm", "_silu_gate", "_log_sum_exp"}
