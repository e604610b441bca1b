"""Real programs, run on loopback."""

import contextlib
import json
import socket
import subprocess
from pathlib import Path

import httpx
import yaml

ROOT = Path(__file__).parents[3]
CHART = ROOT / "helm"


def run(*command, check=True, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


@contextlib.contextmanager
def running(log, *command, **options):
    with log.open("a") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(60)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def status(url, **options):
    try:
        return httpx.get(url, **options).status_code
    except httpx.TransportError:
        return None


def render(values, check=True):
    """The chart's objects by kind, without the dashboard's ConfigMap."""
    result = run("helm", "template", "counterpoint", CHART, "-f", "-", input=json.dumps(values), check=check)
    if result.returncode:
        return result.stderr
    objects = [each for each in yaml.safe_load_all(result.stdout) if each]
    return {each["kind"]: each for each in objects if not each["metadata"]["name"].endswith("-dashboard")}
