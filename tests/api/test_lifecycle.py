"""The server's life: starting, losing its engine, and shutting down."""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
from openai.types.chat import ChatCompletionChunk

from counterpoint.settings import ServerSettings
from support.calls import (
    QUESTION,
    complete,
    last_frame_after,
    post,
    refusal,
    send_raw,
    text_of,
)
from support.servers import COMMAND, engine_of, serving, wait_until


def test_a_dead_or_hung_engine_fails_its_callers_and_is_restarted_until_that_keeps_failing(long_model, tmp_path):
    shutil.copytree(long_model, tmp_path, dirs_exist_ok=True)
    with serving(str(tmp_path), "--stall-timeout", 2, "--max-tokens", 30_000) as server:
        expected = text_of(complete(server))

        def pause_the_http_process():
            server.process.send_signal(signal.SIGSTOP)
            time.sleep(3)
            server.process.send_signal(signal.SIGCONT)

        assert last_frame_after(server, pause_the_http_process, max_tokens=3000) == "data: [DONE]"
        assert server.metrics()["engine_restarts_total"] == 0

        for fault, words in [("kill", "died"), ("suspend", "no progress")]:
            engine = server.engine
            last = last_frame_after(server, getattr(engine, fault))
            assert words in json.loads(last.removeprefix("data: "))["error"]["message"]
            for response in (server.http.get("/ready"), post(server)):
                error = refusal(response, 503)
                assert (error["type"], error["code"]) == ("server_error", "engine_dead")
            assert (server.http.get("/health").status_code, server.metrics()["engine_up"]) == (200, 0)
            wait_until(server.is_ready, 120)
            assert (text_of(complete(server)), engine.is_running()) == (expected, False)
        assert (server.metrics()["engine_restarts_total"], server.metrics()["engine_up"]) == (2, 1)

        (tmp_path / "config.json").unlink()
        server.engine.kill()
        assert server.process.wait(120) == 1
        assert "restarts in a row" in server.log.splitlines()[-1]
        assert "no config.json" in server.log.splitlines()[-1]


@pytest.fixture
def loading(long_model, tmp_path):
    """A server whose engine never finishes loading, since its template is a pipe that nobody writes to."""
    os.mkfifo(template := tmp_path / "template.jinja")
    flags = ["--model", long_model, "--port", "0", "--chat-template", template, "--keep-alive", "1"]
    with subprocess.Popen([*COMMAND, "serve", *flags]) as process:
        engine = wait_until(lambda: engine_of(process))
        (listener,) = [each for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"]
        yield SimpleNamespace(process=process, engine=engine, port=listener.laddr.port)
        process.terminate()


def test_the_engine_ends_with_its_parent_in_the_middle_of_loading(loading):
    engine = loading.engine
    wait_until(lambda: any("libtorch" in each.path for each in engine.memory_maps()))
    loading.process.kill()
    wait_until(lambda: not engine.is_running() or engine.status() == psutil.STATUS_ZOMBIE)


def test_a_waiting_stream_gets_harmless_chunks_on_every_route(server):
    def first_frames(route, body, count):
        with server.http.stream("POST", f"/v1/{route}", json=body | {"stream": True, "max_tokens": 2}) as response:
            frames = (line.removeprefix("data: ") for line in response.iter_lines() if line.startswith(("data", ":")))
            return list(itertools.islice(frames, count))

    def stream_with_the_sdk():
        answer = {"format": {"type": "json_schema", "name": "answer", "schema": {"const": 7}}}
        with server.sdk.responses.stream(model=server.model, input="Hi", text=answer) as events:
            return events.get_final_response().output_text

    engine = server.engine
    engine.suspend()
    with ThreadPoolExecutor() as pool:
        try:
            by_sdk = pool.submit(stream_with_the_sdk)
            chat = pool.submit(first_frames, "chat/completions", {"messages": QUESTION}, 2)
            text = pool.submit(first_frames, "completions", {"prompt": "Hi"}, 1)
            events = first_frames("responses", {"input": "Hi"}, 3)
            (choice,) = ChatCompletionChunk.model_validate_json(chat.result()[-1], strict=True).choices
            assert (choice.delta.to_dict(), choice.finish_reason) == ({}, None)
            assert json.loads(text.result()[-1])["choices"][0]["text"] == ""
            assert json.loads(events[-1])["type"] == "response.in_progress"
        finally:
            engine.resume()
        assert by_sdk.result() == "7"


@pytest.mark.parametrize(("drain", "tokens", "ending"), [(60, 1500, "[DONE]"), (1, 30_000, "shut down")])
def test_sigterm_drains(long_model, drain, tokens, ending):
    with serving(long_model, "--drain-timeout", drain, "--max-tokens", 30_000) as server:
        engine = server.engine

        def terminate():
            engine.send_signal(signal.SIGTERM)  # as a signal to the whole process group would
            server.process.terminate()
            wait_until(lambda: server.http.get("/ready").status_code == 503)
            assert refusal(post(server), 503)["code"] == "draining"

        assert ending in last_frame_after(server, terminate, max_tokens=tokens)
        assert server.process.wait(30) == 0
        assert not engine.is_running()


def test_keep_alive_is_settable_and_by_default_outlasts_a_proxys(loading):
    assert ServerSettings().keep_alive > 600
    with send_raw(loading, {}) as answered, socket.create_connection(("127.0.0.1", loading.port)) as silent:
        for client in (answered, silent):
            client.settimeout(4)  # less than uvicorn's own 5 seconds
        assert (b'"loading"' in answered.makefile("rb").read(), silent.recv(1)) == (True, b"")
