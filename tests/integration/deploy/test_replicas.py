"""Two replicas, installed as in the Dockerfile and started as in the chart, behind nginx and under Prometheus."""

import contextlib
import json
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
import yaml

from support.calls import QUESTION
from support.models import SMOL
from support.servers import wait_until
from tests.integration.deploy import image
from tests.integration.deploy.programs import CHART, ROOT, free_port, render, run, running, status
from tests.integration.deploy.replica import Replica, container_variables


def values(**objectives):
    settings = {"threads": 1, "kv-cache-gib": 0.1}
    return {"model": SMOL, "gpu": {"count": 0}, "settings": settings, "objectives": objectives}


@pytest.fixture(scope="module")
def objects():
    return render(values(captain={"expert": "You are a ship's captain.", "adversary": "You are a clerk."}))


@pytest.fixture(scope="module")
def replicas(objects, tmp_path_factory):
    venv = image.install(tmp_path_factory.mktemp("image"))
    first, second = (Replica(objects, venv, tmp_path_factory.mktemp("pod")) for _ in range(2))
    with contextlib.ExitStack() as stack:
        first.start()
        stack.callback(first.stop)
        wait_until(lambda: first.passes("livenessProbe"), 120)
        assert not first.passes("readinessProbe")  # it is downloading the model and compiling its kernels
        first.wait_until_started()
        shutil.copytree(first.volumes["home"], second.volumes["home"], symlinks=True, dirs_exist_ok=True)
        second.start()
        stack.callback(second.stop)
        second.wait_until_started()
        yield first, second


