"""Each `loop` op, in terms of the vectors that hold its blocks."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

from xdsl.dialects import scf
from xdsl.dialects.builtin import ArrayAttr, f32, i1, i32, i64
from xdsl.ir import Attribute, Block, Operation, SSAValue

from vyrec.dialects import alu, exec, loop, vec
from vyrec.dialects.block import TilesType, broadcast, index
from vyrec.dialects.buffer import layout_of
from vyrec.dialects.emitter import Value, Variable
from vyrec.dialects.loop import WHOLE_PANEL
from vyrec.dialects.traversal import descendants
from vyrec.errors import CompileError
from vyrec.formats.kv_cache import CacheFormat
from vyrec.passes.vec.vectorise.affine import Index, IndexEmitter
from vyrec.passes.vec.vectorise.dots.generator import accumulate, accumulate_tiles
from vyrec.passes.vec.vectorise.dots.product import Product, flat
from vyrec.passes.vec.vectorise.gather import Gathered
from vyrec.passes.vec.vectorise.in_place import fetch, reader_of
from vyrec.passes.vec.vectorise.memory import Memory
from vyrec.passes.vec.vectorise.tensor_cores.copies import await_copies, copy_rows, prefetch_rows, publish
from vyrec.passes.vec.vectorise.tensor_cores.tiles import Tiles, can_tile
from vyrec.passes.vec.vectorise.unpacking import unpack
from vyrec.passes.vec.vectorise.workgroup import Workgroup
from vyrec.targets import Target

Registers = list[list[Any]]
"""A block: for each row, an `Index` or a `Value` for each vector of columns. A scalar stands for equal lanes."""

AFFINE: dict[type, Callable[[Index, Index], Index]] = {
    alu.AddOp: operator.add,
    alu.SubOp: operator.sub,
    alu.MulOp: operator.mul,
    alu.DivOp: operator.floordiv,
    alu.RemOp: operator.mod,
    alu.MinOp: Index.min,
}


def named_sizes(kernel: exec.KernelOp) -> list[str]:
    in_types = [size for argument in kernel.body.block.args for size in layout_of(argument).shape[1:]]
    asked = [op.named.data for op in descendants(kernel, loop.SizeOp) if op.result.first_use]
    return sorted({size for size in in_types + asked if isinstance(size, str)})


class KernelLowering:
    def __init__(self, kernel: exec.KernelOp, target: Target, alignments: Sequence[int]) -> None:
        self.kernel, self.target, self.names = kernel, target, named_sizes(kernel)
        buffers, grid = kernel.body.block.args, kernel.grid
        if grid is None:
            raise CompileError("a kernel must be tiled before it is vectorised")
        integer = {32: i32, 64: i64}[target.index_bits]
        lookups = {"permutes": target.looks_up_in_registers, "picks_bytes": target.has_fragment_layout}
        scalars = [*self.names, "begin", "end"] if target.runs_task_ranges else self.names
        block = Block(arg_types=[vec.pointer] * len(buffers) + [integer] * len(scalars))
        for argument, name in zip(block.args, [*(buffer.name_hint for buffer in buffers), *scalars], strict=True):
            argument.name_hint = name
        self.e = e = IndexEmitter(block, target.lanes, integer)
        self.sizes = dict(zip(self.names, map(e.affine, e.arguments[len(buffers) :]), strict=False))
        self.values: dict[SSAValue, Any] = {
            buffer: Memory(e, base, layout_of(buffer), self.sizes, min(alignment, target.widest_load), **lookups)
            for buffer, base, alignment in zip(buffers, e.arguments, alignments, strict=False)
        }
        self.warps: dict[SSAValue, tuple[int, ...]] = {}
        """Of each value in tiles: those of the `loop.zero_tiles` that it comes from."""
        self.tasks, self.workgroup = e.affine(0), Workgroup(e, loop.Ways(*grid.ways.data))
        self.place: tuple[Value, Index, Index] | None = None
        """The task's number, and its index and the count on the grid's last axis."""
        self.occupancy = grid.occupancy.data
        if self.workgroup.size > target.subgroups:
            raise CompileError(
                f"the schedule's ways need {self.workgroup.size} subgroups, but a task has {target.subgroups}"
            )

    def function(self) -> vec.FunctionOp:
        self.lower_all(self.kernel.body.block)
        settings = {"role": "kernel", "sizes": self.names, "subgroups": self.workgroup.size}
        settings["occupancy"] = self.occupancy
        function = self.e.finish(self.kernel.sym_name.data, self.tasks.value(), **settings)
        function.attributes["buffers"] = ArrayAttr(self.kernel.body.block.arg_types)  # To run it alone.
        for name in (name for name in (exec.SUMMARY, exec.STREAMS) if name in self.kernel.attributes):
            function.attributes[name] = self.kernel.attributes[name]
        return function

    def lower_all(self, block: Block) -> None:
        for op in block.ops:
            lower = KernelLowering.arithmetic if isinstance(op, alu.AluOp) else LOWERINGS.get(type(op))
            if lower is None:
                raise CompileError(f"{op.name} cannot be vectorised; a kernel must be tiled first")
            if (result := lower(self, op)) is not None:
                self.values[op.results[0]] = result

    # Blocks

    def shape(self, *types: Attribute) -> tuple[int, int]:
        """How many rows and vectors of a block one subgroup holds."""
        (rows, columns), ways = broadcast(types), self.workgroup.ways
        if columns > 1 and columns % (width := self.e.lanes * ways.columns):
            raise CompileError(f"a block of {columns} columns does not fill vectors of {width} lanes")
        if rows > 1 and rows % ways.rows:
            raise CompileError(f"a block of {rows} rows cannot be divided {ways.rows} ways")
        return max(rows // ways.rows, 1), max(columns // self.e.lanes // ways.columns, 1)

    def at(self, value: SSAValue, row: int = 0, vector: int = 0) -> Any:
        rows = self.values[value]
        vectors = rows[row if len(rows) > 1 else 0]
        return vectors[vector if len(vectors) > 1 else 0]

    def each(self, shape: tuple[int, int], values: Sequence[SSAValue | None], make: Callable[..., Any]) -> Registers:
        """`make` applied to the corresponding parts of `values`, which broadcast."""
        return [
            [make(*(None if v is None else self.at(v, row, vector) for v in values)) for vector in range(shape[1])]
            for row in range(shape[0])
        ]

    def typed(self, item: Index | Value, type: Attribute) -> Value:
        """A part of a block in the one type that every such part can have."""
        if broadcast([type])[1] == 1:
            return item.value() if isinstance(item, Index) else item
        return self.e.splat(item.narrow() if isinstance(item, Index) else item)

    def item(self, value: Value, type: Attribute) -> Index | Value:
        if alu.element_of(type) != index:
            return value
        return self.e.affine(value if alu.lanes_of(value.type) else value.to(self.e.index))

    def flatten(self, value: SSAValue) -> list[Value]:
        if isinstance(value.type, TilesType):
            return flat(self.values[value])
        rows = self.each(self.shape(value.type), [value], lambda item: self.typed(item, value.type))
        return [part for row in rows for part in row]

    def bind(self, values: Sequence[SSAValue], carried: Sequence[Variable]) -> None:
        parts = (variable.value for variable in carried)
        for value in values:
            if isinstance(value.type, TilesType):
                tiles = self.tiles(value)
                self.values[value] = self.each((tiles.down.count, tiles.across.count), [], lambda: next(parts))
            else:
                self.values[value] = self.each(
                    self.shape(value.type), [], lambda v=value: self.item(next(parts), v.type)
                )

    # Accumulators on tensor cores

    def tiles(self, value: SSAValue) -> Tiles:
        type = value.type
        assert isinstance(type, TilesType)
        if not can_tile(self.workgroup.ways, self.target, *type.data):
            raise CompileError(f"{type} needs cooperative matrices that divide it, and ways that divide only rows")
        return Tiles(self.workgroup, self.target, *type.data, self.warps[value])

    def zero_tiles(self, op: loop.ZeroTilesOp) -> Registers:
        self.warps[op.result] = op.warps.data
        return self.tiles(op.result).zeros()

    def scale_tiles(self, op: loop.ScaleTilesOp) -> Registers:
        self.warps[op.result] = self.warps[op.tiles]
        return self.tiles(op.tiles).scaled(self.values[op.tiles], self.flatten(op.factors))

    # Control

    def grid(self, op: loop.GridOp) -> None:
        counts = [self.at(count) for count in op.counts]
        self.tasks = math.prod(counts, start=self.e.affine(1))
        for task in self.own_tasks():
            rest = self.e.affine(task, below=self.tasks.largest)
            for count, argument in reversed(list(zip(counts, op.body.block.args, strict=True))):
                number, rest = (rest % count, rest // count) if argument.index else (rest, rest)
                self.values[argument] = [[number]]
            self.place = (task, self.at(op.body.block.args[-1]), counts[-1]) if counts else None
            self.lower_all(op.body.block)

    def own_tasks(self) -> Iterator[Value]:
        if self.target.runs_task_ranges:
            yield from self.e.loop(self.e.arguments[-2], self.e.arguments[-1])
            return
        with self.e.when((task := self.e.system("task")) < self.tasks.value()):
            yield task

    def spread(self, op: loop.SpreadOp) -> None:
        whole = self.workgroup
        self.workgroup = Workgroup(self.e, loop.Ways(columns=whole.size), whole)
        self.lower_all(op.body.block)
        self.workgroup = whole

    def for_loop(self, op: scf.ForOp) -> None:
        start, end, step = (self.at(bound) for bound in (op.lb, op.ub, op.step))
        if step.known != 1:
            raise CompileError("a loop must count in steps of 1")
        counter, *arguments = op.body.block.args
        carried = [Variable(part) for value in op.iter_args for part in self.flatten(value)]
        for initial, argument, result in zip(op.iter_args, arguments, op.results, strict=True):
            if initial in self.warps:
                self.warps[argument] = self.warps[result] = self.warps[initial]
        for iteration in self.e.loop(start.value(), end.value(), carried):
            self.values[counter] = [[self.e.affine(iteration, below=end.largest)]]
            self.bind(arguments, carried)
            self.lower_all(op.body.block)
            assert op.body.block.last_op is not None
            if list(map(self.warps.get, op.body.block.last_op.operands)) != list(map(self.warps.get, arguments)):
                raise CompileError("a loop must pass on tiles with the warps that they came with")
            passed_on = [part for value in op.body.block.last_op.operands for part in self.flatten(value)]
            for variable, part in zip(carried, passed_on, strict=True):
                variable.value = part
        self.bind(op.results, carried)

    # Arithmetic

    def arithmetic(self, op: Any) -> Registers:
        e, kind, element = self.e, type(op), alu.element_of(op.result.type)
        if isinstance(op, alu.ConstantOp):
            number = op.value.data
            return [[e.affine(number) if element == index else e.constant(number, f32 if element == f32 else i1)]]
        settings = {name: setting.data for name, setting in op.settings().items()}

        def apply(*items: Any) -> Index | Value:
            if element == index and kind in AFFINE:
                return AFFINE[kind](*items)
            wide = all(item.is_uniform if isinstance(item, Index) else not alu.lanes_of(item.type) for item in items)
            values = [(item.value() if wide else item.narrow()) if isinstance(item, Index) else item for item in items]
            scalar = (e.index if wide else i32) if element == index else f32 if element == f32 else i1
            operands, type = e.unify(scalar, *values)
            return self.item(e.pure(kind, type, *operands, **settings), element)

        return self.each(self.shape(op.result.type), op.operands, apply)

    def range(self, op: loop.RangeOp) -> Registers:
        e, workgroup, (rows, vectors) = self.e, self.workgroup, self.shape(op.result.type)
        if broadcast(op.result_types)[0] > 1:
            return [[workgroup.row + row * workgroup.ways.rows] for row in range(rows)]
        first = workgroup.column * (vectors * e.lanes) + Index(e, {}, stride=1)
        return [[first + vector * e.lanes for vector in range(vectors)]]

    def slice(self, op: loop.SliceOp) -> Registers:
        (rows, vectors), lanes = self.shape(op.result.type), self.e.lanes
        if op.column.data % lanes or (broadcast(op.result_types)[1] == 1) != (broadcast(op.operand_types)[1] == 1):
            raise CompileError(f"a slice must hold whole vectors of {lanes} lanes")
        if self.workgroup.ways.rows * self.workgroup.ways.columns > 1:
            raise CompileError("a block that is divided among subgroups cannot be sliced")
        top, left = op.row.data, op.column.data // lanes
        return [[self.at(op.x, top + row, left + vector) for vector in range(vectors)] for row in range(rows)]

    def swap_pairs(self, op: loop.SwapPairsOp) -> Registers:
        def swap(item: Any) -> Index | Value:
            x = self.typed(item, op.x.type)
            return self.item(self.e.swap_lanes(x, op.distance.data), op.x.type)

        (height, width), apart = self.shape(op.x.type), op.distance.data // self.e.lanes
        if apart and width % (2 * apart):
            raise CompileError(f"each subgroup must hold whole runs of {2 * op.distance.data} columns")
        if apart:
            return [[self.at(op.x, row, vector ^ apart) for vector in range(width)] for row in range(height)]
        return self.each((height, width), [op.x], swap)

    def reduce(self, op: loop.ReduceOp) -> Registers:
        e, span, type = self.e, op.span.data, op.x.type
        join = partial(e.binary, alu.REDUCTIONS[op.kind.data])

        def whole(vectors: list[Value]) -> Value:
            x = reduce(join, vectors)
            return e.pure(vec.ReduceOp, x.element, x, kind=op.kind.data) if alu.lanes_of(x.type) else x

        def in_runs(row: list[Value]) -> list[Value]:
            if span < e.lanes:
                distances = [1 << level for level in range(span.bit_length() - 1)]
                return [reduce(lambda x, distance: join(x, e.swap_lanes(x, distance)), distances, x) for x in row]
            if len(row) % (count := span // e.lanes):
                raise CompileError(f"each subgroup must hold whole runs of {span} columns")
            return [whole(row[at - at % count :][:count]) for at in range(len(row))]

        rows = self.each(self.shape(type), [op.x], lambda x: self.typed(x, type))
        if span:
            return [[self.item(x, type) for x in in_runs(row)] for row in rows]
        totals = list(map(whole, rows))
        totals = self.workgroup.join("columns", totals, join) if broadcast([type])[1] > 1 else totals
        return [[self.item(total, type)] for total in totals]

    def scan(self, op: loop.ScanOp) -> Registers:
        e, rows = self.e, []
        for row in self.each(self.shape(op.x.type), [op.x], lambda x: self.typed(x, op.x.type)):
            sums, total = [], e.constant(0, i32)
            for vector in row:
                before, run = e.splat(total), vector
                for distance in (1 << level for level in range(e.lanes.bit_length() - 1)):
                    other = e.swap_lanes(run, distance)
                    before, run = (e.lane_numbers() & distance).equals(0).select(before, before + other), run + other
                sums.append(before)
                total = total + e.pure(vec.ReduceOp, i32, vector, kind="add")
            earlier = self.workgroup.sum_of_earlier_columns(total)
            rows.append([e.affine(before + earlier) for before in sums])
        return rows

    # Memory

    def gather(self, op: loop.GatherOp) -> Memory:
        source, indices = self.values[op.source], self.values[op.indices]
        layout = layout_of(op.result)
        traits = {"permutes": source.permutes, "picks_bytes": source.picks_bytes, "source": source, "indices": indices}
        return Gathered(self.e, source.base, layout, self.sizes, source.alignment, **traits)

    def local(self, op: loop.LocalOp) -> Memory:
        layout = layout_of(op.result)
        unit = max(min(16 if layout.format.weights == 1 else 8, self.target.widest_load), 4)
        base = self.e.emit(vec.LocalOp, vec.pointer, size=layout.size({}), unit=unit)
        traits = {"is_swizzled": op.swizzled.data, "stores_bytes": self.target.has_byte_stores}
        traits["picks_bytes"] = self.target.has_fragment_layout and isinstance(layout.format, CacheFormat)
        return Memory(self.e, base, layout, self.sizes, unit if self.target.widest_load else 0, **traits)

    def load(self, op: loop.LoadOp) -> Registers:
        reader, field, shape = reader_of(self.values[op.buffer]), op.field.data, self.shape(op.result.type)
        if shape[0] >= 4 and self.target.loads_unaligned:
            reader.expect(field, (at for row in self.each(shape, op.indices, lambda *at: at) for at in row))

        def read(mask: Value | None, *at: Index) -> Index | Value:
            return self.item(reader.field(field, at, mask), op.result.type)

        return self.each(shape, [op.mask, *op.indices], read)

    def store(self, op: loop.StoreOp) -> None:
        def entry(item: Index | Value, mask: Value | None, *at: Index) -> tuple[Any, ...]:
            return at, item.narrow() if isinstance(item, Index) else item, mask

        entries = self.each(self.shape(*op.indices.types), [op.value, op.mask, *op.indices], entry)
        with self.workgroup.once(*broadcast(op.indices.types)):
            self.values[op.buffer].write(op.field.data, (entry for row in entries for entry in row))

    def rows_of(self, op: loop.CopyOp | loop.PrefetchOp) -> list[list[Index]]:
        return [[self.at(i, row) for i in op.indices] for row in range(self.shape(*op.indices.types)[0])]

    def copy(self, op: loop.CopyOp) -> None:
        rows, count = self.rows_of(op), None if op.count is None else self.at(op.count)
        copy_rows(self.workgroup, self.values[op.source], rows, self.values[op.destination], count, self.target)

    def unpack(self, op: loop.UnpackOp) -> Memory:
        matrix, copy, width = self.values[op.matrix], layout_of(op.result), self.shape(*op.indices.types)[1]
        vectors = [[self.at(i, 0, vector) for i in op.indices] for vector in range(width)]
        depth, axis = self.e.affine(copy.shape[-1]), len(op.indices) - 1
        settings: dict[str, Any] = {"unroll": 1, "prefetch": op.prefetch.data, "staged": 0, "terms": 1}
        walk = Product(self.e, self.workgroup, matrix, [], matrix, vectors, [None] * width, depth, axis, **settings)
        return unpack(walk, None if op.limit is None else self.at(op.limit), self.at(op.uses), copy)

    def pace(self, op: loop.DotOp) -> tuple[Value, Value] | None:
        """Only within a worker's run of tasks, and within one matrix, does a task ask for the next one's weights."""
        panels = layout_of(op.b).panels
        if not (op.ahead and op.pace and panels and self.place and self.target.runs_task_ranges):
            return None
        (task, column, columns), (begin, end) = self.place, self.e.arguments[-2:]
        start, length = (self.at(part).value() for part in (op.ahead, op.pace))
        is_first = task.equals(begin) | column.value().equals(0)
        is_last = (task + 1).equals(end) | (column + 1).value().equals(columns.value())
        is_own, others = start < WHOLE_PANEL, max(broadcast(op.b_indices.types)[1] // panels.rows - 1, 0)
        # A run's first task fetches all its own panels, and the later blocks of its last have only those to ask for.
        is_whole = (is_own & is_first) | ((start >= WHOLE_PANEL) & is_last)
        start = is_own.select(start, start + others * WHOLE_PANEL)
        return is_whole.select(0, start), is_whole.select(WHOLE_PANEL, length)

    def dot(self, op: loop.DotOp) -> Registers:
        height, width = shape = self.shape(*op.a_indices.types, *op.b_indices.types)
        if in_tiles := isinstance(op.result.type, TilesType):
            sums = [list(map(Variable, row)) for row in self.values[op.start]]
            self.warps[op.result] = self.warps[op.start]
        else:
            sums = self.each(shape, [op.start], lambda start: Variable(self.e.splat(start)))
        limit, together = (
            None if op.limit is None else self.at(op.limit),
            1 if broadcast(op.b_indices.types)[0] > 1 else height,
        )
        for top in range(0, height, together):
            product = Product(
                self.e,
                self.workgroup,
                a=self.values[op.a],
                rows=[[self.at(i, row) for i in op.a_indices] for row in range(top, top + together)],
                b=self.values[op.b],
                vectors=[[self.at(i, top, vector) for i in op.b_indices] for vector in range(width)],
                masks=[None] * width,
                depth=self.at(op.depth),
                b_axis=op.b_axis.data,
                unroll=op.unroll.data,
                prefetch=op.prefetch.data,
                staged=op.staged.data,
                terms=op.terms.data,
                method=op.method.data,
                warps=self.warps.get(op.result, op.warps.data),
                pace=self.pace(op),
                height=None if op.height is None or together < height else self.at(op.height),
            )
            if in_tiles:
                accumulate_tiles(product, sums, limit, self.target)
            else:
                accumulate(product, sums[top : top + together], limit, op.columns.data, self.target)
        return [[total.value for total in row] for row in sums]


LOWERINGS: dict[type[Operation], Callable[[KernelLowering, Any], Any]] = {
    scf.ForOp: KernelLowering.for_loop,
    scf.YieldOp: lambda self, op: None,
    loop.GridOp: KernelLowering.grid,
    loop.SpreadOp: KernelLowering.spread,
    loop.SizeOp: lambda self, op: [[self.sizes.get(op.named.data)]],
    loop.LocalOp: KernelLowering.local,
    loop.GatherOp: KernelLowering.gather,
    loop.ScanOp: KernelLowering.scan,
    loop.RangeOp: KernelLowering.range,
    loop.BroadcastOp: lambda self, op: self.values[op.x],
    loop.SliceOp: KernelLowering.slice,
    loop.SwapPairsOp: KernelLowering.swap_pairs,
    loop.ReduceOp: KernelLowering.reduce,
    loop.LoadOp: KernelLowering.load,
    loop.StoreOp: KernelLowering.store,
    loop.CopyOp: KernelLowering.copy,
    loop.AwaitCopiesOp: lambda self, op: await_copies(self.values[op.destination].base, self.target),
    loop.PrefetchOp: lambda self, op: prefetch_rows(self.values[op.source], self.rows_of(op), self.target),
    loop.PublishOp: lambda self, op: publish(self.values[op.matrix].base, self.target),
    loop.UnpackOp: KernelLowering.unpack,
    loop.DotOp: KernelLowering.dot,
    loop.FetchOp: lambda self, op: fetch(self.values[op.stack], self.at(op.matrix)),
    loop.ZeroTilesOp: KernelLowering.zero_tiles,
    loop.ScaleTilesOp: KernelLowering.scale_tiles,
    loop.UntileOp: lambda self, op: self.tiles(op.tiles).as_vectors(self.values[op.tiles]),
}
