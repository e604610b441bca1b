"""The models under test: two real ones, and tiny random ones of each family."""

import functools
import json

import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, TokenizersBackend

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"

VOCAB_SIZE = 4096
WINDOW = 24  # shorter than any steered prompt, and no multiple of a page
_MIXED = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True, "intermediate_size": 100},
    "qwen2": {"use_sliding_window": True, **_MIXED},
    "qwen3": {
        "use_sliding_window": True,
        "head_dim": 48,
        "num_attention_heads": 14,
        "num_key_value_heads": 1,
        **_MIXED,
    },
    "mistral": {"sliding_window": WINDOW},
    "gemma2": {"head_dim": 16, "query_pre_attn_scalar": 8, "attn_logit_softcapping": 2.0, **_MIXED},
    "gemma3_text": {"head_dim": 16, "query_pre_attn_scalar": 24, **_MIXED},
    "phi": {"hidden_size": 160, "num_attention_heads": 2, "num_key_value_heads": 2},
    "phi3": {"sliding_window": WINDOW},
}


def tiny_config(family, **overrides):
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}
    tokens = {"vocab_size": VOCAB_SIZE, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    common = {"num_hidden_layers": 2, "max_position_embeddings": 1024, "tie_word_embeddings": False}
    return AutoConfig.for_model(family, **shape | tokens | common | FAMILIES.get(family, {}) | overrides)


def random_model(family, **overrides):
    """Its weights are large enough that the output is peaked and depends on the whole context."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(tiny_config(family, **overrides))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.dim() == 1:
                parameter += 0.1 * torch.randn_like(parameter)
            else:
                parameter.normal_(std=(5 if "lm_head" in name else 1.2) / parameter.shape[-1] ** 0.5)
    return model.eval().requires_grad_(False)


@functools.cache
def smol_tokenizer():
    return AutoTokenizer.from_pretrained(SMOL)


@functools.cache
def _tokenizer_of_size(size):
    """SmolLM2's first tokens and their merges. Loading and scoring a vocabulary is most of a tiny model's time."""
    whole = smol_tokenizer()
    if size >= len(whole):
        return whole
    definition = json.loads(whole.backend_tokenizer.to_str())
    kept = {token: index for token, index in definition["model"]["vocab"].items() if index < size}
    merges = [pair for pair in definition["model"]["merges"] if {*pair, "".join(pair)} <= kept.keys()]
    definition["model"] |= {"vocab": kept, "merges": merges}
    backend = Tokenizer.from_str(json.dumps(definition))
    return TokenizersBackend(tokenizer_object=backend, chat_template=whole.chat_template, **whole.special_tokens_map)


def save_tiny_model(folder, family, **overrides):
    model = random_model(family, **overrides)
    model.save_pretrained(folder)
    _tokenizer_of_size(model.config.vocab_size).save_pretrained(folder)
    return str(folder)
