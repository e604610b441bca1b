"""The image without a container engine: its install steps, and a read-only root to run their result in."""

import os
import shlex
import shutil
from pathlib import Path

from tests.integration.deploy.programs import ROOT, run

# What lets this machine reach its package index and model hub.
_PASSED_ON = ("HF_", "PIP_", "SSL_", "REQUESTS_", "HTTP_", "HTTPS_", "NO_PROXY")


def instructions(*stages):
    stage = None
    for line in (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines():
        word, _, rest = line.partition(" ")
        stage = rest.rpartition(" AS ")[2] if word == "FROM" else stage
        if stage in stages:
            yield word, rest


def environment(*stages):
    given = {name: value for name, value in os.environ.items() if name.upper().startswith(_PASSED_ON)}
    pairs = [each for word, rest in instructions("base", *stages) if word == "ENV" for each in shlex.split(rest)]
    return given | {
        key: value.replace("$PATH", os.environ["PATH"]) for key, _, value in (p.partition("=") for p in pairs)
    }


def sandbox(writable, readable, directory):
    """A command prefix under which this machine's files are read-only. Mounts map a path inside to one outside."""
    mounts = {Path(path): ["--ro-bind", source] for path, source in readable.items()}
    mounts |= {Path(path): ["--bind", source] for path, source in writable.items()}
    opened = {parent for path in mounts for parent in path.parents}
    own = opened | mounts.keys() | {Path("/dev"), Path("/proc")}
    host = [each for folder in opened if folder.is_dir() for each in folder.iterdir() if each not in own]
    binds = [word for each in host for word in ("--ro-bind-try", each, each)]
    binds += [word for path, source in mounts.items() for word in (*source, path)]
    return ["bwrap", *binds, "--dev", "/dev", "--ro-bind", "/proc", "/proc", "--remount-ro", "/", "--chdir", directory]


def install(folder):
    """Run the build stages' steps as written, on this machine's Python. Returns the virtual environment."""
    stages = ("empty-venv", "torch-cuda", "build")
    writable = {path: folder / path[1:] for path in ("/src", "/opt/venv", "/scratch")}
    for path in writable.values():
        path.mkdir(parents=True)
    env = environment(*stages) | {"HOME": os.environ["HOME"], "TMPDIR": "/scratch"}
    for word, rest in instructions(*stages):
        if word == "COPY":
            *sources, target = rest.split()
            for source in (ROOT / each for each in sources):
                assert f"!{source.name}" in (ROOT / ".dockerignore").read_text().split()
                (shutil.copytree if source.is_dir() else shutil.copy)(source, writable["/src"] / target)
        elif word == "RUN":
            run(*sandbox(writable, {}, "/src"), "sh", "-c", rest, env=env)
    return writable["/opt/venv"]
