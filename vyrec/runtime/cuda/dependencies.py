"""Which earlier dispatches each one waits for, where counters take the place of the barriers between phases."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from vyrec.runtime.hazards import Hazards, Span
from vyrec.runtime.manifest import Operand


class Accesses(NamedTuple):
    reads: Sequence[Operand]
    writes: Sequence[Operand]
    early_reads: Sequence[Operand] = ()


class Waits(NamedTuple):
    """Dispatches by their numbers. None of a list follows from another of the same or the early one."""

    late: list[int]
    early: list[int]


def spans_of(operands: Iterable[Operand]) -> list[Span]:
    return [Span.of(operand.region, operand.start, operand.size) for operand in operands]


def waits_of(dispatches: Sequence[Accesses], most: int) -> list[Waits]:
    """Where a list would have more than `most`, the earliest that it keeps waits for the rest."""
    hazards = Hazards(span for each in dispatches for span in spans_of((*each.reads, *each.writes)))
    waits = list[Waits]()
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
        reads, writes, early_reads = map(spans_of, dispatch)
        early = fewest(hazards.before(early_reads))
        late = fewest(hazards.before(reads, writes) & ~implied_by(early))
        waits.append(Waits(late, early))
        implied.append(implied_by(late + early) | 1 << number)
        hazards.add(number, reads, writes)
    return waits
