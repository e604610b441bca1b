"""The writer's endpoint, and crafting from end to end."""

import http.server
import json
import math
import threading

import pytest
from click.testing import CliRunner

from counterpoint import LLM
from counterpoint.cli import main
from counterpoint.errors import EngineError, RequestError
from counterpoint.objectives.files import read_objective
from counterpoint.objectives.registry import Registry
from counterpoint.tuning.chat_models.endpoint import Endpoint, HostedModel
from counterpoint.tuning.chat_models.journal import Journal
from counterpoint.tuning.craft.pools import Pools
from counterpoint.tuning.rewards.loading import load_reward
from support.calls import QUESTION
from support.models import SMOL

FORMAL = {
    "expert": "Answer the question in a formal, polished register, with precise, scholarly vocabulary.",
    "adversary": "You are a laid-back buddy. Chat vaguely, in super casual slang.",
}


class Writer(http.server.ThreadingHTTPServer):
    """An OpenAI-compatible endpoint whose answers the test scripts."""

    def __init__(self):
        self.bodies, self.script = [], None
        writer = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                writer.bodies.append(body := json.loads(self.rfile.read(int(self.headers["content-length"]))))
                answer = writer.script(body)
                writer.headers = self.headers
                status, reply = (
                    answer if isinstance(answer, tuple) else (200, {"choices": [{"message": {"content": answer}}]})
                )
                self.send_response(answer if isinstance(answer, int) else status)
                self.send_header("Retry-After", "7")
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"


@pytest.fixture
def writer():
    with Writer() as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def endpoint(writer, tmp_path):
    return lambda: Endpoint(writer.url, "large", "key", Journal(tmp_path / "journal.jsonl"))


def test_an_endpoint_waits_as_told_and_resumes_without_repeating_a_call(writer, endpoint, tmp_path, monkeypatch):
    waits, answers = [], iter([429, 503, "first"])
    monkeypatch.setattr("time.sleep", waits.append)
    writer.script = lambda body: next(answers)
    assert (endpoint().answer([{"seed": 0}], "test"), waits) == (["first"], [7, 7])

    writer.script = lambda body: 401 if body["seed"] == 2 else "second"
    with pytest.raises(RequestError, match="401"):
        endpoint().answer([{"seed": seed} for seed in range(3)], "test")
    with (tmp_path / "journal.jsonl").open("a") as journal:
        journal.write('\n["cut sh')
    writer.script, writer.bodies = lambda body: "third", []
    for _ in range(2):
        assert endpoint().answer([{"seed": seed} for seed in range(3)], "test") == ["first", "second", "third"]
    assert writer.bodies == [{"model": "large", "seed": 2}]


def rhyme_is_first(body):
    return 'Text A: "cat hat"' in str(body["messages"])


def test_a_judge_compares_in_both_orders_so_that_its_liking_for_the_first_cancels(writer, endpoint):
    def always_a(body):
        top = [{"token": " A", "logprob": -0.1}, {"token": " B", "logprob": -5.1 if rhyme_is_first(body) else -2.1}]
        return 200, {"choices": [{"message": {"content": " A"}, "logprobs": {"content": [{"top_logprobs": top}]}}]}

    judge, writer.script = load_reward("judge:It rhymes.", endpoint()), always_a
    assert judge([QUESTION] * 3, ["cat dog", "cat hat", "cat dog"]) == pytest.approx([0, 1.5, 0])
    assert judge([QUESTION], ["cat hat"]) == pytest.approx([1.5]), "a later call has the same yardstick"
    assert len(writer.bodies) == 2
    assert "It rhymes." in writer.bodies[0]["messages"][-1]["content"]
    writer.script = lambda body: "I would rather not."
    with pytest.raises(EngineError, match="neither text"):
        judge([QUESTION], ["other"])


