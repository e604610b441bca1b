"""Installing and starting, and the one line that each failure gets."""

import http.server
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from counterpoint import LLM, Request, RequestError, StartupError
from counterpoint.settings import ServerSettings
from counterpoint.system.resources import GIB, available_cores, available_memory
from tests.models import save_tiny_model, tiny_config
from tests.servers import COMMAND, serving

ROOT = Path(__file__).parents[1]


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


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (tiny_config("llama", hidden_size=2**16, intermediate_size=2**22), "Too little memory"),
        (tiny_config("llama", num_hidden_layers=3), "lacks 16 of its weights"),
    ],
)
def test_a_model_that_cannot_be_served(tiny_model, tmp_path, config, words):
    shutil.copytree(tiny_model("llama"), tmp_path, dirs_exist_ok=True)
    config.save_pretrained(tmp_path)
    with pytest.raises(StartupError, match=words):
        LLM(tmp_path)


def test_longrope_is_served_only_where_requests_cannot_affect_each_other(tmp_path):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
    llm = LLM(save_tiny_model(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=256))
    with pytest.raises(RequestError, match="maximum context length is 256"):
        llm.generate([Request(messages=[{"role": "user", "content": " word" * 300}])])


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/app",
            "sys/fs/cgroup/pod/app/memory.max": "max",
            "sys/fs/cgroup/pod/memory.max": GIB,
            "sys/fs/cgroup/pod/memory.stat": f"anon {GIB // 4}\nfile {GIB // 2}",
            "sys/fs/cgroup/pod/app/cpu.max": "150000 100000",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": GIB,
            "sys/fs/cgroup/memory/memory.stat": f"total_rss {GIB // 4}",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": 100000,
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 100000,
        },
    ],
    ids=["v2", "v1"],
)
def test_container_limits_count(tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert (available_memory(tmp_path), available_cores(tmp_path)) == (GIB * 3 // 4, 1)


def test_the_http_process_loads_no_torch():
    code = "import sys, counterpoint.api.server, counterpoint.cli; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_wheel_serves_its_built_in_objectives_outside_the_checkout(tmp_path, tiny_model):
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True, capture_output=True)
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl")]
    subprocess.run(install, check=True, capture_output=True)
    (site / "counterpoint/prompts/marker.yaml").write_text(json.dumps({"expert": "a", "adversary": "b"}))
    env = {"PYTHONPATH": str(site), "HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": ""}
    with serving(tiny_model("llama"), env=env, cwd=tmp_path) as server:
        body = {
            "messages": [{"role": "user", "content": "Hi"}],
            "preference": {"humor": 1, "marker": 1},
            "max_tokens": 2,
        }
        assert server.http.post("/v1/chat/completions", json=body).json()["steering"]["contexts"] == 4
    assert list((tmp_path / "home").rglob("*.nbc")), "kernels are cached under HOME"
    assert not list(site.rglob("*.nbc")), "and not beside the code, which may be read-only"
