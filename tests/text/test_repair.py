"""Checkpoints whose tokenizer, template and weights disagree."""

import json
import shutil
from dataclasses import replace

import pytest
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from counterpoint import LLM, Request, RequestError
from counterpoint.text.repair import repair
from support.calls import QUESTION
from support.frontends import contexts, frontend_with
from support.models import SMOL, save_tiny_model
from support.templates import TEMPLATES


def test_a_reply_ends_with_the_templates_turn_whatever_the_configs_name(llm, tmp_path):
    shutil.copytree(snapshot_download(SMOL, allow_patterns=["*.json", "*.safetensors"]), tmp_path, dirs_exist_ok=True)
    for name in ("config", "generation_config", "tokenizer_config", "special_tokens_map"):
        fields = json.loads((path := tmp_path / f"{name}.json").read_text())
        path.write_text(
            json.dumps(fields | ({"eos_token_id": 0} if "eos_token_id" in fields else {"eos_token": "<|endoftext|>"}))
        )
    question, options = "What is the capital of France?", {"temperature": 0, "max_tokens": 40}
    (reply,) = LLM(tmp_path, kv_cache_gib=0.05, guard="off").chat(question, **options)
    assert (reply.choices[0].finish_reason, reply.text) == ("stop", llm.chat(question, **options)[0].text)


@pytest.mark.parametrize(
    ("template", "markers"),
    [
        ("phi3", ["<|end|>"]),
        ("gemma3", ["<end_of_turn>", "<start_of_turn>"]),
        ("glm4moe", ["<|user|>", "<|assistant|>"]),
        ("gptoss", ["<|return|>", "<|end|>"]),  # the second also closes a thought, and so in the next
        ("inkling", ["<|content_model_end_sampling|>", "<|end_message|>"]),
    ],
)
def test_the_first_marker_ends_a_turn(llm, template, markers):
    tokenizer = Tokenizer.from_str(llm.frontend.info.tokenizer.definition)
    tokenizer.add_special_tokens(markers)
    changes = {"definition": tokenizer.to_str(), "chat_template": TEMPLATES[template], "eos_ids": (0,)}
    spec = repair(replace(llm.frontend.info.tokenizer, vocab_size=50_000, **changes))
    assert spec.eos_ids == (0, tokenizer.token_to_id(markers[0]))


def test_a_marker_that_is_no_token_becomes_a_stop_string(llm):
    job = frontend_with(llm, chat_template=TEMPLATES["gemma3"]).prepare(Request(messages=QUESTION))
    assert (job.stops, llm.frontend.prepare(Request(messages=QUESTION)).stops) == (("<end_of_turn>",), ())


def test_an_added_token_with_no_embedding_stays_text(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(save_tiny_model(tmp_path, "llama"))
    tokenizer.add_tokens(["<extra>"])
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    tokenizer.save_pretrained(tmp_path)
    llm, text = LLM(tmp_path, kv_cache_gib=0.01), "Say <extra> and [PAD]."
    assert text in contexts(llm.frontend, [{"role": "user", "content": text}])[0]
    requests = [Request(prompt=text, max_tokens=2), Request(messages=[{"role": "user", "content": text}], max_tokens=2)]
    assert [reply.completion_tokens for reply in llm.generate(requests)] == [2, 2]


def test_any_other_token_with_no_embedding_is_refused(llm):
    frontend = frontend_with(llm, vocab_size=49_151)
    with pytest.raises(RequestError, match="no embedding"):
        frontend.prepare(Request(prompt=frontend.contexts.vocabulary.tokenizer.decode([49_151])))


def test_a_padding_row_of_the_output_layer_is_never_sampled(tmp_path):
    llm = LLM(save_tiny_model(tmp_path, "gemma2", vocab_size=49_280), kv_cache_gib=0.01)
    for steering in ({}, {"preference": {"humor": 1}}):
        options = {"logit_bias": {49_200: 100}, "temperature": 100, "top_logprobs": 5, "max_tokens": 8, **steering}
        tokens = llm.chat("Hi", **options)[0].choices[0].tokens
        assert max(each.id for token in tokens for each in (token, *token.top)) < 49_152
