"""What `anchored` promises, for any predictions."""

import math

import torch
from hypothesis import given
from hypothesis import strategies as st

from counterpoint import Request
from counterpoint.steering import rules

SIZE = 12
NONE_KEPT, LATE = torch.tensor(False), torch.tensor(100)
seeds, scales = st.integers(0, 999), st.sampled_from([0.1, 1, 10, 1000])


def predictions(seed, scale):
    torch.manual_seed(seed)
    experts = torch.randn(1, 2, SIZE, dtype=torch.float64)
    experts = experts.masked_fill(~rules.plausible(experts, math.log(0.1)), -math.inf)
    return experts.log_softmax(-1), scale * torch.randn_like(experts)


@given(seeds, scales, st.floats(0.5, 8))
def test_the_push_is_bounded_however_far_apart_the_prompts_are(seed, scale, strength):
    experts, log_ratios = predictions(seed, scale)
    push = (rules.anchored(experts, log_ratios, strength, LATE, NONE_KEPT, NONE_KEPT) - experts).nan_to_num(0)
    mean = (experts.exp() * push).sum(-1, keepdim=True)
    spread = (experts.exp() * (push - mean) ** 2).sum(-1).sqrt()
    assert (spread <= strength / 2).all()
    assert scale < 1000 or (spread > 0.99 * strength / 2)[experts.isfinite().sum(-1) > 1].all()


@given(seeds, scales)
def test_contrast_lowers_neither_the_questions_words_against_the_rest_nor_the_end(seed, scale):
    experts, log_ratios = predictions(seed, scale)
    is_topic, is_stop = torch.arange(SIZE) < 3, torch.arange(SIZE) == SIZE - 1
    without_stop = rules.anchored(experts, log_ratios, 2, LATE, is_topic, NONE_KEPT)
    with_both = rules.anchored(experts, log_ratios, 2, LATE, is_topic, is_stop)
    assert ((without_stop.exp() - experts.exp())[..., is_topic].sum(-1) > -1e-9).all()
    assert ((with_both.exp() - experts.exp())[..., is_stop] > -1e-9).all()


@given(seeds, scales)
def test_the_push_grows_evenly_over_a_replys_first_tokens(seed, scale):
    experts, log_ratios = predictions(seed, scale)
    for position, strength in [(0, 0.25), (7, 2), (15, 4), (16, 4)]:
        early = rules.anchored(experts, log_ratios, 4, torch.tensor(position), NONE_KEPT, NONE_KEPT)
        torch.testing.assert_close(early, rules.anchored(experts, log_ratios, strength, LATE, NONE_KEPT, NONE_KEPT))


def test_an_answer_that_the_expert_is_sure_of_has_no_rival(llm):
    def rivals(text):
        request = Request(prompt=text, preference={"helpful": 1}, max_tokens=1, top_logprobs=20)
        return len(llm.generate([request])[0].choices[0].tokens[0].top) - 1

    assert (rivals("The United States of"), rivals("Yesterday I saw a")) == (0, 19)


def test_a_share_is_that_much_of_the_objectives_own_distribution(llm):
    def first_token(**preference):
        (reply,) = llm.chat("Tell me about Mondays.", preference=preference, max_tokens=1, top_logprobs=20)
        return {each.id: math.exp(each.logprob) for each in reply.choices[0].tokens[0].top}

    helpful, humor, mixed = first_token(helpful=1), first_token(humor=1), first_token(helpful=0.7, humor=0.3)
    assert humor.keys() - helpful.keys()
    for token_id, probability in mixed.items():
        assert math.isclose(probability, 0.7 * helpful.get(token_id, 0) + 0.3 * humor.get(token_id, 0), abs_tol=0.01)


def test_the_topic_is_the_last_questions_longer_words(llm):
    asked = [("user", "Name a cheese."), ("assistant", "Brie."), ("user", "Is a WHALE a fish?")]
    request = Request(messages=[{"role": role, "content": text} for role, text in asked], preference={"humor": 1})
    spelled = set(map(llm.engine.vocabulary.spell, llm.frontend.prepare(request).contrast.topic))
    assert {b" whale", b" fish", b" Fish"} <= spelled
    assert not spelled & {b" cheese", b" a", b" is"}
