"""Rewards that need no chat model."""

import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from counterpoint.errors import InputError
from counterpoint.objectives.registry import Registry
from counterpoint.tuning.rewards.loading import PRESETS, load_reward
from support.calls import QUESTION
from support.models import SMOL, tiny_config


def test_every_built_in_objective_has_a_reward_that_points_its_way():
    assert PRESETS.keys() == Registry().built_in.keys()
    plain, ornate = (
        "The cat sat. It was a good day.",
        "Notwithstanding considerable deterioration, everything regrettably collapsed over many long years.",
    )
    for name, sign in [("cheerful", 1), ("concise", 1), ("simple", 1), ("formal", -1)]:
        first, second = load_reward(name, None)([QUESTION] * 2, [plain, ornate])
        assert sign * (first - second) > 0, name


@pytest.mark.parametrize("form", ["pair", "chat"])
def test_a_classifier_scores_batches_as_it_does_single_rows_and_keeps_the_reply(tmp_path, form):
    torch.manual_seed(0)
    config = tiny_config(
        "gpt2", vocab_size=49152, max_position_embeddings=64, pad_token_id=None, num_labels=2, initializer_range=0.3
    )
    (model := AutoModelForSequenceClassification.from_config(config).eval()).save_pretrained(tmp_path)
    (tokenizer := AutoTokenizer.from_pretrained(SMOL, pad_token="<|endoftext|>")).save_pretrained(tmp_path)
    reward, long = (
        load_reward(f"classifier:{tmp_path},input={form},label=label_1", None),
        [{"role": "user", "content": "word " * 200}],
    )
    queries, replies = [QUESTION, long, long, QUESTION], [" Yes. ", "Yes.", "No, never.", "word " * 200]
    scores = reward(queries, replies)
    assert scores == pytest.approx(
        [reward([query], [reply])[0] for query, reply in zip(queries, replies, strict=True)], abs=1e-4
    )
    assert abs(scores[1] - scores[2]) > 1e-3
    if form == "pair":
        as_in_the_paper = tokenizer("\n\nHuman: Tell me about the sea. \n\nAssistant:", "Yes.", return_tensors="pt")
        assert scores[0] == pytest.approx(model(**as_in_the_paper).logits[0, 1].item(), abs=1e-4)
    with pytest.raises(InputError, match=r"LABEL_0 \(0\), LABEL_1 \(1\)"):
        load_reward(f"classifier:{tmp_path}", None)


def test_the_zero_shot_reward_tells_a_joke_from_a_notice():
    joke, notice = "Why did the crab never share? Because he was shellfish! Ha ha!", "The office closes at five. </s>"
    funny, dry, empty = load_reward("humor", None)([QUESTION] * 3, [joke, notice, ""])
    assert funny > max(dry + 2, empty)
