"""Checks of the fast kernels against the reference. They need no pytest, so the GPU benchmark runs them too."""

import itertools
from array import array

import torch

from counterpoint.engine.groups import Chunk, Context, Step
from counterpoint.engine.startup import self_check
from counterpoint.engine.startup.build import Assembly
from counterpoint.kernels.interface import AttentionSpec, PagedBatch
from counterpoint.kernels.reference import ReferenceKernels
from counterpoint.model.attention import IMPLEMENTATION
from counterpoint.protocol.paging import pages_for
from counterpoint.runner.packing import pack, unpack
from counterpoint.runner.paged import PagedRunner
from tests.models import random_model

# heads, kv_heads, head_dim, window, softcap
ATTENTION_SHAPES = {
    "grouped": (8, 2, 128, 0, 0.0),
    "head size 80": (2, 2, 80, 0, 0.0),
    "window": (3, 1, 64, 37, 0.0),
    "soft cap": (2, 1, 256, 0, 2.0),
    "large group": (17, 1, 16, 100, 5.0),
}
TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 4e-2}


class NoText:
    """Stands in for a vocabulary where there is no tokenizer."""

    eos_ids, silent = (), frozenset()

    def spell(self, token_id):
        return b""


def check_attention(kernels, shape, device, lengths=(150, 33, 2)):
    """Two chunks of prefill and a padded decode step, on scattered pages that start out holding junk."""
    heads, kv_heads, head_dim, window, softcap = shape
    spec = AttentionSpec(0, heads, kv_heads, head_dim, head_dim**-0.5, window, softcap, device)
    generator, page_count = torch.Generator().manual_seed(0), sum(map(pages_for, lengths))
    free = iter(torch.randperm(page_count, generator=generator).tolist())
    contexts = [Context([0] * each, 0, [], array("i", itertools.islice(free, pages_for(each)))) for each in lengths]
    both = (kernels, ReferenceKernels(kernels.dtype))
    caches = [each.allocate(spec, page_count) for each in both]
    width = (heads + 2 * kv_heads) * head_dim

    def run(which, step, qkv):
        buffer, shape = pack(step, both[which].tile_tokens(spec), len(qkv))
        batch = PagedBatch(unpack(torch.from_numpy(buffer).to(device), shape).layout, [caches[which]])
        return both[which].attend(qkv.to(device, kernels.dtype, copy=True), spec, batch).float()

    for context in contexts:
        junk = Context([0] * (16 * len(context.pages)), 0, [], context.pages)
        run(0, Step([Chunk(junk, 0, len(junk.tokens))]), torch.full((len(junk.tokens), width), torch.nan))
    for low, high, padding in [(0, 0.5, 0), (0.5, 0.999, 0), (0.999, 1, 2)]:
        bounds = [(min(int(low * each), each - 1), int(high * each)) for each in lengths]
        step = Step(
            [Chunk(context, *each) for context, each in zip(contexts, bounds, strict=True) if each[0] < each[1]]
        )
        tokens = sum(end - start for _, start, end in step.chunks)
        qkv = torch.randn(tokens + padding, width, generator=generator)
        found, expected = run(0, step, qkv)[:tokens], run(1, step, qkv)[:tokens]
        torch.testing.assert_close(found, expected, atol=TOLERANCES[kernels.dtype], rtol=0)


def tiny_assembly(family, device, dtype):
    model = random_model(family, vocab_size=300).to(device, dtype)
    model.set_attn_implementation(IMPLEMENTATION)
    return Assembly(model, NoText(), context_length=256, kv_cache_gib=0.01)


def check_family(family, device, dtype):
    """The whole Triton path, with its graphs on a GPU, to a much finer tolerance than start-up asks for."""
    assembly = tiny_assembly(family, device, dtype)
    with torch.inference_mode():
        expected = self_check.probe(
            PagedRunner(assembly.model, assembly.specs, ReferenceKernels(dtype), self_check.PAGES)
        )
        engine = assembly.checked_triton()
        assert assembly.path.startswith("triton"), assembly.path
        torch.testing.assert_close(self_check.probe(engine.runner), expected, atol=20 * TOLERANCES[dtype], rtol=0)
