"""Stands in for the kubelet: starts the rendered container, mounts its volumes and probes it."""

import base64
import contextlib
import tempfile
from pathlib import Path

import psutil

from support.servers import wait_until
from tests.integration.deploy import image
from tests.integration.deploy.programs import free_port, running, status


class Replica:
    def __init__(self, objects, venv, folder):
        self.pod = objects["Deployment"]["spec"]["template"]["spec"]
        (self.container,) = self.pod["containers"]
        self.venv, self.log, self.port = venv, folder / "log", free_port()
        self.url, self._stack = f"http://127.0.0.1:{self.port}", contextlib.ExitStack()
        self.volumes = {each["name"]: folder / each["name"] for each in self.pod["volumes"]}
        for path in self.volumes.values():
            path.mkdir(parents=True)
        self.project(objects["ConfigMap"])
        self.env = image.environment("runtime") | container_variables(self.container, objects)
        # Replicas here share one network, and should not be reachable from outside it.
        self.env |= {"COUNTERPOINT_HOST": "127.0.0.1", "COUNTERPOINT_PORT": str(self.port)}

    def project(self, config_map):
        """As the kubelet does: into a new folder, to which one link is then swapped."""
        folder = self.volumes["objectives"]
        version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
        for name, text in config_map["data"].items():
            (version / name).write_text(text)
        (folder / "..next").symlink_to(version.name)
        (folder / "..next").replace(folder / "..data")
        for name in config_map["data"].keys() - {each.name for each in folder.iterdir()}:
            (folder / name).symlink_to(f"..data/{name}")

    def prefix(self):
        assert self.container["securityContext"]["readOnlyRootFilesystem"]
        writable, readable = {}, {"/opt/venv": self.venv}
        for mount in self.container["volumeMounts"]:
            (readable if mount.get("readOnly") else writable)[mount["mountPath"]] = self.volumes[mount["name"]]
        user = self.pod["securityContext"]
        identity = ["--unshare-user", "--uid", user["runAsUser"], "--gid", user["runAsGroup"], "--cap-drop", "ALL"]
        return [*image.sandbox(writable, readable, self.env["HOME"]), *identity]

    def start(self):
        self._process = self._stack.enter_context(
            running(self.log, *self.prefix(), *self.container["command"], env=self.env)
        )

    def passes(self, probe):
        assert self._process.poll() is None, self.log.read_text()
        return status(self.url + self.container[probe]["httpGet"]["path"]) == 200

    def wait_until_started(self):
        wait_until(lambda: self.passes("startupProbe"), 400)

    def stop(self):
        if self._process.poll() is None:
            psutil.Process(self._process.pid).children()[0].terminate()  # the sandbox passes no signals on
        code = self._process.wait(self.pod["terminationGracePeriodSeconds"])
        self._stack.close()
        return code


def container_variables(container, objects):
    def value(variable):
        if "value" in variable:
            return variable["value"].replace("$$", "$")
        return base64.b64decode(objects["Secret"]["data"][variable["valueFrom"]["secretKeyRef"]["key"]]).decode()

    return {each["name"]: value(each) for each in container["env"]}
