"""Quantized, wrapped and GGUF checkpoints give what transformers gives, or are refused by name."""

import json
import shutil
from pathlib import Path

import httpx
import pytest
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, BitsAndBytesConfig

from counterpoint import LLM, Request, StartupError
from counterpoint.kernels.fused_layer import FusedDecoderLayer
from counterpoint.model import checkpoint, devices
from counterpoint.model.checkpoint import Checkpoint
from counterpoint.settings import ModelSettings
from counterpoint.system.resources import GIB
from support.calls import QUESTION
from support.models import SMOL, random_model, save_tiny_model, smol_tokenizer, tiny_config

QUICK = {"guard": "off", "kv_cache_gib": 0.05, "device": "cpu"}


def assert_answers_as(llm, stock, tolerance):
    request = Request(messages=QUESTION, max_tokens=8, temperature=0, ignore_eos=True)
    tokens = llm.generate([request])[0].choices[0].tokens
    token_ids = [token.id for token in tokens]
    with torch.no_grad():
        logits = stock(torch.tensor([llm.frontend.prepare(request).conversation + token_ids[:-1]])).logits
    expected = logits[0, -8:].float().log_softmax(-1)[range(8), token_ids]
    torch.testing.assert_close(torch.tensor([token.logprob for token in tokens]), expected, atol=tolerance, rtol=0)


def with_tokenizer_of(folder, model, target):
    shutil.copytree(folder, target, dirs_exist_ok=True)
    model.save_pretrained(target)
    return target


def test_a_real_model_in_bitsandbytes_nf4(tmp_path):
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16)
    stock = AutoModelForCausalLM.from_pretrained(SMOL, quantization_config=config, device_map="cpu")
    stock.save_pretrained(tmp_path)
    smol_tokenizer().save_pretrained(tmp_path)
    llm = LLM(tmp_path, **QUICK)
    assert "packed runner, cpu kernels" in llm.engine.description
    assert llm.engine.runner.model.transformer.model.layers[0].mlp.up_proj.weight.dtype == torch.uint8
    assert_answers_as(llm, stock, 0.2)


@pytest.mark.parametrize("is_memory_short", [False, True])
@pytest.mark.parametrize("scheme", ["W4A16", "FP8_DYNAMIC"])
def test_compressed_tensors(tiny_model, tmp_path, monkeypatch, scheme, is_memory_short):
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

    model = random_model("mistral", hidden_size=128)
    apply_quantization_config(model, QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"]))
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            peaks = module.weight.unflatten(1, (module.weight_scale.shape[1], -1)).abs().amax(-1)
            module.weight_scale.data = peaks / (7 if scheme == "W4A16" else 448)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    compressor.update_config(with_tokenizer_of(tiny_model("mistral"), model, tmp_path))

    monkeypatch.setattr(checkpoint, "free_memory", lambda device: 0 if is_memory_short else GIB)
    llm = LLM(tmp_path, dtype="float32", **QUICK)
    assert_answers_as(
        llm, AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32), 0.3 if "FP8" in scheme else 1e-3
    )
    layer = llm.engine.runner.model.transformer.model.layers[0]
    assert isinstance(layer, FusedDecoderLayer) == (scheme == "W4A16" and not is_memory_short)
    if is_memory_short:
        assert sum(each.nbytes for each in layer.mlp.up_proj.parameters()) < 1.1 * 128 * 128


def test_a_quantized_checkpoint_is_sized_by_what_it_stores(tiny_model, tmp_path, monkeypatch):
    shape = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80, "num_attention_heads": 64}
    config = tiny_config("llama", **shape, num_key_value_heads=8, vocab_size=128256)
    config.quantization_config = {"quant_method": "bitsandbytes", "load_in_4bit": True}
    with_tokenizer_of(tiny_model("llama"), config, tmp_path)
    monkeypatch.setattr(devices, "free_memory", lambda device: GIB)
    with pytest.raises(StartupError, match=r"the weights take 38\.0 GiB"):
        LLM(tmp_path, **QUICK)


