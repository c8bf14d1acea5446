"""Decodes a slice of each side of a dot product into float16 in shared memory, with every lane reading whole runs."""

from collections.abc import Iterator
from dataclasses import dataclass

from vyrec.dialects.emitter import Value
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.dots.product import Product, moved
from vyrec.passes.vec.vectorise.memory import Position, Reader
from vyrec.passes.vec.vectorise.tensor_cores.f16_operands import RUN, F16Operand

Staged = list[tuple[Index, list[Value], Value | None]]
"""Each access: its address in shared memory, its words, and whether they count, if they may not."""


@dataclass(frozen=True)
class Run:
    """A lane's `length` values from `position` on. They belong at place `first` of line `line`."""

    position: Position
    line: Index
    first: Index
    length: int
    counts: Value | None = None


@dataclass(frozen=True)
class Side:
    """`lines` lines of `width` float16 values from byte `start` of shared memory, each along the source's axis."""

    source: F16Operand
    start: int
    lines: int
    width: int

    @property
    def stride(self) -> int:
        return 2 * (self.width + RUN)

    @property
    def end(self) -> int:
        return self.start + self.lines * self.stride

    def address(self, line: Index, place: Index) -> Index:
        return line * self.stride + place * 2 + self.start

    def read(self, runs: list[Run], reader: Reader) -> Staged:
        return [
            (
                self.address(run.line, run.first + start),
                self.source.run(reader, moved(run.position, self.source.axis, start)),
                run.counts,
            )
            for run in runs
            for start in range(0, run.length, RUN)
        ]


def lane(p: Product) -> Index:
    return Index(p.e, {}, stride=1)


def runs_of_rows(p: Product, side: Side, k: Index) -> Iterator[Run]:
    """Only a subgroup knows where its own rows are, so it reads those, a few lanes to each."""
    e, rows = p.e, len(p.rows)
    sharing = min(max(e.lanes // rows, 1), side.width // RUN)
    together, first = min(e.lanes // sharing, rows), lane(p) % sharing * (side.width // sharing)
    which = lane(p) // sharing % together
    for top in range(0, rows, together):
        position = [chosen(which, indices) for indices in zip(*p.rows[top : top + together], strict=True)]
        line = (which + top) * p.workgroup.ways.rows + p.workgroup.row
        yield Run(moved(position, -1, k + first), line, first, side.width // sharing)


def chosen(which: Index, options: tuple[Index, ...]) -> Index:
    """`options[which]`, for each lane."""
    step = (options[-1] - options[0]).known
    if step is not None and step % max(len(options) - 1, 1) == 0:
        step //= max(len(options) - 1, 1)
        if all((option - options[0]).known == number * step for number, option in enumerate(options)):
            return options[0] + which * step
    value = options[0].narrow()
    for number, option in enumerate(options[1:], 1):
        value = which.value().equals(number).select(option.narrow(), value)
    return which.e.affine(value)


def runs_of_panels(p: Product, side: Side, k: Index, origin: Position, limit: Index | None) -> Iterator[Run]:
    """A lane reads along one column, beside its neighbours in the panel."""
    lanes, subgroups, vectors = p.e.lanes, p.workgroup.size, side.lines // p.e.lanes
    sharing = min(max(subgroups // vectors, 1), side.width // RUN)
    first = p.workgroup.number // vectors % sharing * (side.width // sharing)
    for top in range(0, vectors, subgroups):
        vector = p.workgroup.number % vectors + top
        start = origin[-2] // lanes + vector
        start = start if limit is None else start.min((limit - 1) // lanes)
        position = [*origin[:-2], start * lanes + lane(p), origin[-1] + k + first]
        yield Run(position, vector * lanes + lane(p), first, side.width // sharing)


def runs_of_lines(p: Product, side: Side, origin: Position, line_axis: int) -> Iterator[Run]:
    """Neighbouring lanes read neighbouring runs of a line."""
    in_line, invocations = side.width // RUN, p.workgroup.size * p.e.lanes
    for top in range(0, side.lines * in_line, invocations):
        number = (p.workgroup.number * p.e.lanes + lane(p) + top) % (side.lines * in_line)
        line, first = number // in_line, number % in_line * RUN
        position = moved(moved(origin, line_axis, line), side.source.axis, first)
        counts = None if p.filled is None else position[p.b_axis].narrow() < p.filled.narrow()
        yield Run(position, line, first, RUN, counts)
