"""LoRA adapters."""

import pytest
import torch
from peft import LoraConfig, PeftModel, PromptTuningConfig, get_peft_model
from transformers import AutoModelForCausalLM

from counterpoint import LLM, StartupError
from support.exactness import PLAIN, STEERED_CASES, run_and_check
from support.models import save_tiny_model
from support.oracle import Oracle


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
    run_and_check(llm, oracle, [STEERED_CASES[7], PLAIN])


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
