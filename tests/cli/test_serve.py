"""The one line that each failure to start gets."""

import http.server
import os
import socket
import subprocess
import threading

import pytest

from counterpoint.settings import ServerSettings
from support.servers import COMMAND


def failure(*flags, **env):
    result = subprocess.run(
        [*COMMAND, "serve", *flags], env=os.environ | env, capture_output=True, text=True, timeout=120
    )
    (line,) = [line for line in result.stderr.splitlines() if not line.startswith("Loading")]
    assert result.returncode == 1
    return line


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo" if "gated" in self.path else "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD  # noqa: N815


@pytest.mark.parametrize(("model", "words"), [("some/gated", "it is gated"), ("some/typo", "no such folder, or model")])
def test_a_model_that_the_hub_refuses(model, words):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        assert words in failure("--model", model, "--port", "0", HF_ENDPOINT=f"http://127.0.0.1:{hub.server_port}")
        hub.shutdown()


def test_a_taken_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "address already in use" in failure(COUNTERPOINT_PORT=str(taken.getsockname()[1]))


def test_the_port_variable_that_kubernetes_injects_is_ignored():
    assert ServerSettings(port="tcp://127.0.0.1:80").port == 8000


def test_bad_flags(tmp_path):
    assert "--max-tokens" in failure("--max-tokens", "0")
    assert "No such file or directory" in failure("--port", "0", "--objectives", str(tmp_path / "missing"))
    assert "key is empty" in failure("--api-key", "")
    assert "needs --default-preference" in failure("--port", "0", "--min-weight", "harmless=0.3")
    assert "--default-preference: There is no preset" in failure("--port", "0", "--default-preference", "nope")
    assert "--no-auth" in failure("--host", "0.0.0.0")
