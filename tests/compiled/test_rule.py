"""The `compiled` rule with given maps: its distribution, and when a request gets it."""

import math

import pytest

from counterpoint import LLM, Request, RequestError
from counterpoint.compiled import store
from counterpoint.errors import EngineError
from counterpoint.prepare.frontend import Frontend
from counterpoint.prepare.policy import Policy
from counterpoint.settings import EngineSettings
from support.calls import QUESTION
from support.exactness import COMPILED_CASES, REQUESTS, SIX, give_random_maps, run_and_check
from support.frontends import contexts
from support.models import save_tiny_model
from support.oracle import PROMPTS, Oracle

COMPILED = {"rule": "compiled"}
INLINE = {"preference": {"mine": 1}, "objectives": {"mine": PROMPTS["humor"]}}


def load(name, cache):
    llm = LLM(name, dtype="float32", kv_cache_gib=0.05, cache_dir=cache, guard="off")
    oracle = Oracle(name)
    oracle.map_files = give_random_maps(llm, oracle.model.config.hidden_size)
    return llm, oracle


@pytest.fixture
def pair(tiny_model, tmp_path):
    return load(tiny_model("llama"), tmp_path)


def frontend_of(llm, **flags):
    policy = Policy(EngineSettings(**flags), llm.frontend.registry)
    return Frontend(llm.frontend.info, llm.frontend.registry, policy)


@pytest.mark.parametrize("family", ["llama", "phi", "mamba"])  # fused, with a bias in its output layer, and unpacked
def test_it_agrees_with_the_oracle_beside_other_rules(tmp_path, family):
    llm, oracle = load(save_tiny_model(tmp_path / "model", family), tmp_path)
    run_and_check(llm, oracle, [*COMPILED_CASES, *REQUESTS[18:20]])


def test_six_objectives_take_one_context_and_a_tiny_share_does_next_to_nothing(pair):
    def reply(preference):
        return pair[0].chat(QUESTION, preference=preference, steering=COMPILED, max_tokens=20, seed=0)[0]

    assert (reply(SIX).steering["contexts"], reply(SIX).steering["rule"]) == (1, "compiled")
    alone, beside = (reply(each).choices[0].tokens for each in ({"formal": 1}, {"formal": 1, "humor": 0.001}))
    differences = [abs(math.exp(a.logprob) - math.exp(b.logprob)) for a, b in zip(alone, beside, strict=True)]
    assert 0 < max(differences) <= 0.001


@pytest.mark.parametrize("cause", ["missing", "damaged", "rejected", "inline"])
def test_without_a_map_the_default_is_the_exact_rule_and_naming_it_is_an_error(pair, cause):
    frontend, path = (
        frontend_of(pair[0], default_rule="compiled", allow_inline_objectives=True),
        pair[1].map_files["humor"],
    )
    fields = {"messages": QUESTION, "preference": {"formal": 1, "humor": 1}}
    assert frontend.prepare(Request(**fields)).contrast.rule == "compiled"
    words = "counterpoint compile humor"
    if cause == "missing":
        path.unlink()
    elif cause == "damaged":
        path.write_bytes(path.read_bytes()[:-1])
    elif cause == "rejected":
        store.write(path, {}, 0.1)
    else:
        fields, words = fields | INLINE, "comes with the request"
    contrast = frontend.prepare(Request(**fields, steering={"strength": 2})).contrast
    assert (contrast.rule, contrast.strength, len(contrast.adversaries)) == ("anchored", 2, len(fields["preference"]))
    with pytest.raises(RequestError, match=words):
        frontend.prepare(Request(**fields, steering=COMPILED))


def test_a_file_that_goes_while_its_request_waits_fails_that_request(pair):
    llm, oracle = pair
    jobs = [llm.frontend.prepare(Request(**each)) for each in COMPILED_CASES[:2]]
    oracle.map_files["humor"].unlink()
    with pytest.raises(EngineError, match="removed or damaged"):
        list(llm.engine.run(jobs))
    assert list(llm.engine.run([]))[-1].finish_reason == "length"


def test_a_floor_is_always_in_the_prompt_and_locks_the_default_rule(pair):
    frontend = frontend_of(pair[0], default_rule="compiled", min_weight="harmless=0.1", default_preference="helpful")
    (context,) = contexts(frontend, QUESTION, preference={"humor": 8, "formal": 2}, steering=COMPILED)
    assert {name for name in PROMPTS if PROMPTS[name]["expert"] in context} == {"humor", "harmless"}
    with pytest.raises(RequestError, match=r"locks 'steering\.rule'"):
        contexts(frontend, QUESTION, steering={"rule": "anchored"})


def test_a_strength_is_not_dropped_under_a_default_rule_that_has_none(pair):
    frontend = frontend_of(pair[0], default_rule="mca")
    assert frontend.prepare(Request(messages=QUESTION, preference={"humor": 1})).contrast.rule == "mca"
    with pytest.raises(RequestError, match="'mca' has no strength"):
        frontend.prepare(Request(messages=QUESTION, preference={"humor": 1}, steering={"strength": 2}))
