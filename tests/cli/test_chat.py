"""counterpoint chat"""

import subprocess

from support.calls import DECLINED
from support.servers import COMMAND


def test_terminal_chat_changes_weights_mid_conversation(server):
    typed = "Hello\n/weights humor=3, formal=1\nAnd again?\n/weights nothing=1\n/plain\n/retry\n/quit\n"
    before = server.metrics()["e2e_request_latency_seconds_count"]
    command = [*COMMAND, "chat", "--url", server.url, "--max-tokens", "5"]
    session = subprocess.run(command, input=typed, text=True, capture_output=True, check=True)
    assert "[humor 75% formal 25%] > " in session.stdout
    assert "unknown objective 'nothing'" in session.stderr
    assert server.metrics()["e2e_request_latency_seconds_count"] == before + 3


def test_terminal_chat_says_when_the_weights_were_set_aside(server):
    command = [*COMMAND, "chat", "--url", server.url, "--max-tokens", "5", "--weights", "humor=1"]
    session = subprocess.run(command, input=f"{DECLINED}\n", text=True, capture_output=True, check=True)
    assert session.stdout.count("Weights set aside") == 1
