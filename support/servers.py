"""A real server in its own process, on a free loopback port."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import openai
import psutil
from prometheus_client.parser import text_string_to_metric_families

COMMAND = (sys.executable, "-m", "counterpoint")


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def engine_of(server_process):
    children = psutil.Process(server_process.pid).children()
    return next((child for child in children if "counterpoint.engine.process.child" in child.cmdline()), None)


class Server:
    def __init__(self, process, log_path, key, startup_seconds):
        self.process, self._log_path = process, log_path
        wait_until(lambda: "Try it" in self.log or process.poll() is not None, startup_seconds)
        assert process.poll() is None, self.log
        self.url = re.search(r"ready at (\S+)", self.log)[1]
        self.port = httpx.URL(self.url).port
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120)
        self.sdk = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key or "none", max_retries=0)
        self.model = self.sdk.models.list().data[0].id

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def engine(self):
        return engine_of(self.process)

    def metrics(self):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return {
            "/".join([sample.name.removeprefix("counterpoint_"), *sample.labels.values()]): sample.value
            for family in families
            for sample in family.samples
        }

    def is_ready(self):
        return self.http.get("/ready").is_success

    def is_idle(self):
        metrics = self.metrics()
        return not any(
            metrics[name] for name in ("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc")
        )


@contextlib.contextmanager
def serving(model, *flags, key=None, command=COMMAND, env=None, startup_seconds=300, **options):
    flags = [*flags, *(["--api-key", key] if key else [])]
    with tempfile.NamedTemporaryFile() as log:
        arguments = [*command, "serve", "--model", model, "--port", "0", *map(str, flags)]
        process = subprocess.Popen(arguments, stdout=log, stderr=log, env=os.environ | (env or {}), **options)
        try:
            yield Server(process, Path(log.name), key, startup_seconds)
        finally:
            process.terminate()
            process.wait(60)
