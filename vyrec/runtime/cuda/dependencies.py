"""Which earlier dispatches each one waits for, where counters take the place of the barriers between phases."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from vyrec.runtime.manifest import Operand


class Accesses(NamedTuple):
    reads: Sequence[Operand]
    writes: Sequence[Operand]
    early_reads: Sequence[Operand] = ()


class Waits(NamedTuple):
    """Dispatches by their numbers. None of a list follows from another of the same or the early one."""

    late: list[int]
    early: list[int]


Span = tuple[str, int, int]


def span_of(operand: Operand) -> Span:
    """Outside the arena, buffers have no size and are told apart by their starts."""
    return operand.region, operand.start, operand.start + max(operand.size, 1)


class Hazards:
    """Sets of dispatches are the bits of integers."""

    def __init__(self, dispatches: Sequence[Accesses]) -> None:
        spans = sorted({span_of(operand) for each in dispatches for operand in (*each.reads, *each.writes)})
        self._overlaps = {span: [span] for span in spans}
        for number, span in enumerate(spans):
            while (number := number + 1) < len(spans) and spans[number][:2] < (span[0], span[2]):
                self._overlaps[span].append(spans[number])
                self._overlaps[spans[number]].append(span)
        self._writers, self._users = defaultdict[Span, int](int), defaultdict[Span, int](int)

    def before(self, reads: Iterable[Operand], writes: Iterable[Operand] = ()) -> int:
        """A read comes after the writes of its memory, and a write after the reads too."""
        pairs = ((self._writers, reads), (self._users, writes))
        spans = ((known, span) for known, own in pairs for operand in own for span in self._overlaps[span_of(operand)])
        return reduce(or_, (known[span] for known, span in spans), 0)

    def add(self, number: int, dispatch: Accesses) -> None:
        for span in map(span_of, dispatch.writes):
            self._writers[span] |= 1 << number
        for span in map(span_of, (*dispatch.reads, *dispatch.writes)):
            self._users[span] |= 1 << number


def waits_of(dispatches: Sequence[Accesses], most: int) -> list[Waits]:
    """Where a list would have more than `most`, the earliest that it keeps waits for the rest."""
    hazards, waits = Hazards(dispatches), list[Waits]()
    implied: list[int] = []
    """For each dispatch, those that have ended when it has."""

    def fewest(needed: int) -> list[int]:
        found = []
        while needed:
            found.append(last := needed.bit_length() - 1)
            needed &= ~implied[last]
        if len(found) > most:
            keeper, excess = found[most - 1], found[most:]
            own = sum(1 << number for number in {*waits[keeper].late, *excess})
            waits[keeper] = waits[keeper]._replace(late=fewest(own))
            implied[keeper] |= implied_by(excess)
        return found[:most]

    def implied_by(numbers: Iterable[int]) -> int:
        return reduce(or_, map(implied.__getitem__, numbers), 0)

    for number, dispatch in enumerate(dispatches):
        early = fewest(hazards.before(dispatch.early_reads))
        late = fewest(hazards.before(dispatch.reads, dispatch.writes) & ~implied_by(early))
        waits.append(Waits(late, early))
        implied.append(implied_by(late + early) | 1 << number)
        hazards.add(number, dispatch)
    return waits
