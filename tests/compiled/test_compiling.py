"""Compiling, from the command line and in a server."""

import json
import re

import pytest
from click.testing import CliRunner

from counterpoint import LLM
from counterpoint.cli import main
from counterpoint.engine import compiler
from counterpoint.errors import InputError
from counterpoint.tuning.examples import GENERAL_QUERIES
from support.calls import QUESTION, complete, post
from support.models import SMOL
from support.servers import serving, wait_until

QUERIES = [f"Tell me about the number {number}." for number in range(20)]


def test_a_running_server_takes_up_what_the_command_compiles_on_a_real_model(tmp_path):
    steered = {"preference": {"formal": 1}, "steering": {"rule": "compiled"}, "max_tokens": 8}
    flags = ["--cache-dir", str(tmp_path), "--kv-cache-gib", "0.25"]
    with serving(SMOL, *flags, "--guard", "off") as server:
        response = post(server, **steered)
        assert (response.status_code, "counterpoint compile formal" in response.text) == (400, True)
        command = ["compile", "formal", "--model", SMOL, "--queries", GENERAL_QUERIES, "--count", "20"]
        result = CliRunner().invoke(main, command + flags)
        assert result.exit_code == 0, result.output
        assert 50 <= int(re.search(r"formal: compiled, with (\d+)%", result.output)[1]) <= 100
        steering = complete(server, **steered)["steering"]
    assert steering == {"weights": {"formal": 1}, "rule": "compiled", "contexts": 1, "guarded": False}


def test_the_default_rule_compiles_before_it_is_ready_and_whatever_changes_later(tiny_model, tmp_path):
    (folder := tmp_path / "objectives").mkdir()
    flags = ["--default-rule", "compiled", "--objectives", folder, "--cache-dir", tmp_path, "--guard", "off"]
    with serving(tiny_model("llama"), *flags, "--kv-cache-gib", 0.05) as server:

        def maps():
            return {path: path.stat().st_size for path in tmp_path.rglob("*.safetensors")}

        built_in = maps()
        assert len(built_in) == 7
        (folder / "loud.yaml").write_text(json.dumps({"expert": "Shout.", "adversary": "Whisper."}))
        next(iter(built_in)).write_bytes(b"damaged")
        wait_until(lambda: "loud" in server.http.get("/v1/objectives").text)
        assert complete(server, preference={"loud": 1})["steering"]["rule"] == "anchored"
        wait_until(lambda: len(maps()) == 8 and built_in.items() < maps().items(), 120)
        wait_until(server.is_idle)


def test_a_rejected_fit_fails_the_command_and_replaces_no_good_one(tiny_model, tmp_path, monkeypatch):
    real_fit, fidelities = compiler.fit, iter([0.1, 0.9, 0.15])
    monkeypatch.setattr(compiler, "fit", lambda *states: (real_fit(*states)[0], next(fidelities)))
    (tmp_path / "q.txt").write_text("\n".join(QUERIES))
    command = ["compile", "humor", "--model", tiny_model("llama"), "--cache-dir", tmp_path, "--kv-cache-gib", "0.05"]
    own = ["--queries", tmp_path / "q.txt"]
    for flags, exit_code, words in [(own, 1, "10%"), ([], 1, "10%"), (own, 0, "90%"), (own, 1, "15%"), ([], 0, "90%")]:
        result = CliRunner().invoke(main, list(map(str, command + flags)))
        assert (result.exit_code, words in result.output) == (exit_code, True), result.output


def test_bad_input_is_named_before_any_work(tiny_model, tmp_path):
    llm = LLM(tiny_model("llama"), guard="off", kv_cache_gib=0.05, cache_dir=tmp_path)
    with pytest.raises(InputError, match="there are 19"):
        llm.compile("humor", QUERIES[1:])
    with pytest.raises(InputError, match=r"query 21: .*context length"):
        llm.compile("humor", [*QUERIES, QUESTION[0]["content"] * 500])
    assert "no objective 'humour'" in CliRunner().invoke(main, ["compile", "humour"]).output


def test_a_server_that_cannot_keep_its_maps_says_so(tiny_model, tmp_path):
    (tmp_path / "compiled").touch()
    flags = ["--default-rule", "compiled", "--cache-dir", tmp_path, "--guard", "off", "--kv-cache-gib", 0.05]
    with pytest.raises(AssertionError, match="Error: Cannot keep compiled"), serving(tiny_model("llama"), *flags):
        pass
