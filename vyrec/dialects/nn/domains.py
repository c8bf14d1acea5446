"""Which contents of an operand are valid: the values of `NnOp.domains`.

`vyrec check` and `vyrec kernel` draw their sample inputs from these. A size may be a number or a name, as in a shape.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.utils.exceptions import VerifyException

from vyrec.dialects.nn.facts import Fact


class Domain(Fact):
    """The valid contents of an operand."""


@dataclass(frozen=True)
class Normal(Domain):
    """Any numbers. Samples have the standard deviation `1 / sqrt(fan_in)`, so that a matrix keeps its input's scale."""

    fan_in: int = 1


@dataclass(frozen=True)
class Positive(Domain):
    """Numbers above 0, such as divisors. Samples are near 1."""


@dataclass(frozen=True)
class Fraction(Domain):
    """Numbers between 0 and 1, such as gates."""


@dataclass(frozen=True)
class LogDecay(Domain):
    """Numbers below 0: the logarithms of factors that let a state decay."""


@dataclass(frozen=True)
class Index(Domain):
    """Integers from 0 to `below - 1`. With `distinct`, none repeats along the last axis, and `rising` sorts it."""

    below: int | str
    distinct: bool = False
    rising: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.below:
            raise VerifyException("no index is below 0")


@dataclass(frozen=True)
class Positions(Domain):
    """Each token's position in its sequence, which is less than `below` unless that is 0.

    The op works on blocks of `ratio` positions. From a KV length of `full` on it does all of its work: its window is
    full, and its top-k drops half of the rows.
    """

    ratio: int = 1
    full: int = 0
    below: int = 0


@dataclass(frozen=True)
class BlockTable(Domain):
    """The pages of each sequence, in a KV cache of so many `pages`. It is 0 for a layer that owns its cache."""

    pages: int | str = 0


@dataclass(frozen=True)
class BlockTableOffsets(Domain):
    """For each token, where its sequence starts in the block table."""


@dataclass(frozen=True)
class SlotMapping(Domain):
    """The slot of each position, in a sliding-window cache of so many `pages` with `rows` slots each.

    Both are 0 for a layer that owns its cache.
    """

    pages: int | str = 0
    rows: int = 0


@dataclass(frozen=True)
class SlotIndex(Domain):
    """For each token, its entry in the slot mapping."""


@dataclass(frozen=True)
class SegmentStarts(Domain):
    """The first token of each request segment."""


@dataclass(frozen=True)
class StatePages(Domain):
    """The block tables of recurrent states, each of `count` pages, in a cache of so many `pages`."""

    pages: int | str
    count: int


@dataclass(frozen=True)
class StateSources(Domain):
    """For each token, where the block table of the state before its segment starts."""


@dataclass(frozen=True)
class StateTargets(Domain):
    """For each token, where the block table for the state after it starts, or 0."""


@dataclass(frozen=True)
class TopKRows(Domain):
    """For each token, distinct KV rows that it sees, in rising order. If it sees too few, zeros follow."""


@dataclass(frozen=True)
class SortedPairs(Domain):
    """The token-expert pairs in the order of their `experts`: the first result of `nn.sort_by_expert`."""

    experts: int


@dataclass(frozen=True)
class ExpertOffsets(Domain):
    """The second result of `nn.sort_by_expert`, for so many `tokens` with `top_k` experts each."""

    tokens: int | str
    top_k: int


def narrowest(domains: Iterable[Domain]) -> Domain:
    """Of those that several ops state for one value. Among equals, the first."""

    def width(domain: Domain) -> tuple[int, float]:
        if isinstance(domain, Index):
            return (1, domain.below if isinstance(domain.below, int) else 0)
        return (2 if isinstance(domain, Normal) else 0, 0)

    return min(domains, key=width, default=Normal())
