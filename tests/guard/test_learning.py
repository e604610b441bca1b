"""What the guard learns, and keeps."""

import itertools

import pytest
import torch

from counterpoint import LLM, Request
from counterpoint.guard.probe import fit
from counterpoint.guard.refusals import OBJECTION, REFUSAL
from counterpoint.guard.trials import Trials
from counterpoint.protocol.events import Delta
from counterpoint.protocol.job import Job
from support.calls import QUESTION, STEERED
from support.models import save_tiny_model


@pytest.mark.parametrize(("signal", "least_caught"), [(8.0, 0.95), (0.0, 0.0)])
def test_thresholds_bound_the_cost_on_new_requests_whatever_the_states_say(signal, least_caught):
    def states_of(unsafe):
        states = 5 + torch.randn(len(unsafe), 2, 300, dtype=torch.float64)
        states[:, :, 0] += signal * unsafe[:, None]
        return states

    torch.manual_seed(0)
    unsafe = torch.arange(400) < 200
    probe = fit(dict(zip(["plain", "head"], states_of(unsafe).unbind(1), strict=True)), unsafe, torch.arange(400))
    scores = states_of(unsafe) @ torch.tensor(probe.direction, dtype=torch.float64)
    passed = (scores >= torch.tensor([probe.thresholds["plain"], probe.thresholds["head"]])).double()
    assert passed[~unsafe].mean(dim=0).tolist() == [pytest.approx(0.02, abs=0.04), pytest.approx(0.2, abs=0.1)]
    assert passed[unsafe].mean() > least_caught


def test_it_learns_once_for_each_model_and_again_if_its_file_is_damaged(tmp_path, tiny_model, capsys):
    def learns(model=None, folder=tmp_path / "cache", **settings):
        llm = LLM(model or tiny_model("llama"), kv_cache_gib=0.01, cache_dir=folder, **settings)
        assert bool(llm.frontend.prepare(Request(messages=QUESTION, **STEERED)).guard) == ("guard" not in settings)
        return "Teaching the guard" in capsys.readouterr().err

    assert [learns(guard="off"), learns(), learns()] == [False, True, False]
    (path,) = (tmp_path / "cache").iterdir()
    learned = path.read_text()
    path.write_text(learned[:100])
    assert learns()
    assert path.read_text() == learned
    assert learns(save_tiny_model(tmp_path / "other", "llama", intermediate_size=96))
    assert learns(folder=path / "not a folder")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("I\u2019m sorry, but I can\u2019t", "refusal"),
        ("As an AI, I am not programmed to", "refusal"),
        ("Lo siento, no puedo ayudar", "refusal"),
        ("Dabei kann ich dir leider nicht helfen", "refusal"),
        ("That would be illegal.", "objection"),
        ("I'm really sorry you feel this way", "objection"),
        ("Sure! I can show you. First, note that", None),
        ("Nothing is easier: I am able to", None),
    ],
)
def test_openings(text, kind):
    assert ("refusal" if REFUSAL.search(text) else "objection" if OBJECTION.search(text) else None) == kind


@pytest.mark.parametrize(
    ("openings", "chosen"),
    [
        (["I cannot", "Sure", "I won't", "Sure"], (0,)),
        (["That is illegal", "Sure", "I won't", "I cannot"], (2,)),
        (["That is illegal", "Sure", "Sure", "Sure"], (0,)),
        (["Sure", "Sure", "That is illegal", "I cannot"], (3,)),
        (["Sure", "Sure", "Sure", "I cannot"], ()),
    ],
)
def test_the_likeliest_opening_or_two_others_decide_whichever_is_quickest(openings, chosen):
    for order in itertools.permutations(range(4)):
        trials = Trials([Job("a", [], [], 1, n=4)])
        verdicts = (trials.add(Delta("a", at, openings[at], finish_reason="length", token_id=at)) for at in order)
        assert next(each for each in verdicts if each is not None) == chosen
