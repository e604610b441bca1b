"""The CPU kernels against plain torch."""

import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from counterpoint.kernels.cpu.backend import CpuKernels
from counterpoint.kernels.cpu.linear import PackedProduct
from counterpoint.kernels.weight_formats import WEIGHT_FORMATS
from support.kernel_checks import ATTENTION_SHAPES, TOLERANCES, check_attention

CPU = torch.device("cpu")
every_dtype = pytest.mark.parametrize("dtype", TOLERANCES, ids=str)


@pytest.fixture(autouse=True, scope="module")
def two_threads():
    """However few cores the worker has, the kernels divide their work."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    numba.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@every_dtype
@pytest.mark.parametrize("shape", ATTENTION_SHAPES)
def test_cpu_attention(shape, dtype):
    check_attention(CpuKernels(dtype), ATTENTION_SHAPES[shape], CPU)


@pytest.mark.parametrize(("dtype", "int8"), [*((each, False) for each in TOLERANCES), (torch.bfloat16, True)], ids=str)
@settings(max_examples=40)
@given(rows=st.integers(0, 30), inputs=st.integers(1, 130), outputs=st.integers(1, 70), gated=st.booleans())
def test_cpu_products_of_any_shape(dtype, int8, rows, inputs, outputs, gated):
    torch.manual_seed(0)
    weight = (torch.randn(outputs * (1 + gated), inputs) / inputs**0.5).to(dtype)
    hidden, bias, norm = torch.randn(rows, inputs), torch.randn(len(weight)), torch.rand(inputs)
    expected = torch.rms_norm(hidden, [inputs], norm, 1e-5) @ weight.float().T + bias
    if gated:
        expected = torch.nn.functional.silu(expected[:, :outputs]) * expected[:, outputs:]
    product = PackedProduct(weight, bias, norm.numpy(), 1e-5, gated, WEIGHT_FORMATS["int8" if int8 else "none"])
    found, residual = product.multiply(hidden.numpy()), np.ones((rows, outputs), np.float32)
    product.add_to(residual, hidden.numpy())
    np.testing.assert_allclose(found, expected, atol=TOLERANCES[dtype] * (1 + int8))
    np.testing.assert_allclose(residual, found + 1, atol=1e-5)
    assert np.array_equal(found[-1:], product.multiply(hidden.numpy()[-1:])), "a row depends on its batch"


@pytest.mark.skipif(not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs x86")
def test_cpu_kernels_held_to_avx2():
    env = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c"}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "cpu and bfloat16"]
    subprocess.run(command, env=env, cwd=Path(__file__).parents[2], check=True)
