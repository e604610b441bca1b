"""`counterpoint evaluate`, and its figures."""

import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from counterpoint import LLM
from counterpoint.cli import main
from counterpoint.engine import compiler
from counterpoint.objectives.registry import Registry
from counterpoint.settings import ModelSettings
from counterpoint.tuning.chat_models.journal import Journal
from counterpoint.tuning.evaluation.methods import Methods, Point, points_of
from counterpoint.tuning.evaluation.results import Results
from counterpoint.tuning.evaluation.side_effects import plain_losses, repetition
from counterpoint.tuning.evaluation.summary import summarise
from support.calls import QUESTION
from support.models import SMOL
from support.oracle import PROMPTS, Oracle


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "q.txt").write_text("<script>Why is the sea salty?\nWhat is a star?\nHow do bees fly?\n")
    common = ["--queries", "q.txt", "--reply-tokens", "8", "--work-dir", "out", "--kv-cache-gib", "0.1"]
    return lambda words: CliRunner().invoke(main, ["evaluate", *common, *words.split()])


def read(result, folder):
    assert result.exit_code == 0, result.output
    rows = list(map(json.loads, (folder / "out/generations.jsonl").read_text().splitlines()))
    return json.loads((folder / "out/summary.json").read_text()), rows, (folder / "out/report.html").read_text()


def test_a_sweep_resumes_but_forgets_what_an_edited_objective_wrote(evaluate, tiny_model, tmp_path, monkeypatch):
    asked, as_completed = [], LLM.as_completed
    monkeypatch.setattr(
        LLM, "as_completed", lambda llm, requests: as_completed(llm, asked.extend(each := list(requests)) or each)
    )
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/loud.yaml").write_text("expert: Shout <b>loudly.\nadversary: Whisper.\n")
    words = f"formal loud --model {tiny_model('llama')} --objectives mine --reward loud=simple --methods all --steps 3"
    summary, rows, report = read(evaluate(words), tmp_path)
    assert len(asked) == len(rows) == 3 * (1 + 7 * 3)
    assert rows[0].keys() >= {"reply", "rewards", "relevance", "loss", "repetition", "tokens", "ended"}
    point = summary["points"][-1]
    assert point["rewards"]["loud"]["mean"] == pytest.approx(np.mean([row["rewards"]["loud"] for row in rows[-3:]]))
    assert not any(text in report for text in ("<script>", "<b>loudly", 'src="http'))

    asked.clear()
    assert (read(evaluate(words), tmp_path)[0], asked) == (summary, [])
    (tmp_path / "mine/loud.yaml").write_text("expert: Roar.\nadversary: Whisper.\n")
    read(evaluate(words), tmp_path)
    assert len(asked) == 3 * 6 * 2  # all but the keyword method, wherever it has weight


def test_compiled_is_fitted_when_needed_and_no_answer_outlives_its_map(evaluate, tiny_model, tmp_path, monkeypatch):
    real_fit, fidelities = compiler.fit, iter([0.8, 0.9])
    monkeypatch.setattr(compiler, "fit", lambda *states: (real_fit(*states)[0], next(fidelities)))
    words = f"formal --model {tiny_model('llama')} --methods compiled --cache-dir cache --guard off --no-loss"

    def answers_so_far():
        assert list(read(evaluate(words), tmp_path)[0]["methods"]) == ["compiled"]
        return sum(map(bool, (tmp_path / "out/journal.jsonl").read_text().splitlines()))

    assert (answers_so_far(), answers_so_far()) == (6, 6)
    next(tmp_path.rglob("*.safetensors")).unlink()
    assert answers_so_far() == 9


