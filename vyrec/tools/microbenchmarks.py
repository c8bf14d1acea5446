"""Kernels that only read memory or only multiply. They are `vec` IR, and compile and run as a model's do."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import IntegerType, ModuleOp, f32, i32
from xdsl.ir import Block

from vyrec.dialects import amx, exec, matrix, nn, vec
from vyrec.dialects.buffer import Buffer
from vyrec.dialects.emitter import Value, Variable
from vyrec.dialects.module import configure
from vyrec.dialects.vec_emitter import VecEmitter
from vyrec.formats.catalogue import U32
from vyrec.passes.vec.vectorise.dots.product import CACHE_LINE
from vyrec.targets import Target

PREFETCH_BYTES = 8192
"""On their way to a core, over all its streams."""
SUMS, TILE_SUMS, STEPS = 12, 6, 4096


def task_bytes(target: Target) -> int:
    """No power of two for a core, so that its streams fall in different sets of its cache."""
    return (1 << 18) + 8 * CACHE_LINE if target.runs_task_ranges else 1 << 15


@dataclass(frozen=True)
class Task:
    """Emits the work of one task. The data is cut into equal streams, and the next task goes on in each of them."""

    e: VecEmitter
    target: Target
    data: Value
    number: Value
    tasks: int
    """That cover the data."""

    @property
    def start(self) -> Value:
        return self.number * task_bytes(self.target)

    def lines(self, streams: int, carry: list[Variable]) -> Iterator[Value]:
        """The offsets of the cache lines, or of the longer loads, that it takes from the first stream."""
        step, length = (
            max(self.e.lanes * max(self.target.widest_load, 4), CACHE_LINE),
            task_bytes(self.target) // streams,
        )
        for line in self.e.loop(0, length // step, carry):
            yield self.number * length + line * step

    def vectors(self, offset: Value, ahead: int) -> list[Value]:
        e, size = self.e, self.target.widest_load
        if size:
            return e.insert(vec.LoadWordsOp.of([e.vector(i32)] * (size // 4), self.data.ssa, offset.ssa))
        e.emit(vec.PrefetchOp, None, self.data, offset, plus=ahead)
        return [e.load(e.vector(i32), self.data, offset, plus=plus) for plus in range(0, CACHE_LINE, 4 * e.lanes)]

    def fill(self) -> None:
        """Pages that were never written, or that are equal, may all be one page of memory."""
        e = self.e
        for offset in self.lines(1, []):
            e.store(e.lane_numbers() + e.splat(offset.to(i32)), self.data, offset)

    def read(self, streams: int) -> Value:
        total, apart = Variable(self.e.lane_numbers()), self.tasks * task_bytes(self.target) // streams
        for offset in self.lines(streams, [total]):
            lines = (self.vectors(offset + stream * apart, PREFETCH_BYTES // streams) for stream in range(streams))
            first, *others = (vector for line in lines for vector in line)
            total.value += sum(others, first)
        return total.value

    def multiply(self, is_narrow: bool = False) -> Value:
        if self.target.has_mma:
            return self.multiply_matrices(*self.target.matrix)
        e, kind = self.e, "mmla" if self.target.has_mmla else self.target.byte_dot
        factor, ones = e.load(e.vector(i32), self.data, self.start), e.constant(0x00010001, i32)
        sums = [Variable(factor + number) for number in range(SUMS)]
        for _ in e.loop(0, STEPS, sums):
            for total in sums:  # Each is its own operand, so that no product can leave the loop.
                if kind == "maddubs" and is_narrow:
                    total.value = e.dot("add_pairs", total.value, e.dot(kind, total.value, factor))
                elif kind == "maddubs":
                    total.value += e.dot("widen_pairs", e.dot(kind, total.value, factor), ones)
                else:
                    total.value = e.dot(kind, total.value, total.value, factor)
        return sum((total.value for total in sums), factor)

    def multiply_floats(self, in_pairs: bool = False) -> Value:
        e = self.e
        word = e.load(e.vector(i32), self.data, self.start) & 1 | 0x3C003C00  # Small, but not subnormal, in both forms.
        factor = word.bitcast(f32)
        sums = [Variable(factor + number) for number in range(SUMS)]
        for _ in e.loop(0, STEPS, sums):
            for total in sums:
                if in_pairs:
                    total.value = e.dot("bf16_pairs", total.value, word, word)
                else:
                    total.value = factor.fma(factor, total.value)
        return sum((total.value for total in sums), factor).bitcast(i32)

    def multiply_int16(self) -> Value:
        e = self.e
        factor = e.load(e.vector(i32), self.data, self.start)
        sums = [Variable(factor + number) for number in range(SUMS)]
        for _ in e.loop(0, STEPS, sums):
            for total in sums:
                total.value += e.dot("widen_pairs", total.value, factor)
        return sum((total.value for total in sums), factor)

    def multiply_tiles(self, kind: str) -> Value:
        """Whole tiles that never leave the registers. They are not zeros, on which the unit would run cooler."""
        e, zero = self.e, self.e.scalar(0)
        rows = e.emit(vec.LocalOp, vec.pointer, size=amx.ROWS * amx.ROW_BYTES)
        for row in e.loop(0, amx.ROWS):
            noise = (e.lane_numbers() + e.splat(row.to(i32))) * 0x3779B1 & 0x007F007F
            e.store(noise | 0x3C003C00, rows, row * amx.ROW_BYTES)
        e.emit(amx.ConfigureOp, None, shapes=((amx.ROWS, amx.ROW_BYTES),) * amx.TILES)
        for tile in range(TILE_SUMS, amx.TILES):
            e.emit(amx.LoadOp, None, rows, zero, tile=tile, stride=amx.ROW_BYTES)
        for _ in e.loop(0, STEPS * SUMS // TILE_SUMS):
            for tile in range(TILE_SUMS):
                e.emit(amx.DotOp, None, tile=tile, a=TILE_SUMS, b=TILE_SUMS + 1, kind=kind)
        e.emit(amx.StoreOp, None, rows, zero, tile=0, stride=amx.ROW_BYTES)
        e.emit(amx.ReleaseOp, None)
        return e.load(e.vector(i32), rows)

    def multiply_matrices(self, rows: int, columns: int, depth: int) -> Value:
        e, stride = self.e, 4 * max(rows, columns, depth)
        shared, zero = e.emit(vec.LocalOp, vec.pointer, size=(SUMS + stride) * stride, unit=16), e.scalar(0)

        def tile(*form: object, number: int = 0) -> Value:
            type = matrix.Fragment(matrix.Form(*form))  # type: ignore[arg-type]
            return e.emit(matrix.LoadOp, type, shared, zero, plus=number * stride, stride=stride)

        a, b = tile("a", rows, depth), tile("b", depth, columns)
        sums = [Variable(tile("sum", rows, columns, number=number)) for number in range(SUMS)]
        for _ in e.loop(0, STEPS, sums):
            for total in sums:
                total.value = e.emit(matrix.FmaOp, total.value.type, a, b, total.value)
        for number, total in enumerate(sums):
            e.emit(matrix.StoreOp, None, shared, zero, total.value, plus=number * stride, stride=stride)
        return e.load(e.vector(i32), shared, self.start % (SUMS * stride))


def reads_for(target: Target) -> dict[str, int]:
    """Each one's count of streams. Which keeps the most reads in flight differs among CPUs."""
    return {f"read{streams}": streams for streams in ((2, 4, 8) if target.runs_task_ranges else (4,))}