@pytest.fixture(scope="module")
def proxy(replicas, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("nginx"), free_port()
    config = (ROOT / "examples/nginx.conf").read_text()
    for old, new in zip((8000, 8001, 8002), (port, *(each.port for each in replicas)), strict=True):
        config = config.replace(f":{old}", f":{new}")
    paths = "".join(f"{each}_temp_path {each};" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(config.replace("http {", "http { access_log off;" + paths))
    command = ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr", "-g", "daemon off; pid nginx.pid;"]
    with running(folder / "log", *command):
        wait_until(lambda: status(f"http://127.0.0.1:{port}/ready") == 200)
        yield f"http://127.0.0.1:{port}"


@contextlib.contextmanager
def load(url, key):
    """Six clients that never retry. Yields the replies so far; any failure is raised at the end."""
    client, done, replies = openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0), threading.Event(), []

    def ask(streamed):
        extra = {"preference": {"captain": 1}, "ignore_eos": True}
        while not done.is_set():
            reply = client.chat.completions.create(
                model=SMOL, messages=QUESTION, max_tokens=12, stream=streamed, extra_body=extra
            )
            assert (list(reply)[-1] if streamed else reply).choices[0].finish_reason == "length"
            replies.append(reply)

    with ThreadPoolExecutor(6) as pool:
        clients = [pool.submit(ask, bool(index % 2)) for index in range(6)]
        try:
            yield replies
        finally:
            done.set()
            for each in clients:
                each.result()


def test_the_container_is_unprivileged_keyed_and_passes_its_checks(replicas, objects):
    replica = replicas[0]
    script = 'id -u; for each in / /tmp /opt/venv /etc/counterpoint "$HOME"; do touch $each/x && echo $each; done; true'
    assert run(*replica.prefix(), "sh", "-c", script, env=replica.env).stdout.split() == ["10001", "/home/counterpoint"]
    assert all(map(replica.passes, ["startupProbe", "livenessProbe", "readinessProbe"]))
    assert status(f"{replica.url}/v1/models") == 401
    headers = {"Authorization": f"Bearer {replica.env['COUNTERPOINT_API_KEY']}"}
    assert httpx.delete(f"{replica.url}/v1/objectives/captain", headers=headers).status_code == 403
    assert "tuning" in run(*replica.prefix(), "counterpoint", "evaluate", "humor", env=replica.env, check=False).stderr

    (health_check,) = (
        json.loads(rest.partition("CMD")[2]) for word, rest in image.instructions("runtime") if word == "HEALTHCHECK"
    )
    run(*replica.prefix(), *health_check, env=replica.env)
    assert run(*health_check, env=replica.env | {"COUNTERPOINT_PORT": str(free_port())}, check=False).returncode
    (helm_test,) = objects["Pod"]["spec"]["containers"]
    env = image.environment("runtime") | container_variables(helm_test, objects) | {"URL": replica.url}
    run(*replica.prefix(), *helm_test["command"], env=env)
    assert run(
        *replica.prefix(), *helm_test["command"], env=env | {"COUNTERPOINT_API_KEY": "x"}, check=False
    ).returncode


def test_no_request_is_lost_when_a_replica_restarts(replicas, proxy):
    def served(replica):
        return replica.log.read_text().count('"completion_tokens": 12')

    with load(proxy, replicas[0].env["COUNTERPOINT_API_KEY"]) as replies:
        wait_until(lambda: all(map(served, replicas)))
        assert replicas[0].stop() == 0
        before = served(replicas[0])
        replicas[0].start()
        replicas[0].wait_until_started()
        wait_until(lambda: served(replicas[0]) > before)
    wait_until(lambda: sum(map(served, replicas)) == len(replies))
    print(f"{len(replies)} requests, none lost")


def test_both_replicas_pick_up_a_changed_objective(replicas, proxy):
    headers = {"Authorization": f"Bearer {replicas[0].env['COUNTERPOINT_API_KEY']}"}
    body = {"messages": QUESTION, "preference": {"captain": 1}, "temperature": 0, "max_tokens": 8}

    def answers():
        replies = (httpx.post(f"{each.url}/v1/chat/completions", json=body, headers=headers) for each in replicas)
        return {each.json()["choices"][0]["message"]["content"] for each in replies}

    (before,) = answers()
    changed = render(values(captain={"expert": "You are a cheerful comedian.", "adversary": "You are a captain."}))
    for replica in replicas:
        replica.project(changed["ConfigMap"])
    wait_until(lambda: before not in answers())
    assert len(answers()) == 1
    assert status(f"{proxy}/metrics") == 404


def test_every_dashboard_and_alert_query_returns_data(replicas, proxy, tmp_path):
    config, url = yaml.safe_load((ROOT / "docker/prometheus.yaml").read_text()), f"127.0.0.1:{free_port()}"
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "1s"}
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [f"127.0.0.1:{each.port}" for each in replicas]
    (tmp_path / "prometheus.yaml").write_text(json.dumps(config))
    shutil.copy(CHART / "files/alerts.yaml", tmp_path)
    run("promtool", "check", "metrics", input=httpx.get(f"{replicas[0].url}/metrics").text)

    panels = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
    queries = [re.sub(r"\$(job|instance)", ".+", each["expr"]) for panel in panels for each in panel["targets"]]
    queries = [each.replace("$__rate_interval", "1m") for each in queries]
    # Each comparison by itself, as 0 or 1, since no alert should be firing.
    for rule in yaml.safe_load((tmp_path / "alerts.yaml").read_text())["groups"][0]["rules"]:
        parts = re.split(r" or | and ", re.sub(r"^\((.* and .* > 0)\)", r"\1", rule["expr"]))
        queries += [re.sub(r" (>|==) ", r" \1 bool ", each) for each in parts if not each.startswith("absent(")]

    def has_data(query):
        series = httpx.get(f"http://{url}/api/v1/query", params={"query": query}).json()["data"]["result"]
        return any(each["value"][1] != "NaN" for each in series)

    command = ["prometheus", "--config.file=prometheus.yaml", "--storage.tsdb.path=data", f"--web.listen-address={url}"]
    with running(tmp_path / "log", *command, cwd=tmp_path), load(proxy, replicas[0].env["COUNTERPOINT_API_KEY"]):
        wait_until(lambda: status(f"http://{url}/-/ready") == 200)
        with contextlib.suppress(AssertionError):
            wait_until(lambda: status(f"{proxy}/v1/models") == 401 and all(map(has_data, queries)), 40)
        assert [each for each in queries if not has_data(each)] == []
        assert not has_data("counterpoint_no_such_metric")
        rules = httpx.get(f"http://{url}/api/v1/rules").json()["data"]["groups"][0]["rules"]
        assert [each["health"] for each in rules] == ["ok"] * 4
