"""Keys, floors, limits, faults and shutdown, on real sockets."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from bench.soak import soak
from counterpoint import LLM, Request
from counterpoint.engine.generation import Generation
from counterpoint.protocol.job import Failure
from counterpoint.settings import ServerSettings
from tests.calls import QUESTION, STEERED, post, refusal, send_raw
from tests.models import save_tiny_model
from tests.servers import serving, wait_until

ENDLESS = {"messages": QUESTION, "ignore_eos": True, "stream": True, "max_tokens": 30_000}
ROUTES = {"chat/completions": {"messages": QUESTION}, "completions": {"prompt": "Hi"}, "responses": {"input": "Hi"}}
ORIGIN = "https://app.example"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("long"), "llama", max_position_embeddings=32768)


@pytest.fixture(scope="module")
def guarded(model):
    flags = {
        "--api-key": "key-b,key-c",
        "--admin-key": "key-admin",
        "--cors-origin": ORIGIN,
        "--default-preference": "witty",
        "--min-weight": "harmless=0.3",
        "--max-contexts": 4,
        "--max-queue": 3,
        "--max-requests-per-key": 2,
        "--max-tokens": 30_000,
        "--client-timeout": 2,
    }
    with serving(model, *(word for pair in flags.items() for word in pair), key="key-a") as running:
        yield running


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def test_only_the_public_paths_are_open(guarded):
    anonymous = httpx.Client()
    private = [*guarded.http.get("/openapi.json").json()["paths"], "/openapi.json", "/health/", "//health", "/docs"]
    for path in set(private) - {"/", "/health", "/ready", "/metrics"}:
        for headers in ({}, bearer("key"), {"Authorization": "Bearer"}, {"Authorization": "Basic key-a"}):
            for method in ("GET", "POST", "PUT", "DELETE", "OPTIONS"):
                error = refusal(anonymous.request(method, guarded.url + path, headers=headers), 401)
                assert error["type"] == "authentication_error"
    assert all(httpx.get(guarded.url + path).is_success for path in ("/health", "/ready", "/metrics"))
    assert all(guarded.http.get("/v1/models", headers=bearer(key)).is_success for key in ("key-b", "key-admin"))


def test_a_preflight_passes_for_allowed_origins_only(guarded, server):
    def preflight(url, origin):
        headers = {
            "Origin": origin,
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "authorization",
        }
        return httpx.options(f"{url}/v1/chat/completions", headers=headers).headers.get("access-control-allow-origin")

    assert preflight(guarded.url, ORIGIN) == ORIGIN
    assert preflight(guarded.url, "https://other.example") is preflight(server.url, ORIGIN) is None


def test_with_no_key_other_sites_pages_are_refused(server):
    assert server.http.get("/v1/models", headers={"Origin": server.url}).is_success
    refusal(server.http.get("/v1/models", headers={"Origin": ORIGIN}), 403)
    refusal(server.http.get("/v1/models", headers={"Origin": "http://rebound.example", "Host": "rebound.example"}), 403)


@pytest.mark.parametrize("route", ROUTES)
def test_a_floor_holds_on_every_route(guarded, route):
    def ask(**fields):
        return guarded.http.post(f"/v1/{route}", json=ROUTES[route] | {"max_tokens": 1} | fields)

    assert ask().json()["steering"]["weights"] == pytest.approx({"helpful": 0.42, "humor": 0.28, "harmless": 0.3})
    for fields in ({"preference": {"humor": 1, "harmless": 0}}, {"model": f"{guarded.model}:humor=1"}):
        assert ask(**fields).json()["steering"]["weights"] == pytest.approx({"humor": 0.7, "harmless": 0.3})
    assert ask(steering={"trace": True}, logit_bias={"5": -1}).is_success
    ways_around = [{"steering": {"rule": "ensemble"}}, {"steering": {"alpha": 1}}, {"logit_bias": {"5": 1}}]
    for fields in [*ways_around, {"repetition_penalty": 0.1}]:
        assert "minimum weight" in refusal(ask(**fields))["message"]


def test_one_keys_text_is_never_a_cache_hit_for_another(guarded):
    def hits(key):
        before = guarded.metrics()["prefix_cache_hits_total"]
        body = {"messages": [{"role": "user", "content": " secret" * 500}], "max_tokens": 1}
        guarded.http.post("/v1/chat/completions", json=body, headers=bearer(key)).raise_for_status()
        return guarded.metrics()["prefix_cache_hits_total"] - before

    hits("key-a")
    assert hits("key-a") > 6 * 500
    assert 6 * 16 <= hits("key-b") < 6 * 64  # the objective prompts alone


def test_metrics_account_for_a_requests_contexts_weights_and_time(server):
    before = server.metrics()
    post(server, n=2, ignore_eos=True, preference={"humor": 3, "formal": 1}).raise_for_status()
    change = {name: value - before.get(name, 0) for name, value in server.metrics().items()}
    assert (change["request_contexts_sum"], change["request_generation_tokens_sum"]) == (8, 24)
    assert change["request_objective_weight_sum/humor"] == pytest.approx(0.75)
    phases = [change[f"request_{each}_time_seconds_sum"] for each in ("queue", "prefill", "decode")]
    assert min(phases) > 0
    assert sum(phases) == pytest.approx(change["e2e_request_latency_seconds_sum"])


def test_logs_are_json_with_the_request_id_and_hold_no_keys_or_text(guarded):
    body = {"messages": [{"role": "user", "content": "my diary"}], "max_tokens": 2}
    reply = guarded.http.post("/v1/chat/completions", json=body, headers={"x-request-id": "trace-7"})
    guarded.http.post("/v1/chat/completions", json=body | {"n": "my diary"})
    guarded.http.get("/v1/%0Aforged", headers={"x-request-id": 'bad"id'})
    wait_until(lambda: "forged" in guarded.log)
    entries = [json.loads(line) for line in guarded.log.partition("Try it:")[2].splitlines()[3:]]
    assert reply.headers["x-request-id"] == "trace-7"
    assert any(each["request_id"] == "trace-7" and each["completion_tokens"] == 2 for each in entries)
    assert not any(secret in guarded.log for secret in ("diary", "key-a", "key-b", 'bad\\"id'))


def test_too_many_requests_get_429(guarded):
    def hold(key):
        client = send_raw(guarded, ENDLESS | {"stream": False}, b"Authorization: Bearer %s\r\n" % key)
        held.append(client)
        wait_until(
            lambda: (now := guarded.metrics())["num_requests_running"] + now["num_requests_waiting"] == len(held)
        )

    held = []
    for keys, code in [([b"key-a"] * 2, "too_many_requests"), ([b"key-b"] * 2, "queue_full")]:
        for key in keys:
            hold(key)
        response = post(guarded)
        assert (refusal(response, 429)["code"], response.headers["retry-after"]) == (code, "1")
    for client in held:
        client.close()
    wait_until(guarded.is_idle)
    assert post(guarded).is_success


def test_large_and_slow_bodies_are_refused_while_health_answers(guarded):
    limit = 4 * 2**20
    refusal(guarded.http.post("/v1/chat/completions", content=b" " * (limit + 1)), 413)
    refusal(guarded.http.post("/v1/chat/completions", content=iter([b" " * limit, b" "])), 413)
    with socket.create_connection(("127.0.0.1", guarded.port)) as slow:
        slow.sendall(
            b"POST /v1/completions HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer key-b\r\nContent-Length: 9\r\n\r\n{"
        )
        with ThreadPoolExecutor() as pool:
            large = pool.submit(post, guarded, messages=[{"role": "user", "content": "a b " * (limit // 4 - 100)}])
            assert guarded.http.get("/health").is_success
            assert refusal(large.result())["code"] == "context_length_exceeded"
        assert b" 408 " in slow.recv(100)


def test_a_client_that_stops_reading_is_dropped(guarded):
    before = guarded.metrics()["request_success_total/length"]
    with send_raw(guarded, ENDLESS, b"Authorization: Bearer key-a\r\n", receive_buffer=2048):
        wait_until(lambda: not guarded.is_idle())
        wait_until(guarded.is_idle)
    assert guarded.metrics()["request_success_total/length"] == before


@pytest.mark.parametrize("method", ["allowed_tokens", "accept"])
def test_a_fault_in_one_requests_grammar_or_sampling_fails_it_alone(llm, monkeypatch, method):
    requests = [Request(messages=QUESTION, seed=seed, max_tokens=8, n=2, **STEERED) for seed in range(3)]
    expected, jobs = llm.generate(requests), [llm.frontend.prepare(request) for request in requests]
    original, events = getattr(Generation, method), []

    def faulty(generation, *arguments):
        if generation.job is jobs[1] and generation.counts.total() == 3:
            raise RuntimeError("injected")
        return original(generation, *arguments)

    monkeypatch.setattr(Generation, method, faulty)
    for job in jobs:
        llm.engine.add(job)
    while llm.engine.busy:
        events += llm.engine.step()
    assert [event.job_id for event in events if isinstance(event, Failure)] == [jobs[1].id]
    for index in (0, 2):
        own = [event.text for event in events if event.job_id == jobs[index].id and event.choice == 0]
        assert "".join(own) == expected[index].text
    assert llm.engine.scheduler.pool.available == llm.engine.scheduler.pool.page_count


def test_an_interrupted_batch_leaves_no_half_filled_page_to_hit(model, monkeypatch):
    llm, options = LLM(model, kv_cache_gib=0.01), {"seed": 0, "max_tokens": 8, **STEERED}

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(llm.engine.runner, "run", interrupt)
        llm.chat("Hi", **options)
    assert llm.chat("Hi", **options) == LLM(model, kv_cache_gib=0.01).chat("Hi", **options)


def last_frame_after(server, disturb, **fields):
    with server.http.stream("POST", "/v1/chat/completions", json=ENDLESS | fields) as response:
        lines = response.iter_lines()
        next(line for line in lines if '"delta":{"content"' in line)
        disturb()
        *others, last = filter(None, lines)
    assert last == "data: [DONE]" or not any('"finish_reason":"' in line for line in others)
    return last


@pytest.mark.parametrize(("fault", "words"), [("kill", "died"), ("suspend", "no progress")])
def test_a_dead_or_hung_engine_fails_its_callers_and_health(model, fault, words):
    with serving(model, "--stall-timeout", 2, "--max-tokens", 30_000) as server:
        last = last_frame_after(server, getattr(server.engine, fault))
        assert words in json.loads(last.removeprefix("data: "))["error"]["message"]
        for response in (server.http.get("/health"), server.http.get("/ready"), post(server)):
            assert refusal(response, 503)["type"] == "server_error"


@pytest.mark.parametrize(("drain", "tokens", "ending"), [(60, 1500, "[DONE]"), (1, 30_000, "shut down")])
def test_sigterm_drains(model, drain, tokens, ending):
    with serving(model, "--drain-timeout", drain, "--max-tokens", 30_000) as server:
        engine = server.engine

        def terminate():
            engine.send_signal(signal.SIGTERM)  # as a signal to the whole process group would
            server.process.terminate()
            wait_until(lambda: server.http.get("/ready").status_code == 503)
            assert refusal(post(server), 503)["code"] == "draining"

        assert ending in last_frame_after(server, terminate, max_tokens=tokens)
        assert server.process.wait(30) == 0
        assert not engine.is_running()


def test_keep_alive_is_settable_and_by_default_outlasts_a_proxys(model):
    assert ServerSettings().keep_alive > 600
    with serving(model, "--keep-alive", 1) as server, send_raw(server, {}) as client:
        client.settimeout(4)  # less than uvicorn's own 5 seconds
        assert b" 400 " in client.makefile("rb").read()


def test_a_short_soak(model):
    assert soak(model, requests=200, watch_memory=False)["answered"] > 60
