"""What can be checked of the Docker files with no engine, and the alerts' logic."""

import json
import os
from pathlib import Path

import pytest

from tests.integration.deploy.programs import ROOT, run


def test_the_dockerfile_lints_clean():
    assert run("dockerfile-utils", "lint", ROOT / "Dockerfile").stdout == ""


@pytest.mark.parametrize("override", [[], ["-f", "compose.gpu.yaml"]], ids=["cpu", "gpu"])
def test_the_compose_file_is_valid_and_needs_its_secrets(override):
    def config(**secrets):
        command = ["docker-compose", "-f", "compose.yaml", *override, "config", "--format", "json"]
        return run(*command, cwd=ROOT / "docker", env={"PATH": os.environ["PATH"], **secrets}, check=False)

    assert "COUNTERPOINT_API_KEY" in config(GRAFANA_PASSWORD="p").stderr
    services = json.loads(config(GRAFANA_PASSWORD="p", COUNTERPOINT_API_KEY="k").stdout)["services"]
    assert services["counterpoint"]["build"]["args"] == {"DEVICE": "cuda" if override else "cpu"}
    for service in services.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert all(Path(each["source"]).is_file() for each in service["volumes"] if each["type"] == "bind")


def test_the_alerts_fire_when_they_should_and_not_before():
    run("promtool", "test", "rules", Path(__file__).with_name("alerts.test.yaml"))
