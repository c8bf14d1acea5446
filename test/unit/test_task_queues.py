"""A persistent kernel's waits and queues, on random programs whose buffers share memory."""

import random
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest

from vyrec.runtime.cuda.dependencies import Accesses, Waits, waits_of
from vyrec.runtime.cuda.list_scheduling import Work, assign
from vyrec.runtime.cuda.timer import exclusive_times
from vyrec.runtime.manifest import Operand


def clash(first, second):
    def ends(operand):
        return operand.start + max(operand.size, 1)

    return any(a.region == b.region and a.start < ends(b) and b.start < ends(a) for a in first for b in second)


def must_follow(earlier, later):
    return clash(earlier.writes, later.reads + later.writes) or clash(earlier.reads, later.writes)


def random_program(rng):
    buffers = [Operand("arena", rng.randrange(400), 0, rng.randint(1, 12)) for _ in range(40)]
    buffers += [Operand(region, start, 0) for region in ("cache", "arguments") for start in range(4)]
    dispatches, works, phase, current = [], [], 0, []
    for _ in range(60):
        reads = rng.sample(buffers, rng.randint(0, 7))
        dispatch = Accesses(reads, rng.sample(buffers, 1), reads[: rng.choice((0, 0, 1, 4))])
        if any(must_follow(other, dispatch) for other in current):
            phase, current = phase + 1, []
        current.append(dispatch)
        dispatches.append(dispatch)
        works.append(Work(phase, rng.randint(1, 40), rng.randint(1, 4), rng.choice((0, 10**5, 10**7))))
    return dispatches, works


@pytest.mark.parametrize("most", [2, 8])
@pytest.mark.parametrize("seed", range(20))
def test_waits_order_every_hazard_and_cannot_deadlock(seed, most):
    dispatches, works = random_program(random.Random(seed))
    assignments = assign(works, waits_of(dispatches, most), 7, most)
    ended, selected = {}, {}
    for number, workgroups, (late, early) in assignments:  # A KeyError is a wait for a later entry of some queue.
        assert len(late) <= most >= len(early)
        assert 0 < len(set(workgroups)) == len(workgroups) <= works[number].tasks
        selected[number] = set(early).union(*(ended[each] for each in early))
        ended[number] = selected[number].union(late, *(ended[each] for each in late))
    for (first, earlier), (second, later) in combinations(enumerate(dispatches), 2):
        assert first in ended[second] or not must_follow(earlier, later)
        assert first in selected[second] or not clash(earlier.writes, later.early_reads)


def test_a_dispatch_waits_only_for_its_own_producers():
    x, a, b, y = (Operand("arena", 10 * number, 0, 10) for number in range(4))
    dispatches = [Accesses([], [x]), Accesses([x], [a]), Accesses([x], [b]), Accesses([x, a], [y]), Accesses([], [a])]
    assert [each.late for each in waits_of(dispatches, 8)] == [[], [0], [0], [1], [3]]


def test_the_critical_path_gets_the_idle_workgroups():
    works = [Work(0, 2, 1, 0), Work(1, 2, 1, 10**5), Work(1, 2, 1, 10**5), Work(2, 4, 1, 0)]
    waits = [Waits([], []), Waits([0], []), Waits([0], []), Waits([2], [])]
    workgroups = {each.number: each.workgroups.tolist() for each in assign(works, waits, 4, 8)}
    assert (workgroups[0], workgroups[2], workgroups[1]) == ([0, 1], [2, 3], [0, 1])


def test_a_profile_gives_overlapping_time_to_the_dispatch_that_reads_more():
    calls = [SimpleNamespace(phase=phase, weight_bytes=size) for phase, size in ((0, 0), (1, 5), (1, 50), (2, 0))]
    noted = np.array([[[10, 20], [0, 0]], [[0, 0], [10, 68]], [[20, 70], [0, 0]], [[70, 75], [68, 80]]])
    assert exclusive_times(noted, calls).tolist() == [10, 1, 50, 10]