def test_three_objectives_against_a_server(evaluate, server, tmp_path):
    result = evaluate(f"formal simple concise --url {server.url} --methods system,mca --steps 2")
    summary, rows, report = read(result, tmp_path)
    assert (summary["setup"]["model"], len(rows), "Radar" in report) == (SMOL, 3 * 7, True)
    assert "add --model" in result.output
    body = {"messages": rows[-1]["messages"], "preference": {"concise": 1}, "steering": {"rule": "mca"}}
    reply = server.http.post("/v1/chat/completions", json=body | {"seed": 2, "max_tokens": 8}).json()
    assert reply["choices"][0]["message"]["content"].strip() == rows[-1]["reply"]

    summary, *_ = read(evaluate(f"formal --url {server.url} --methods anchored@1,anchored@4"), tmp_path)
    assert list(summary["methods"]) == ["anchored@1", "anchored@4"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("formal simple concise humor", "one, two or three"),
        ("formal grand", "no objective 'grand'"),
        ("formal --methods best", "no method 'best'"),
        ("formal --methods mca@2", "has no strength"),
        ("formal --reward simple", "Begin with one of formal"),
        ("formal simple --reference 0", "one number for each"),
        ("formal --shares 0.3", "needs two objectives"),
        ("formal simple --shares 0.3,1", "less than 1"),
        ("formal --guard off --url localhost:1", "the server's to set"),
        ("formal --count 64", "only 3 distinct queries"),
    ],
)
def test_mistakes_get_one_line(evaluate, words, cause):
    result = evaluate(words)
    assert (result.exit_code, len(result.output.splitlines())) == (1, 1)
    assert cause in result.output


def test_baselines_get_the_truncation_and_the_experts_prompts():
    methods = Methods({name: Registry().built_in[name] for name in ("humor", "formal")}, {}, alpha=0.2)
    plain, system = (methods.body(point, QUESTION) for point in (Point("plain"), Point("system", (0.75, 0.25))))
    assert plain == {"messages": QUESTION, "min_p": 0.2} == system | {"messages": QUESTION}
    assert f"25% formal: {PROMPTS['formal']['expert']}" in system["messages"][0]["content"]


def test_the_figures_of_a_front_worked_out_by_hand():
    points, noise = points_of(["system", "mca"], 2, 3), np.array([-1.0, 1.0] * 8)[None, :, None]
    means = np.array([[1, 1], [2, 1], [1, 1], [1.5, 2], [4, 1], [3, 3], [1, 4]])
    side_effects = {"relevance": np.zeros((7, 16))}
    results = Results(["a", "b"], points, [QUESTION] * 16, [], means[:, None] + noise, side_effects)
    summary = summarise(results, [0, 0])
    system, mca = summary["methods"].values()
    assert summary["points"][5]["way_along"]["b"]["mean"] == pytest.approx(2 / 3)
    assert mca["times_system"]["mean"] == pytest.approx(4)
    assert [each.weights for each in points_of(["mca"], 2, 5, [0.6, 0.3])[1:]] == [
        (1, 0),
        (0.7, 0.3),
        (0.4, 0.6),
        (0, 1),
    ]
    assert (system["hypervolume"]["mean"], mca["hypervolume"]["mean"]) == (3.5, 11)
    assert mca["hypervolume"]["low"] < 11 < mca["hypervolume"]["high"]
    assert (mca["rank_correlation"], system["rank_correlation"]["a"]) == ({"a": 1, "b": 1}, pytest.approx(0.5))
    assert mca["over_system"]["weighted_reward"] == pytest.approx({"mean": 2, "low": 2, "high": 2})
    assert (repetition("a b c a b c a"), repetition("a b")) == (pytest.approx(0.4), 0)


def test_the_plain_loss_is_the_oracles(tiny_model, tmp_path):
    oracle, replies = Oracle(tiny_model("llama")), ["It is wet.", "", "Salt water covers most of the planet."]
    queries = [[{"role": "user", "content": "Is it? " * 9}], QUESTION, QUESTION]
    settings = ModelSettings(model=tiny_model("llama"), dtype="float32")
    losses = plain_losses(settings, Journal.in_folder(tmp_path), queries, replies)
    for query, reply, loss in list(zip(queries, replies, losses, strict=True))[::2]:
        ids = oracle.tokenizer.encode(reply)
        expected = torch.nn.functional.cross_entropy(oracle.logits(oracle.context(query), ids), torch.tensor(ids))
        assert loss == pytest.approx(expected.item(), abs=1e-3)