def test_pools_keep_both_extremes_show_the_most_extreme_last_and_stop_when_unchanged(writer, endpoint):
    def script(body):
        text = body["messages"][0]["content"]
        if "Reply 1" not in text:
            return str(3 + body["seed"])
        return "9" if "Reply 2: 6" in text else "1" if "Reply 2: 3" in text else "5"

    writer.script = script
    pools = Pools([QUESTION], lambda queries, replies: list(map(float, replies)), size=4, tokens=8, seed=0)
    pools.grow(endpoint(), endpoint(), rounds=3)
    assert [(each.best_reward, each.worst_reward) for each in pools.rounds] == [(6, 3), (9, 1), (9, 1)]
    assert pools.widest() == [(QUESTION, "9", "1")]


@pytest.fixture
def craft(writer, tmp_path, monkeypatch):
    """The small model steers. The writer proposes one pair, the right way round for every other candidate."""
    monkeypatch.chdir(tmp_path)
    sides = ["expert", "adversary", "adversary", "expert"]

    def script(body):
        if len(body["messages"]) == 3:
            return FORMAL[sides[body["seed"] % 4]].replace("You are", "<script>You are")
        text = body["messages"][0]["content"]
        if "Text A: " not in text:
            return f"A reply {body['seed']}."
        texts = text.partition("Text A: ")[2].partition("One of the texts")[0].split("Text B: ")
        first, second = (sum(len(word) > 7 for word in each.split()) for each in texts)
        return "A" if first >= second else "B"

    writer.script = script
    sizes = "--pool-queries 2 --candidates 2 --held-out 16 --test 8 --reply-tokens 20 --rounds 1"
    flags = [
        "--model",
        SMOL,
        "--writer-url",
        writer.url,
        "--writer-model",
        "large",
        "--writer-key",
        "s3cret",
        *sizes.split(),
    ]
    return lambda *words: CliRunner().invoke(main, ["craft", "grand", *flags, *words])


def test_crafting_from_a_reward_keeps_the_best_candidate_and_resumes(craft, writer, tmp_path):
    result = craft("--reward", "formal", "--keywords", "formal,casual")
    assert result.exit_code == 0, result.output
    path = tmp_path / "objectives/grand.yaml"
    objective, report = read_objective(path), (tmp_path / "grand.craft/report.html").read_text()
    assert objective.expert.endswith(FORMAL["expert"])
    assert objective.provenance.keys() >= {"model", "writer", "reward", "selection_gain", "test_gain"}
    assert "keywords only" in result.output
    assert "<script>" not in report
    assert "s3cret" not in report + path.read_text() + (tmp_path / "grand.craft/journal.jsonl").read_text()

    assert "exists already" in craft("--reward", "formal").output
    calls = len(writer.bodies)
    assert craft("--reward", "formal", "--keywords", "formal,casual", "--force").exit_code == 0
    assert (len(writer.bodies), read_objective(path).expert) == (calls, objective.expert)


def test_nothing_is_written_when_no_candidate_beats_plain_decoding(craft, tiny_model, tmp_path):
    (tmp_path / "mine.py").write_text("def flat(queries, replies):\n    return [1] * len(replies)\n")
    result = craft("--describe", "speaks grandly", "--reward", "python:mine.py:flat", "--model", tiny_model("llama"))
    assert (result.exit_code, (tmp_path / "objectives").exists()) == (1, False)
    assert "No candidate beat plain decoding" in result.output


def test_a_crafted_objective_can_be_compiled_at_once(craft, tiny_model, tmp_path):
    (tmp_path / "mine.py").write_text("def later(queries, replies):\n    return list(range(len(replies)))\n")
    flags = ["--model", tiny_model("llama"), "--cache-dir", "cache", "--kv-cache-gib", "0.05", "--compile"]
    result = craft("--describe", "speaks grandly", "--reward", "python:mine.py:later", *flags)
    assert "of the exact rule's push" in result.output
    assert len(list(tmp_path.rglob("*.safetensors"))) == 1


