"""The cores and memory that this process may use. In a container, that is less than the machine has."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    for group in control_groups("cpu"):
        match words(group / "cpu.max") or words(group / "cpu.cfs_quota_us") + words(group / "cpu.cfs_period_us"):
            case [quota, period] if quota.isdigit():
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def available_memory() -> int:
    available = psutil.virtual_memory().available
    for group in control_groups("memory"):
        match words(group / "memory.max") or words(group / "memory.limit_in_bytes"):
            case [limit] if limit.isdigit():
                # Cached files count as in use too, but they give way.
                entries = words(group / "memory.stat")
                usage = dict(zip(entries[::2], entries[1::2], strict=True))
                available = min(available, int(limit) - int(usage.get("anon") or usage.get("total_rss", "0")))
    return max(available, 0)


def control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and its ancestors, in either version of cgroups."""
    for membership in words(MEMBERSHIPS):
        match membership.split(":", 2):
            case [_, controllers, path] if not controllers or controller in controllers.split(","):
                group = Path(path.lstrip("/"))
                yield from (CGROUPS / controllers / folder for folder in (group, *group.parents))


def words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def show_bytes(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"
