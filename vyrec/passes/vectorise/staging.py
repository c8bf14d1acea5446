"""Decodes a slice of each side of a dot product into float16 in shared memory, with every lane reading whole runs."""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.builtin import f32, i32

from vyrec.dialects import vec
from vyrec.dialects.emitter import Value
from vyrec.formats.catalogue import F16
from vyrec.passes.vectorise.affine import Index
from vyrec.passes.vectorise.memory import Memory, Position, Reader
from vyrec.passes.vectorise.product import Product, moved

RUN = 8
"""Halves in one access. Lines are padded by as many, so that they start in different banks."""
HEADROOM = 16.0
"""Decoded values are divided by this, so that float16 holds activations of up to a million."""


@dataclass(frozen=True)
class Run:
    """A lane's `length` values from `position` on. They belong at place `first` of line `line`."""

    position: Position
    line: Index
    first: Index
    length: int


@dataclass(frozen=True)
class Side:
    """`lines` lines of `width` halves from byte `start` of shared memory. A line runs along `axis` of the buffer."""

    memory: Memory
    axis: int
    start: int
    lines: int
    width: int

    @property
    def stride(self) -> int:
        return 2 * (self.width + RUN)

    @property
    def end(self) -> int:
        return self.start + self.lines * self.stride

    @property
    def headroom(self) -> float:
        return 1.0 if self.memory.layout.format is F16 else HEADROOM

    def address(self, line: Index, place: Index) -> Index:
        return line * self.stride + place * 2 + self.start

    def read(self, runs: list[Run]) -> list[tuple[Index, list[Value]]]:
        """The words of each access, with their address in shared memory."""
        reader = Reader(self.memory)
        return [
            (
                self.address(run.line, run.first + start),
                [self.pair(reader, moved(run.position, self.axis, start + at)) for at in range(0, RUN, 2)],
            )
            for run in runs
            for start in range(0, run.length, RUN)
        ]

    def pair(self, reader: Reader, position: Position) -> Value:
        both, e = (position, moved(position, self.axis, 1)), self.memory.e
        if self.memory.layout.format is F16:
            low, high = (self.memory.cells("value", at)[0] for at in both)
            if low.size == 4 or (self.memory.is_aligned(low.address, 4) and (high.address - low.address).known == 2):
                return e.splat(reader.word("value", position))
        halves = (e.splat(scaled(reader, at, 1 / self.headroom)) for at in both)
        return e.pure(vec.PairHalvesOp, e.vector(i32), *halves)


def scaled(reader: Reader, position: Position, factor: float) -> Value:
    """A value times `factor`, in one operation a code."""
    format = reader.memory.layout.format
    if not format.is_quantised:
        return reader.value(position) * factor
    used = [name for name in format.fields if name != "total"]
    fields = {name: reader.field(name, position).to(f32) for name in used}
    step = format.scale(fields) * factor
    shift = step * -format.zero if format.offset is None else format.offset(fields) * -factor - step * format.zero
    return fields["codes"].fma(step, shift) if format.zero or format.offset else fields["codes"] * step


def lane(p: Product) -> Index:
    return Index(p.e, {}, stride=1)


def runs_of_rows(p: Product, side: Side, k: Index) -> Iterator[Run]:
    """Only a member knows where its own rows are, so it reads those, a few lanes to each."""
    e, rows = p.e, len(p.rows)
    sharing = min(max(e.lanes // rows, 1), side.width // RUN)
    together, first = min(e.lanes // sharing, rows), lane(p) % sharing * (side.width // sharing)
    which = lane(p) // sharing % together
    for top in range(0, rows, together):
        position = [chosen(which, indices) for indices in zip(*p.rows[top : top + together], strict=True)]
        line = (which + top) * p.team.ways.rows + p.team.row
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
    lanes, members, vectors = p.e.lanes, p.team.size, side.lines // p.e.lanes
    sharing = min(max(members // vectors, 1), side.width // RUN)
    first = p.team.number // vectors % sharing * (side.width // sharing)
    for top in range(0, vectors, members):
        vector = p.team.number % vectors + top
        start = origin[-2] // lanes + vector
        start = start if limit is None else start.min((limit - 1) // lanes)
        position = [*origin[:-2], start * lanes + lane(p), origin[-1] + k + first]
        yield Run(position, vector * lanes + lane(p), first, side.width // sharing)


def runs_of_lines(p: Product, side: Side, origin: Position, line_axis: int) -> Iterator[Run]:
    """Neighbouring lanes read neighbouring runs of a line."""
    in_line, invocations = side.width // RUN, p.team.size * p.e.lanes
    for top in range(0, side.lines * in_line, invocations):
        number = (p.team.number * p.e.lanes + lane(p) + top) % (side.lines * in_line)
        line, first = number // in_line, number % in_line * RUN
        yield Run(moved(moved(origin, line_axis, line), side.axis, first), line, first, RUN)
