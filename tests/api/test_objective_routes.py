"""Changing objectives on a running server, and pairs that come with a request."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from counterpoint import Request, RequestError
from counterpoint.cli import main
from counterpoint.objectives.files import Objective, read_objective
from counterpoint.prepare.frontend import Frontend
from counterpoint.prepare.policy import Policy
from counterpoint.settings import EngineSettings
from support.calls import PIRATE, QUESTION, complete, post, refusal, text_of
from support.models import SMOL
from support.oracle import PROMPTS
from support.servers import serving, wait_until

ADMIN = {"Authorization": "Bearer admin"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("objectives")


@pytest.fixture(scope="module")
def live(folder, tiny_model):
    (folder / "base.yaml").write_text("expert: a\nadversary: b\n")
    flags = [
        "--objectives",
        folder,
        "--admin-key",
        "admin",
        "--allow-inline-objectives",
        "--default-preference",
        "base",
    ]
    with serving(tiny_model("llama"), *flags, key="user") as running:
        yield running


def expert_of(server, name):
    return server.http.get(f"/v1/objectives/{name}").json().get("expert")


def test_an_objective_is_added_under_load_used_and_removed_with_no_request_lost(live, folder):
    done = threading.Event()

    def keep_asking():
        texts = []
        while not done.is_set() or not texts:
            texts.append(text_of(complete(live, preference={"humor": 1})))
        return texts

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(keep_asking) for _ in range(4)]
        try:
            assert live.http.put("/v1/objectives/pirate", json=PIRATE, headers=ADMIN).status_code == 201
            assert complete(live, preference={"pirate": 1})["steering"]["weights"] == {"pirate": 1}
            fetched = live.http.get("/v1/objectives/pirate").json()
            assert live.http.put("/v1/objectives/pirate", json=fetched, headers=ADMIN).status_code == 200
            assert read_objective(folder / "pirate.yaml") == Objective(**PIRATE)
            assert live.http.delete("/v1/objectives/pirate", headers=ADMIN).json()["deleted"]
            assert "unknown objective" in refusal(post(live, preference={"pirate": 1}))["message"]
        finally:
            done.set()
    assert len({text for client in clients for text in client.result()}) == 1


def test_what_the_admin_routes_refuse(live, server, folder):
    assert refusal(server.http.put("/v1/objectives/x", json=PIRATE), 403)["code"] == "admin_off"
    assert refusal(live.http.put("/v1/objectives/x", json=PIRATE), 403)["code"] == "admin_key_required"
    refusal(live.http.delete("/v1/objectives/base"), 403)
    before = set(folder.parent.rglob("*.yaml"))
    for name in ("%2E%2E", "..%2Fx", "x.y", "X", "presets", "x%0A", "x" * 65):
        assert live.http.put(f"/v1/objectives/{name}", json=PIRATE, headers=ADMIN).status_code in (400, 404)
    assert "adversary" in refusal(live.http.put("/v1/objectives/x", json={"expert": "a"}, headers=ADMIN))["message"]
    assert "built in" in refusal(live.http.delete("/v1/objectives/formal", headers=ADMIN), 409)["message"]
    assert refusal(live.http.delete("/v1/objectives/base", headers=ADMIN), 409)["code"] == "objective_in_use"
    assert set(folder.parent.rglob("*.yaml")) == before


def test_a_running_request_finishes_on_the_prompts_it_began_with(live):
    live.http.put("/v1/objectives/moving", json=PIRATE, headers=ADMIN)
    fields = {"preference": {"moving": 1}, "max_tokens": 900, "ignore_eos": True}
    expected = text_of(complete(live, **fields))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(complete, live, **fields)
        wait_until(lambda: not live.is_idle())
        live.http.put("/v1/objectives/moving", json=PIRATE | {"expert": "Sing."}, headers=ADMIN)
        assert not running.done()
    assert text_of(running.result()) == expected != text_of(complete(live, **fields))


def test_a_configmap_swap_loads_and_a_broken_edit_keeps_the_last_good_version(live, folder):
    def swap_in(version, text):
        (folder / version).mkdir()
        (folder / version / "mapped.yaml").write_text(text)
        (folder / "..next").symlink_to(version)
        (folder / "..next").replace(folder / "..data")

    swap_in("..1", "expert: one\nadversary: b\n")
    (folder / "mapped.yaml").symlink_to("..data/mapped.yaml")
    wait_until(lambda: expert_of(live, "mapped") == "one")
    swap_in("..2", "expert: two\nadversary: b\n")
    wait_until(lambda: expert_of(live, "mapped") == "two")

    failures = live.metrics()["objective_reload_failures_total"]
    swap_in("..3", "expert: three\nadversary: b: c\n")
    wait_until(lambda: live.metrics()["objective_files_broken"] == 1)
    assert (expert_of(live, "mapped"), live.metrics()["objective_reload_failures_total"]) == ("two", failures + 1)
    assert "mapped.yaml:2" in live.log
    (folder / "mapped.yaml").unlink()
    wait_until(lambda: expert_of(live, "mapped") is None and not live.metrics()["objective_files_broken"])


def test_a_request_may_bring_its_own_pair_where_that_is_allowed(live, server, llm):
    inline = {"objectives": {"mine": PROMPTS["humor"]}, "preference": {"mine": 1}}
    assert text_of(complete(live, **inline)) == text_of(complete(live, preference={"humor": 1}))
    assert "--allow-inline-objectives" in refusal(post(server, **inline))["message"]
    assert "no weight" in refusal(post(live, objectives={"mine": PIRATE}))["message"]
    assert "is taken" in refusal(post(live, objectives={"humor": PIRATE}, preference={"humor": 1}))["message"]

    def frontend(**settings):
        policy = Policy(EngineSettings(allow_inline_objectives=True, **settings), llm.frontend.registry)
        return Frontend(llm.frontend.info, llm.frontend.registry, policy)

    assert [prompt.public_len for prompt in frontend().prepare(Request(messages=QUESTION, **inline)).prompts] == [0, 0]
    floored = frontend(min_weight=["harmless=0.3"], default_preference="witty")
    with pytest.raises(RequestError, match="minimum weight"):
        floored.prepare(Request(messages=QUESTION, **inline))
    assert "harmless" in floored.policy.needed


@pytest.mark.parametrize("where", ["folder", "server"])
def test_the_command(where, live, tmp_path):
    place = ["--objectives", str(tmp_path)] if where == "folder" else ["--url", live.url, "--admin-key", "admin"]

    def run(*words, status=0):
        result = CliRunner().invoke(main, ["objectives", *words, *place])
        assert result.exit_code == status, result.output
        return result.output

    pair = ["--expert", "Be \x1b[2Jbold.", "--adversary", "Be shy."]
    run("add", "bold", *pair, "--description", "Daring.")
    assert "exists already" in run("add", "bold", *pair, status=1)
    assert "adversary: Field required" in run("add", "other", "--expert", "a", status=1)
    assert "bold         Daring." in run("list")
    assert "\x1b" not in run("show", "bold")
    shown = run("show", "bold", "--contexts", "Hi", "--model", SMOL, "--placement", "tail")
    assert "<|im_start|>user\nHi\n\nBe shy.<|im_end|>\n<|im_start|>assistant\n" in shown
    run("remove", "bold")
    assert "no objective 'bold'" in run("show", "bold", status=1)


def test_writers_of_one_name_take_turns(live, folder):
    def put(index, **headers):
        body = PIRATE | {"expert": f"Writer {index}."}
        return live.http.put("/v1/objectives/contested", json=body, headers=ADMIN | headers)

    with ThreadPoolExecutor(8) as pool:
        created = list(pool.map(lambda index: put(index, **{"If-None-Match": "*"}), range(8)))
        statuses = [response.status_code for response in created]
        assert sorted(statuses) == [201] + [412] * 7
        assert expert_of(live, "contested") == f"Writer {statuses.index(201)}."
        assert [response.json()["expert"] for response in pool.map(put, range(8))] == [f"Writer {i}." for i in range(8)]
    assert expert_of(live, "contested") == read_objective(folder / "contested.yaml").expert


def test_a_server_that_steers_every_request_is_not_evaluated(live, tmp_path):
    flags = ["--url", live.url, "--api-key", "user", "--work-dir", str(tmp_path)]
    assert "no plain baseline" in CliRunner().invoke(main, ["evaluate", "formal", *flags]).output
