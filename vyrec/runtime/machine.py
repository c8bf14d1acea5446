"""The cores and memory that this process may use. In a container, that is less than the machine has."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIPS = Path("/proc/self/cgroup")
MEMORY_LIMITS = ("memory.high", "memory.max", "memory.limit_in_bytes")
"""Version 1's soft limit is none: like `memory.low`, it only says whose memory goes first when the host is short."""


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    for group in control_groups("cpu"):
        match words(group / "cpu.max") or words(group / "cpu.cfs_quota_us") + words(group / "cpu.cfs_period_us"):
            case [quota, period] if quota.isdigit():
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def available_memory() -> int:
    """Past `memory.high` a process is not killed, but throttled so hard that it seems stuck."""
    available = psutil.virtual_memory().available
    for group in control_groups("memory"):
        entries = words(group / "memory.stat")
        stat = dict(zip(entries[::2], entries[1::2], strict=True))
        limits = [word for name in MEMORY_LIMITS for word in words(group / name)]
        limits.append(stat.get("hierarchical_memory_limit", ""))  # Version 1's, of ancestors that a container hides.
        # Cached files count as in use too, but they give way.
        held = ("anon", "shmem") if "anon" in stat else ("total_rss", "total_shmem")
        used = sum(int(stat.get(name, 0)) for name in held)
        available = min([available, *(int(limit) - used for limit in limits if limit.isdigit())])
    return max(available, 0)


def control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and its ancestors, in either version of cgroups."""
    for membership in text_of(MEMBERSHIPS).splitlines():
        match membership.split(":", 2):
            case [_, controllers, path] if not controllers or controller in controllers.split(","):
                # A container may see the whole path of its group, but have only that group mounted.
                root, parts = CGROUPS / controllers, Path(path.lstrip("/")).parts
                endings = (Path(*parts[start:]) for start in range(len(parts)))
                group = next((ending for ending in endings if os.path.isdir(root / ending)), Path())
                yield from (root / folder for folder in (group, *group.parents))


def text_of(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def words(path: Path) -> list[str]:
    return text_of(path).split()


def show_bytes(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"
