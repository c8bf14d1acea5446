"""The limits of containers."""

import os

import pytest

from vyrec.runtime import machine

VERSION_2 = {
    "self": "0::/outer/inner",
    "outer/cpu.max": "250000 100000",
    "outer/inner/cpu.max": "max 100000",
    "outer/memory.max": "max",
    "outer/inner/memory.max": "5000",
    "outer/inner/memory.stat": "anon 1000\nfile 3000",
}
VERSION_1 = {
    "self": "2:cpu,cpuacct:/job\n1:memory:/job",
    "cpu,cpuacct/cpu.cfs_quota_us": "-1",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
    "cpu,cpuacct/job/cpu.cfs_quota_us": "300000",
    "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
    "memory/job/memory.limit_in_bytes": "5000",
    "memory/job/memory.stat": "total_rss 1000",
}
THROTTLED = VERSION_2 | {"outer/inner/memory.max": "9000", "outer/inner/memory.high": "5000"}
THROTTLED_PARENT = VERSION_2 | {
    "outer/inner/memory.max": "max",
    "outer/inner/memory.high": "max",
    "outer/memory.high": "7000",
    "outer/memory.stat": "anon 2000\nfile 4000\nshmem 1000",
}
HIDDEN_PARENT = VERSION_1 | {
    "memory/job/memory.limit_in_bytes": "9223372036854771712",
    "memory/job/memory.soft_limit_in_bytes": "10",
    "memory/job/memory.stat": "hierarchical_memory_limit 5000\ntotal_rss 1000",
}
IN_A_CONTAINER = VERSION_1 | {"self": "2:cpu,cpuacct:/docker/a b/job\n1:memory:/docker/a b/job"}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2, THROTTLED, THROTTLED_PARENT, HIDDEN_PARENT, IN_A_CONTAINER])
def test_the_tightest_cgroup_decides(tmp_path, monkeypatch, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIPS", tmp_path / "self")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    assert (machine.usable_cores(), machine.available_memory()) == (3, 4000)
