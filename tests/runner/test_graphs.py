"""What a GPU's steps do differently, on the CPU: graphs are plain calls."""

from dataclasses import replace

import pytest
import torch

from counterpoint import LLM, Request
from counterpoint.kernels.reference import log_normalizers
from counterpoint.protocol.job import Contrast
from counterpoint.protocol.step import ChoiceRows
from counterpoint.runner.graphs import GraphRunner
from counterpoint.steering import sampler
from counterpoint.steering.contrast_map import ContrastMap
from counterpoint.steering.predictions import OutputLayer
from support.exactness import (
    COMPILED_CASES,
    REQUESTS,
    empty_cache,
    give_random_maps,
    pages_for_the_largest,
    run_and_check,
)
from support.models import VOCAB_SIZE
from support.oracle import Oracle


@pytest.fixture(scope="module")
def pair(tiny_model, tmp_path_factory):
    name, cache = tiny_model("mistral"), tmp_path_factory.mktemp("cache")
    llm = LLM(name, dtype="float32", device="cpu", kernels="reference", kv_cache_gib=0.1, cache_dir=cache)
    oracle = Oracle(name)
    oracle.map_files = give_random_maps(llm, oracle.model.config.hidden_size)
    return llm, oracle


def test_static_buffers_padding_overlap_and_dense_sampling_match_the_oracle(pair, monkeypatch):
    engine, replayed = pair[0].engine, []

    def capture(work):
        return lambda: (replayed.append(work), work())

    with torch.inference_mode():
        monkeypatch.setattr(engine, "runner", GraphRunner(engine.runner, 24, 64, capture))
    monkeypatch.setattr(engine, "overlap", True)
    monkeypatch.setattr(sampler, "is_on_host", lambda tensor: False)
    requests = [
        request | {"max_tokens": 4 + 3 * index} for index, request in enumerate(COMPILED_CASES[2:6] + REQUESTS[8:])
    ]
    for pages in (200, pages_for_the_largest(pair[0], requests)):
        totals = empty_cache(pair[0], pages=pages, contexts=24)
        run_and_check(*pair, requests)
    assert len(set(replayed)) >= 3
    assert totals.preemptions


def test_sampling_on_a_device_reads_nothing_back_but_its_one_result(pair, monkeypatch):
    """Tensors on the meta device have no values, so any other read raises."""
    downloads = []
    monkeypatch.setattr(sampler, "Download", downloads.append)
    jobs = [pair[0].frontend.prepare(Request(**request, top_k=9)) for request in REQUESTS]
    with torch.device("meta"):
        hidden_states, logits = torch.empty(6, 8), torch.empty(6, VOCAB_SIZE, dtype=torch.bfloat16)
        maps = [ContrastMap(torch.empty(8, 4), torch.empty(4), torch.empty(VOCAB_SIZE, 4))] * 2
    contrast = Contrast(("a", "b"), (0.5, 0.5), rule="compiled", strength=3, alpha=0.1, maps=(None, None))
    jobs.append(replace(jobs[0], contrast=contrast))
    inputs = [sampler.SamplerInput(job, ChoiceRows(job.id, 0, tuple(range(6))), 0.5, 0, {}, maps=maps) for job in jobs]
    sampler.sample(inputs, hidden_states, OutputLayer(lambda _: logits, None, log_normalizers), eos_ids=[2])
    assert len(downloads) == 1
