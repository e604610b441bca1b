"""A Llama checkpoint's weights in llama.cpp's format."""

import json

import gguf
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

FORMATS = {"float32": "F32", "bfloat16": "BF16", "Q8_0": "Q8_0"}


def export(name, path, weight_format, with_tokenizer=False):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config, kind = model.config, gguf.GGMLQuantizationType[FORMATS[weight_format]]
    writer = gguf.GGUFWriter(path, "llama")
    if with_tokenizer:
        _add_tokenizer(writer, AutoTokenizer.from_pretrained(name))
    else:
        writer.add_tokenizer_model("none")
    for key, value in {
        "vocab_size": config.vocab_size,
        "context_length": config.max_position_embeddings,
        "block_count": config.num_hidden_layers,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "head_count": config.num_attention_heads,
        "head_count_kv": config.num_key_value_heads,
        "layer_norm_rms_eps": config.rms_norm_eps,
        "rope_dimension_count": config.head_dim,
        "rope_freq_base": config.rope_parameters["rope_theta"],
    }.items():
        getattr(writer, f"add_{key}")(value)

    renamed = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, parameter in model.named_parameters():
        weight, tensor_name = parameter.detach(), renamed.get_name(key, try_suffixes=[".weight"])
        if key.endswith(("q_proj.weight", "k_proj.weight")):  # its RoPE pairs neighbours, not a head's two halves
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        stored_as = kind if weight.dim() == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(tensor_name, gguf.quantize(weight.numpy(), stored_as), raw_dtype=stored_as)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, tokenizer):
    """For one that works on bytes, as GPT-2's does."""
    token_ids, special = range(len(tokenizer)), tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(token_ids)))
    writer.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in token_ids])
    writer.add_token_merges(list(map(" ".join, json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"])))
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_chat_template(tokenizer.chat_template)
