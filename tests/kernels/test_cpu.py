"""The CPU kernels against plain torch."""

import itertools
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
from counterpoint.kernels.interface import AttentionSpec, PagedBatch
from counterpoint.kernels.weight_formats import WEIGHT_FORMATS
from counterpoint.protocol.paging import PAGE_SIZE, pages_for
from counterpoint.protocol.step import Span, Step
from counterpoint.runner.packing import pack, unpack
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


@every_dtype
@settings(max_examples=30)
@given(
    shape=st.sampled_from([(4, 4, 64, 0, 0.0), (6, 2, 80, 0, 2.0), (5, 1, 32, 0, 0.0), (2, 2, 64, 37, 0.0)]),
    contexts=st.lists(st.tuples(st.sampled_from([0, 4, 5, 9]), st.integers(1, 50)), min_size=2, max_size=14),
)
def test_cpu_attention_gives_contexts_that_share_pages_the_bits_that_they_get_alone(dtype, shape, contexts):
    heads, kv_heads, head_dim, window, softcap = shape
    kernels, spec = CpuKernels(dtype), AttentionSpec(0, heads, kv_heads, head_dim, 0.125, window, softcap, CPU)
    cache, own_pages = kernels.allocate(spec, 70), itertools.count(9)
    torch.manual_seed(0)

    def attend(spans, qkv=None):
        buffer, sizes = pack(Step(spans), kernels.tile_tokens(spec))
        qkv = torch.randn(sizes.tokens, (heads + 2 * kv_heads) * head_dim) if qkv is None else qkv
        return kernels.attend(qkv, spec, PagedBatch(unpack(torch.from_numpy(buffer), sizes).layout, [cache])), qkv

    attend([Span("", 0, 0, [0] * 9 * PAGE_SIZE, range(9))])
    newest = []
    for shared, own_len in contexts:
        pages = [*range(shared), *itertools.islice(own_pages, pages_for(own_len))]
        attend([Span("", 0, shared * PAGE_SIZE, [0] * own_len, pages)])
        newest.append(Span("", 0, shared * PAGE_SIZE + own_len - 1, [0], pages))
    together, qkv = attend(newest)
    alone = [attend([span], row[None])[0] for span, row in zip(newest, qkv, strict=True)]
    assert torch.equal(together, torch.cat(alone))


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
    if not gated:
        some = np.random.default_rng(0).integers(outputs, size=3)
        assert np.array_equal(product.multiply_for(hidden.numpy(), some), found[:, some])


@pytest.mark.skipif(not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs x86")
def test_cpu_kernels_held_to_avx2():
    env = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c"}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "cpu and bfloat16"]
    subprocess.run(command, env=env, cwd=Path(__file__).parents[2], check=True)
