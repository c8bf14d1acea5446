"""Which of this process's CPUs share a core, and which a NUMA node."""

import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

from vyrec.runtime import machine

SYSTEM = Path("/sys/devices/system")


class Node(NamedTuple):
    cpus: frozenset[int]
    workers: range

    def enter(self) -> None:
        """Keeps the calling thread on this node, where it then also gets the pages that it touches first."""
        with suppress(OSError):  # A sandbox may refuse, which costs only speed.
            os.sched_setaffinity(0, self.cpus)


def listed_in(path: Path) -> frozenset[int]:
    """The CPUs of a list such as `0-3,8`."""
    spans = (span.split("-") for word in machine.words(path) for span in word.split(","))
    return frozenset(cpu for ends in spans for cpu in range(int(ends[0]), int(ends[-1]) + 1))


def count_cores(cpus: Iterable[int]) -> int:
    return len({listed_in(SYSTEM / f"cpu/cpu{cpu}/topology/thread_siblings_list") | {cpu} for cpu in cpus})


def physical_cores() -> int:
    """The default number of workers. A second on a core adds no vector units, and halves its caches."""
    return min(count_cores(os.sched_getaffinity(0)), machine.usable_cores())


def nodes_for(workers: int) -> list[Node]:
    """Each has workers in proportion to its cores. The list is empty if one node would have them all."""
    usable = os.sched_getaffinity(0)
    nodes = sorted(filter(None, (listed_in(path) & usable for path in SYSTEM.glob("node/node*/cpulist"))), key=min)
    if len(nodes) < 2:
        return []
    cores = list(accumulate(map(count_cores, nodes), initial=0))
    shares = (range(*ends) for ends in pairwise(-(-workers * before // cores[-1]) for before in cores))
    found = [Node(cpus, share) for cpus, share in zip(nodes, shares, strict=True) if share]
    return found if len(found) > 1 else []
