"""Checks of the fast kernels against the reference. They need no pytest, so the GPU benchmark runs them too."""

import itertools

import torch

from counterpoint.engine.startup import self_check
from counterpoint.engine.startup.build import build_engine
from counterpoint.engine.startup.options import EngineOptions
from counterpoint.kernels.interface import AttentionSpec, PagedBatch
from counterpoint.kernels.reference import ReferenceKernels
from counterpoint.protocol.paging import PAGE_SIZE, pages_for
from counterpoint.protocol.step import Span, Step
from counterpoint.runner.packing import pack, unpack
from counterpoint.text.vocabulary import NoText
from support.models import random_model

# heads, kv_heads, head_dim, window, softcap
ATTENTION_SHAPES = {
    "grouped": (8, 2, 128, 0, 0.0),
    "head size 80": (2, 2, 80, 0, 0.0),
    "window": (3, 1, 64, 37, 0.0),
    "soft cap": (2, 1, 256, 0, 2.0),
    "large group": (17, 1, 16, 100, 5.0),
}
TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 4e-2}


def check_attention(kernels, shape, device, lengths=(150, 33, 2), cached_share=0):
    """Two chunks of prefill and a padded decode step, on scattered pages that start out holding junk.

    Kernels with the reference's cache layout can leave the first `cached_share` of each context to the reference.
    """
    heads, kv_heads, head_dim, window, softcap = shape
    spec = AttentionSpec(0, heads, kv_heads, head_dim, head_dim**-0.5, window, softcap, device)
    generator, page_count = torch.Generator().manual_seed(0), sum(map(pages_for, lengths))
    free = iter(torch.randperm(page_count, generator=generator).tolist())
    tables = [list(itertools.islice(free, pages_for(length))) for length in lengths]
    both = (kernels, ReferenceKernels(kernels.dtype))
    caches = [each.allocate(spec, page_count) for each in both]
    width = (heads + 2 * kv_heads) * head_dim

    def run(which, step, qkv, cache=None):
        buffer, shape = pack(step, both[which].tile_tokens(spec), len(qkv))
        batch = PagedBatch(
            unpack(torch.from_numpy(buffer).to(device), shape).layout, [caches[which] if cache is None else cache]
        )
        return both[which].attend(qkv.to(device, kernels.dtype, copy=True), spec, batch).float()

    def span(pages, start, end):
        return Span("", 0, start, [0] * (end - start), pages)

    if isinstance(caches[0], torch.Tensor):
        caches[0].fill_(torch.nan)
    else:  # padded, and the padding has to stay zero
        for pages in tables:
            room = PAGE_SIZE * len(pages)
            run(0, Step([span(pages, 0, room)]), torch.full((room, width), torch.nan))
    middle = (cached_share + 1) / 2
    for low, high, padding in [(0, cached_share, 0), (cached_share, middle, 0), (middle, 0.999, 0), (0.999, 1, 2)]:
        bounds = [(min(int(low * each), each - 1), int(high * each)) for each in lengths]
        step = Step([span(pages, *each) for pages, each in zip(tables, bounds, strict=True) if each[0] < each[1]])
        tokens = step.prefill_len
        qkv = torch.randn(tokens + padding, width, generator=generator)
        if high > cached_share:
            found, expected = run(0, step, qkv)[:tokens], run(1, step, qkv)[:tokens]
            torch.testing.assert_close(found, expected, atol=TOLERANCES[kernels.dtype], rtol=0)
        elif tokens:
            for cache in caches:
                run(1, step, qkv, cache)


def tiny_engine(family, device, dtype, kernels="triton"):
    model = random_model(family, vocab_size=300).to(device, dtype)
    return build_engine(model, NoText(), EngineOptions(256, kernels, kv_cache_gib=0.01))


def check_family(family, device, dtype):
    """The whole Triton path, with its graphs on a GPU, to a much finer tolerance than start-up asks for."""
    fast, plain = (tiny_engine(family, device, dtype, kernels) for kernels in ("triton", "reference"))
    assert "triton kernels" in fast.description, fast.description
    found, expected = (self_check.probe(each.runner, each.scheduler.budget) for each in (fast, plain))
    torch.testing.assert_close(found, expected, atol=20 * TOLERANCES[dtype], rtol=0)
