"""A workgroup (CTA): the subgroups (warps) that share a task. On a CPU there is one."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import reduce

from vyrec.dialects import vec
from vyrec.dialects.alu import lanes_of
from vyrec.dialects.emitter import Value
from vyrec.dialects.loop import Ways
from vyrec.passes.vec.vectorise.affine import Index, IndexEmitter


class Workgroup:
    """Subgroup `(row, column, depth)` holds every `ways.rows`th row of a block, and a run of its columns.

    Subgroups that differ only in `depth` hold the same values, and divide the work of dot products.
    """

    def __init__(self, e: IndexEmitter, ways: Ways, whole: "Workgroup | None" = None) -> None:
        """`whole` is the same subgroups in other ways."""
        self.e, self.ways, self.size = e, ways, math.prod(ways)
        self.number: Index = (
            whole.number if whole else e.affine(0 if self.size == 1 else e.system("subgroup"), below=self.size)
        )
        self.strides = Ways(ways.columns * ways.depth, ways.depth, 1)
        self.row, self.column, self.depth = (self.number // s % n for s, n in zip(self.strides, ways, strict=True))
        self.scratches: dict[tuple[str, int], vec.LocalOp] = whole.scratches if whole else {}

    def scratch(self, purpose: str, size: int, unit: int = 4) -> Value:
        """Shared memory. Requests for one purpose get the same."""
        if (purpose, unit) not in self.scratches:
            self.scratches[purpose, unit] = vec.LocalOp.of(vec.pointer, size=size, unit=unit)
            self.e.insert_first(self.scratches[purpose, unit])
        local = self.scratches[purpose, unit]
        local.size = max(local.size, type(local.size)(size), key=lambda setting: setting.data)
        return Value(self.e, local.result)

    @contextmanager
    def once(self, rows: int, columns: int) -> Iterator[None]:
        """Lets one subgroup act, of those that hold the same part of a block of that shape."""
        copy = self.depth + (self.row if rows == 1 else 0) + (self.column if columns == 1 else 0)
        with nullcontext() if copy.known == 0 else self.e.when(copy.value().equals(0)):
            yield

    def sum_of_earlier_columns(self, value: Value) -> Value:
        """The sum of an integer over the subgroups whose columns come before this one's."""
        total = self.e.constant(0, value.type)
        for way, theirs in enumerate(self.share("columns", [value])[0][:-1]):
            total += (self.column.narrow() > way).select(theirs, 0)
        return total

    def join(self, axis: str, values: Sequence[Value], join: Callable[[Value, Value], Value]) -> list[Value]:
        """Each value, joined in a fixed order over the subgroups that differ on `axis`."""
        return [reduce(join, shared) for shared in self.share(axis, values)]

    def share(self, axis: str, values: Sequence[Value]) -> list[list[Value]]:
        """Each value, as each of the subgroups that differ on `axis` has it."""
        ways, stride, e = getattr(self.ways, axis), getattr(self.strides, axis), self.e
        if ways == 1:
            return [[value] for value in values]
        size = 4 * max(lanes_of(values[0].type), 1)
        shared = self.scratch("exchange", len(values) * self.size * size)
        first = self.number - self.number // stride % ways * stride

        def place(number: int, subgroup: Index) -> dict:
            return {"offset": (subgroup * size).value(), "plus": number * self.size * size}

        for number, value in enumerate(values):
            e.store(value, shared, **place(number, self.number))
        return [
            [e.load(value.type, shared, **place(number, first + way * stride)) for way in range(ways)]
            for number, value in enumerate(values)
        ]
