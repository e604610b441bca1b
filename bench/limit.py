"""The time that a workload's matrix products take with nothing else: no engine can do better with these kernels."""

import statistics
import time

import numpy as np
import torch
from transformers import AutoConfig

from counterpoint.kernels.cpu.linear import PackedProduct

_PREFILL_ROWS = 480


class Products:
    def __init__(self, model, threads, dtype):
        from counterpoint.kernels.cpu.backend import CpuKernels

        torch.set_num_threads(threads)
        self.dtype = getattr(torch, dtype)
        CpuKernels(self.dtype)  # sets Numba's threads
        config = AutoConfig.from_pretrained(model)
        hidden, inner = config.hidden_size, config.intermediate_size
        attention = config.num_attention_heads * config.head_dim
        qkv = attention + 2 * config.num_key_value_heads * config.head_dim
        layer = [(qkv, hidden), (hidden, attention), (2 * inner, hidden), (hidden, inner)]
        self.shapes = [*layer * config.num_hidden_layers, (config.vocab_size, hidden)]
        weights = {shape: torch.randn(shape).to(self.dtype) for shape in set(self.shapes)}
        self.ours = [PackedProduct(weights[shape], None) for shape in self.shapes]
        has_onednn = self.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()
        reorder = torch.ops.mkldnn._reorder_linear_weight
        self.onednn = [reorder(weights[shape], 32) for shape in self.shapes] if has_onednn else []

    def seconds(self, kernel, rows, count=None):
        """For one pass of `rows` rows through the first `count` matrices."""
        inputs = {width: np.random.rand(rows, width).astype(np.float32) for _, width in set(self.shapes)}
        tensors = {width: torch.from_numpy(array).to(self.dtype) for width, array in inputs.items()}
        times = []
        for _ in range(4 if count else 12):
            began = time.perf_counter()
            for index, (_, width) in enumerate(self.shapes[:count]):
                if kernel == "ours":
                    self.ours[index].multiply(inputs[width])
                else:
                    torch.ops.mkldnn._linear_pointwise(tensors[width], self.onednn[index], None, "none", [], "")
            times.append(time.perf_counter() - began)
        return statistics.median(times[1:])

    def limits(self, clients, rows, prompt_tokens, tokens):
        """Per kernel: tokens/s and seconds a step. Prompt tokens skip the output layer."""
        result = {}
        for kernel in ("ours", "oneDNN") if self.onednn else ("ours",):
            step, prefill = self.seconds(kernel, rows), self.seconds(kernel, _PREFILL_ROWS, -1) / _PREFILL_ROWS
            result[kernel] = clients * tokens / (tokens * step + rows * prompt_tokens * prefill), step
        return result