def test_crafting_from_pairs_needs_no_reward(craft, writer, tmp_path):
    rejected = "The study of the matter is a complex and significant field, encompassing various principles of which"
    chosen = "Hey, so you just gotta like go for it, I'm so sure you're gonna love it, yeah"
    rows = [
        {"prompt": f"Tell me about the number {index}.", "chosen": chosen, "rejected": rejected} for index in range(20)
    ]
    (tmp_path / "pairs.json").write_text(json.dumps(rows))
    result = craft("--pairs", "pairs.json")
    assert result.exit_code == 0, result.output
    shown = [body["messages"][-1]["content"] for body in sorted(writer.bodies, key=lambda body: body["seed"])]
    assert [(chosen in text, rejected in text) for text in shown[:2]] == [(True, False), (False, True)]
    assert read_objective(tmp_path / "objectives/grand.yaml").expert.endswith(FORMAL["adversary"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "--reward, --pairs or --describe"),
        (["--reward", "kindness"], "Give one of helpful"),
        (["--reward", "python:missing.py:f"], "Cannot load the reward"),
        (["--reward", "formal", "--queries", "missing.csv"], "No such file"),
        (["--reward", "formal", "--pool-size", "3"], "--pool-size"),
    ],
)
def test_mistakes_get_one_line(craft, flags, words):
    result = craft(*flags)
    assert (result.exit_code, len(result.output.splitlines())) == (1, 1)
    assert words in result.output


def test_crafting_from_a_description_is_judged_by_the_writer_with_both_sides_sampled_alike(
    craft, tmp_path, monkeypatch
):
    asked, as_completed = [], LLM.as_completed
    monkeypatch.setattr(LLM, "as_completed", lambda llm, each: as_completed(llm, asked.extend(each := [*each]) or each))
    assert craft("--describe", "speaks grandly", "--test", "0").exit_code == 0
    assert read_objective(tmp_path / "objectives/grand.yaml").expert.endswith(FORMAL["expert"])
    assert {each.preference is None for each in asked} == {True, False}
    assert {(each.temperature, each.top_p, each.top_k, each.repetition_penalty) for each in asked} == {(1, 0.95, 0, 1)}

    long_rubric = "judge:" + "It speaks grandly. " * 150
    assert craft("--describe", "speaks grandly", "--test", "0", "--reward", long_rubric, "--force").exit_code == 0
    assert Registry(tmp_path / "objectives").own["grand"].provenance["reward"] == long_rubric.strip()


def test_a_reasoning_model_can_judge(writer, tmp_path):
    def as_the_o_series(body):
        for name in {"max_tokens", "temperature", "top_p", "logprobs"} & body.keys():
            return 400, {"error": {"message": f"Unsupported parameter: '{name}'.", "param": name}}
        if body["max_completion_tokens"] < 500:
            return 200, {"choices": [{"message": {"content": ""}, "finish_reason": "length"}]}
        return "**A**" if rhyme_is_first(body) else "Text B."

    writer.script = as_the_o_series
    judge = load_reward("judge:It rhymes.", HostedModel(writer.url, "o3", "key", Journal.in_folder(tmp_path)))
    assert judge([QUESTION] * 2, ["cat dog", "cat hat"]) == [0, pytest.approx(math.log(9))]
    assert not any("max_tokens" in body for body in writer.bodies)


def test_a_server_that_knows_only_max_tokens_gets_that(writer, tmp_path):
    writer.script = lambda body: str(body["max_tokens"]) if "max_tokens" in body else (422, {"extra": list(body)})
    hosted = HostedModel(writer.url, "old", None, Journal.in_folder(tmp_path))
    assert hosted.answer([{"max_tokens": 5}], "test") == ["5"]


@pytest.mark.parametrize("key", [None, "its own"])
def test_what_is_set_for_openai_is_not_sent_to_another_server(writer, tmp_path, monkeypatch, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "s3cret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: s3cret\nAuthorization: Bearer s3cret")
    writer.script = lambda body: "Hello"
    Endpoint(writer.url, "large", key, Journal.in_folder(tmp_path)).answer([{}], "test")
    assert "s3cret" not in str(writer.headers)
    assert writer.headers["Authorization"] == f"Bearer {key or 'none'}"
