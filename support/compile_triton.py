"""Compiles every launch of the Triton path for a GPU that isn't there. Run it without TRITON_INTERPRET."""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from counterpoint.kernels.fused_layer import Rotary
from counterpoint.kernels.gpu import attention, pointwise, rotary
from counterpoint.kernels.interface import AttentionSpec, Layout
from support.kernel_checks import ATTENTION_SHAPES

SHARED_MEMORY = 99 * 1024  # the least of any card since sm_80


class AbsentGpu:
    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, _device):
        return 0


def compile_only(kernel, _grid):
    def launch(*arguments, **options):
        compiled = kernel.run(*arguments, grid=None, warmup=True, **options)
        assert compiled.asm["cubin"]
        assert compiled.metadata.shared <= SHARED_MEMORY, (compiled.name, compiled.metadata.shared)
        print(compiled.name)

    return launch


triton.runtime.driver.set_active(AbsentGpu())
triton.JITFunction.__getitem__ = compile_only

CASES = [(name, torch.bfloat16) for name in ATTENTION_SHAPES] + [("grouped", torch.float16), ("grouped", torch.float32)]
for name, dtype in CASES:
    heads, kv_heads, head_dim, window, softcap = ATTENTION_SHAPES[name]
    spec = AttentionSpec(0, heads, kv_heads, head_dim, 0.1, window, softcap, torch.device("cpu"))
    qkv, indexes = torch.empty(8, 4096, dtype=dtype), torch.empty(9, dtype=torch.int32)
    for tiles, programs in [(9, 256), (2, 1)]:  # split decode, whole prefill
        attention.attend(qkv, spec, qkv, Layout(indexes, indexes, indexes, indexes[:tiles], indexes), programs)
    for rotation in [None, Rotary(qkv, qkv, None, None, 1e-5), Rotary(qkv, qkv, qkv, qkv, 1e-5)]:
        rotary.rotate_and_cache(qkv, rotation, spec, qkv, indexes)
    pointwise.rms_norm(qkv, qkv, 1e-5)
    pointwise.silu_gate(qkv)
    pointwise.log_sum_exp(torch.empty(2, 128256, dtype=dtype))
