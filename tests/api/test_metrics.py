"""/metrics"""

import pytest

from support.calls import STEERED, complete, post


def test_metrics_account_for_a_requests_contexts_weights_and_time(server):
    before = server.metrics()
    post(server, n=2, ignore_eos=True, preference={"humor": 3, "formal": 1}).raise_for_status()
    change = {name: value - before.get(name, 0) for name, value in server.metrics().items()}
    assert (change["request_contexts_sum"], change["request_generation_tokens_sum"]) == (8, 24)
    assert change["request_objective_weight_sum/humor"] == pytest.approx(0.75)
    phases = [change[f"request_{each}_time_seconds_sum"] for each in ("queue", "prefill", "decode")]
    assert min(phases) > 0
    assert sum(phases) == pytest.approx(change["e2e_request_latency_seconds_sum"])


def test_metrics_count_and_their_series_stay_flat(server):
    usage = complete(server, **STEERED)["usage"]
    before = server.metrics()
    for index in range(100):
        server.http.get(f"/v1/path{index}")
        post(server, model=f"model{index}")
        post(server, preference={f"objective{index}": 1})
    complete(server, **STEERED)
    after = server.metrics()
    assert after.keys() == before.keys()
    assert after["generation_tokens_total"] - before["generation_tokens_total"] == usage["completion_tokens"]
    assert after["time_to_first_token_seconds_count"] - before["time_to_first_token_seconds_count"] == 1
