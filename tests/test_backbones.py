"""Models that cannot be packed, and adapters."""

import pytest
import torch
from peft import LoraConfig, PeftModel, PromptTuningConfig, get_peft_model
from transformers import AutoModelForCausalLM

from counterpoint import LLM, RequestError, StartupError
from counterpoint.runner.unpacked import UnpackedRunner
from tests.models import save_tiny_model
from tests.oracle import Oracle
from tests.test_exactness import PLAIN, REQUESTS, STEERED, empty_cache, run_and_check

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
    run_and_check(*unpacked, [STEERED[0], STEERED[9], *REQUESTS[-3:-1]])


def test_it_still_does_after_preemption(unpacked):
    totals = empty_cache(unpacked[0], pages=21)
    run_and_check(*unpacked, [request | {"max_tokens": 50} for request in (STEERED[0], PLAIN, PLAIN | {"seed": 1})])
    assert totals.preemptions


def test_contexts_that_share_no_pages_are_refused_if_they_could_never_fit(unpacked):
    with pytest.raises(RequestError, match="can never fit"):
        unpacked[0].chat("word " * 800, n=64, preference={"humor": 1}, steering={"placement": "tail"})


def test_a_model_whose_cache_gives_other_answers_is_not_served(tmp_path, monkeypatch):
    forward = UnpackedRunner._forward

    def mixed_up(self, context, end):
        if context in self._caches:
            self._caches[context] = next(reversed(self._caches.values()))
        return forward(self, context, end)

    monkeypatch.setattr(UnpackedRunner, "_forward", mixed_up)
    with pytest.raises(StartupError, match="decoding from its cache fails"):
        LLM(save_tiny_model(tmp_path, "lfm2", **UNPACKABLE["lfm2"]), dtype="float32")


def save_adapter(base, folder, seed=0, config=None, **options):
    torch.manual_seed(seed)
    options = {"r": 4, "init_lora_weights": False, "target_modules": "all-linear"} | options
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), config or LoraConfig(**options))
    model.save_pretrained(folder, save_embedding_layers=False)
    return str(folder)


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize("options", [{}, {"use_dora": True}, {"target_modules": ["lm_head", "embed_tokens", "v_proj"]}])
def test_an_adapter_gives_what_peft_does_unmerged(tmp_path, options):
    base = save_tiny_model(tmp_path / "base", "llama", tie_word_embeddings=True)
    adapter, oracle = save_adapter(base, tmp_path / "adapter", **options), Oracle(base)
    llm = LLM(base, adapter=adapter, dtype="float32", kv_cache_gib=0.01)
    with pytest.raises(AssertionError):
        run_and_check(llm, oracle, [PLAIN])
    oracle.model = PeftModel.from_pretrained(oracle.model, adapter)
    run_and_check(llm, oracle, [PLAIN])


def test_several_adapters_give_the_weighted_mean_of_their_models(tiny_model, tmp_path):
    base = tiny_model("llama")
    first, second = save_adapter(base, tmp_path / "a", 1), save_adapter(base, tmp_path / "b", 2, r=2, use_rslora=True)
    one, other = (
        PeftModel.from_pretrained(Oracle(base).model, each).merge_and_unload().state_dict() for each in (first, second)
    )
    oracle = Oracle(base)
    oracle.model.load_state_dict({name: 0.3 * one[name] + 0.7 * other[name] for name in one})
    llm = LLM(base, adapter=f"{first}=0.3,{second}=0.7", dtype="float32", kv_cache_gib=0.01)
    run_and_check(llm, oracle, [STEERED[7], PLAIN])


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_an_adapter_that_cannot_be_merged_says_why(tiny_model, tmp_path):
    base, deeper = tiny_model("llama"), save_tiny_model(tmp_path / "deeper", "llama", num_hidden_layers=3)
    prompts = PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    for adapters, words in [
        ([save_adapter(deeper, tmp_path / "a")], "does not fit this model"),
        ([save_adapter(tiny_model("qwen3"), tmp_path / "b")], "does not fit this model"),
        ([save_adapter(base, tmp_path / "c", config=prompts)], "not a LoRA adapter"),
        ([save_adapter(base, tmp_path / "d", use_dora=True) + "=0.5"], "alone and whole"),
        ([str(tmp_path)], "adapter_config.json"),
        (["one", "other=1"], "each needs a weight"),
        (["one=-1"], "not negative"),
    ]:
        with pytest.raises(StartupError, match=words):
            LLM(base, adapter=adapters)
