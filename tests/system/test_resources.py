"""Memory and cores."""

import pytest

from counterpoint.system.resources import GIB, available_cores, available_memory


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
