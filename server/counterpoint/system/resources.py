"""What this process may use: memory and cores, container limits included, and a folder for caches."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

GIB = 2**30


def _control_groups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's cgroup and its ancestors, under cgroup v2 and v1."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / each for each in (group, *group.parents))


def _words(folder: Path, *names: str) -> list[str]:
    return [word for name in names if (folder / name).is_file() for word in (folder / name).read_text().split()]


def available_memory(root: Path = Path("/")) -> int:
    available = int(psutil.virtual_memory().available)
    for group in _control_groups("memory", root):
        limit = _words(group, "memory.max", "memory.limit_in_bytes")
        if limit and limit != ["max"]:
            words = _words(group, "memory.stat")
            stat = dict(zip(words[::2], map(int, words[1::2]), strict=True))
            # The page cache counts as usage, but is given up on demand.
            in_use = stat.get("anon", stat.get("total_rss", 0)) + stat.get("shmem", 0)
            available = min(available, int(limit[0]) - in_use)
    return max(available, 0)


def available_cores(root: Path = Path("/")) -> int:
    """Physical cores: a second thread on one adds nothing, and threads past a quota get throttled."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    for group in _control_groups("cpu", root):
        quota = _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if quota and quota[0] not in ("max", "-1"):
            cores = min(cores, max(1, math.floor(int(quota[0]) / int(quota[1]))))
    return cores


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "counterpoint")
