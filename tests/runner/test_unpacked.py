"""Models that cannot be packed."""

import pytest

from counterpoint import LLM, RequestError, StartupError
from counterpoint.runner.unpacked import UnpackedRunner
from support.exactness import PLAIN, REQUESTS, STEERED_CASES, empty_cache, pages_for_the_largest, run_and_check
from support.models import save_tiny_model
from support.oracle import Oracle

UNPACKABLE = {
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba": {"state_size": 4},
    "qwen3_next": {
        "layer_types": ["linear_attention", "full_attention"],
        "mlp_only_layers": [0, 1],
        "head_dim": 16,
        **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 16),
        **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 2),
    },
    "gpt_oss": {"head_dim": 16, "num_local_experts": 2, "num_experts_per_tok": 1, "sliding_window": 24},
}


@pytest.fixture(scope="module", params=UNPACKABLE)
def unpacked(request, tmp_path_factory):
    folder = save_tiny_model(tmp_path_factory.mktemp(request.param), request.param, **UNPACKABLE[request.param])
    return LLM(folder, dtype="float32", kv_cache_gib=0.01), Oracle(folder)


def test_the_unpacked_runner_agrees_with_the_oracle(unpacked):
    assert "the slower unpacked runner (it" in unpacked[0].frontend.info.description
    empty_cache(unpacked[0], busy_tokens=37, idle_tokens=53)
    run_and_check(*unpacked, [STEERED_CASES[0], STEERED_CASES[9], *REQUESTS[-3:-1]])


def test_it_still_does_after_preemption(unpacked):
    crowd = [PLAIN | {"seed": seed} for seed in range(3)]  # which start together, and outgrow the pool
    requests = [request | {"max_tokens": 60} for request in (*crowd, STEERED_CASES[0])]
    totals = empty_cache(unpacked[0], pages=pages_for_the_largest(unpacked[0], requests))
    run_and_check(*unpacked, requests)
    assert totals.preemptions


def test_contexts_that_share_no_pages_are_refused_if_they_could_never_fit(unpacked):
    with pytest.raises(RequestError, match="can never fit"):
        unpacked[0].chat("word " * 800, n=64, preference={"humor": 1}, steering={"placement": "tail"})


def test_a_model_whose_cache_gives_other_answers_is_not_served(tmp_path, monkeypatch):
    advance = UnpackedRunner._advance

    def mixed_up(self, history, token_ids):
        if history.cache is not None:
            history.cache = next(reversed(self._histories.values())).cache
        return advance(self, history, token_ids)

    monkeypatch.setattr(UnpackedRunner, "_advance", mixed_up)
    with pytest.raises(StartupError, match="decoding from its cache fails"):
        LLM(save_tiny_model(tmp_path, "lfm2", **UNPACKABLE["lfm2"]), dtype="float32")