@pytest.mark.parametrize(
    ("stored", "flags", "words"),
    [
        ({"quant_method": "exl3"}, {}, "quantized with exl3"),
        ({"bits": 4, "group_size": 64}, {}, "a method that it does not name"),
        ({"load_in_4bit": True}, {"quantize": "int8"}, "--quantize needs whole weights"),
        ({"load_in_4bit": True}, {"adapter": "some/adapter"}, "--adapter needs whole weights"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(tiny_model, tmp_path, stored, flags, words):
    with_tokenizer_of(tiny_model("llama"), tiny_config("llama", quantization_config=stored), tmp_path)
    with pytest.raises(StartupError, match=words):
        LLM(tmp_path, **flags)


def test_the_text_model_of_one_that_also_sees(tiny_model, tmp_path):
    vision = {"model_type": "pixtral", "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = AutoConfig.for_model(
        "mistral3", text_config=tiny_config("mistral"), vision_config=vision, tie_word_embeddings=False
    )
    whole, text = AutoModelForImageTextToText.from_config(config), random_model("mistral")
    whole.model.language_model, whole.lm_head = text.model, text.lm_head
    llm = LLM(with_tokenizer_of(tiny_model("mistral"), whole, tmp_path), dtype="float32", **QUICK)
    assert_answers_as(llm, text, 1e-3)


def test_a_mixture_of_experts_stays_narrow(tmp_path):
    folder = save_tiny_model(tmp_path, "mixtral", num_local_experts=2, num_experts_per_tok=2)
    llm = LLM(folder, **QUICK)
    assert {each.dtype for each in llm.engine.runner.model.transformer.parameters() if each.dim() == 3} == {
        torch.bfloat16
    }
    assert_answers_as(llm, AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), 0.3)


def test_a_gguf_file(tmp_path):
    from support.export_gguf import export

    folder = save_tiny_model(tmp_path / "whole", "llama", attention_bias=False, mlp_bias=False, intermediate_size=128)
    export(folder, tmp_path / "tiny.gguf", "Q8_0", with_tokenizer=True)
    llm = LLM(tmp_path / "tiny.gguf", dtype="float32", **QUICK)
    assert_answers_as(llm, AutoModelForCausalLM.from_pretrained(folder), 0.3)
    with pytest.raises(StartupError, match="no GGUF file"):
        LLM(tmp_path / "other.gguf")


def test_a_revision_is_asked_of_the_hub(tiny_model):
    commit = Path(hf_hub_download(SMOL, "config.json")).parent.name
    assert Checkpoint(ModelSettings(model=SMOL, revision=commit)).config.model_type == "llama"
    with pytest.raises(StartupError, match="Cannot load the model"):
        Checkpoint(ModelSettings(model=SMOL, revision="no-such-branch"))
    with pytest.raises(StartupError, match="--revision is for a model on the hub"):
        Checkpoint(ModelSettings(model=tiny_model("llama"), revision="main"))


def test_a_token_that_may_not_read_the_model_is_named_as_the_cause(monkeypatch):
    def refuse(*_, **__):
        message = "403 Forbidden: Please enable access to public gated repositories in your fine-grained token settings"
        response = httpx.Response(403, request=httpx.Request("GET", "http://localhost"))
        raise OSError("We couldn't connect") from HfHubHTTPError(message, response=response)

    monkeypatch.setattr(AutoConfig, "from_pretrained", refuse)
    with pytest.raises(StartupError, match="fine-grained token that may not read it"):
        LLM("some/model")


def test_the_response_template_comes_from_the_flag_or_else_the_tokenizer(tiny_model, tmp_path):
    definition = {"start_anchor": "<|im_start|>assistant\n", "fields": {"content": {"close": "<|im_end|>"}}}
    settings_file = Path(shutil.copytree(tiny_model("llama"), tmp_path / "model"), "tokenizer_config.json")
    settings_file.write_text(json.dumps(json.loads(settings_file.read_text()) | {"response_template": definition}))

    def spec(flag):
        return Checkpoint(ModelSettings(model=str(settings_file.parent), response_template=flag)).tokenizer_spec()

    assert json.loads(spec(None).response_template) == definition
    assert (spec("GLM").response_template, spec("GLM").call_family) == (None, "glm")
    (file := tmp_path / "template.json").write_text(
        json.dumps(definition | {"start_anchor": "assistant\n"}), "utf-8-sig"
    )
    assert json.loads(spec(str(file)).response_template)["start_anchor"] == "assistant\n"
    for text, words in [
        ("{", "cannot read"),
        ("[]", "must be a dict"),
        (json.dumps(definition | {"start_anchor": "@"}), "anchor"),
    ]:
        file.write_text(text)
        with pytest.raises(StartupError, match=words):
            spec(str(file))
