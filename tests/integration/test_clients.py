"""Each example in examples/clients, with its real client, against a real server."""

import os
import subprocess
from pathlib import Path

import pytest

from support.models import SMOL
from support.servers import serving, wait_until

ROOT = Path(__file__).parents[2]
RUNNERS = {".py": ROOT / ".venv/clients/bin/python", ".mjs": "node", ".sh": "sh"}
EXAMPLES = sorted(path for path in (ROOT / "examples/clients").iterdir() if path.suffix in RUNNERS)


@pytest.fixture(scope="module")
def server():
    with serving(SMOL, key="secret") as running:
        yield running


def run(server, *command):
    env = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "secret", "MODEL": server.model}
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    return subprocess.check_output(command, env=os.environ | env | offline, text=True, timeout=120)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_example_gets_a_steered_reply(server, example):
    before = server.log.count('"contexts": 4')
    assert len(run(server, RUNNERS[example.suffix], example).strip()) > 3
    wait_until(lambda: server.log.count('"contexts": 4') == before + 1)


def test_litellm_tells_the_errors_apart(server):
    code = """
import litellm, os
for options in ({"api_key": "wrong"}, {"max_tokens": 4000}):
    try:
        litellm.completion("openai/" + os.environ["MODEL"], [{"role": "user", "content": "a " * 5000}], **options)
    except Exception as error:
        print(type(error).__name__)
"""
    assert {"AuthenticationError", "ContextWindowExceededError"} <= set(run(server, RUNNERS[".py"], "-c", code).split())