def work_for(target: Target) -> dict[str, Callable[[Task], Value | None]]:
    work: dict[str, Callable[[Task], Value | None]] = {"fill": Task.fill}
    work |= {name: partial(Task.read, streams=streams) for name, streams in reads_for(target).items()}
    work |= {"multiply": Task.multiply, "floats": Task.multiply_floats}
    if target.has_bf16_dot:
        work["bf16"] = partial(Task.multiply_floats, in_pairs=True)
    elif target.has_int16_dot:
        work["bf16"] = Task.multiply_int16
    if target.has_amx:
        work |= {
            "multiply": partial(Task.multiply_tiles, kind="int8"),
            "bf16": partial(Task.multiply_tiles, kind="bf16"),
        }
    if target.byte_dot == "maddubs":
        work["narrow"] = partial(Task.multiply, is_narrow=True)
    return work


def task_operations(work: str, target: Target) -> int:
    if work == "multiply" and target.has_mma:
        products = math.prod(target.matrix)
    else:
        products = target.lanes * {"floats": 1, "bf16": 2}.get(work, 8 if target.has_mmla else 4)
    if target.has_amx and work != "floats":
        products *= amx.ROWS * amx.ROW_BYTES // 4
    return 2 * products * SUMS * STEPS


def kernel(name: str, target: Target, covering: int) -> vec.FunctionOp:
    scalars = [IntegerType(target.index_bits)] * (3 if target.runs_task_ranges else 1)
    e = VecEmitter(Block(arg_types=[vec.pointer, *scalars]), target.lanes, scalars[0])
    data, tasks, *span = e.arguments
    begin, end = span or (e.system("task"), (e.system("task") + 1).min(tasks))
    for number in e.loop(begin, end):
        task = Task(e, target, data, number % covering, covering)
        if (result := work_for(target)[name](task)) is not None:
            e.store(result, data, task.start)
    return e.finish(name, tasks, role="kernel", sizes=[name])


def microbenchmarks(target: Target, covering: int) -> ModuleOp:
    """One program, whose named sizes say how many tasks of each work to run. So many tasks cover its data."""
    data = exec.AllocOp.of(Buffer.of(nn.Tensor.of([covering, task_bytes(target) // 4], U32)), offset=0)
    body, names = Block([data]), list(work_for(target))
    for name in names:
        body.add_ops([exec.DispatchOp.of(None, [], [data.result], callee=name), exec.BarrierOp.of(None)])
    bounds = [(name, 2**31 - 1) for name in names]
    program = exec.ProgramOp.of(None, sym_name="peaks", inputs=[], outputs=[], bounds=bounds, body=body)
    configure(module := ModuleOp([*(kernel(name, target, covering) for name in names), program]), target=target)
    configure(module, stage="loop")
    return module
