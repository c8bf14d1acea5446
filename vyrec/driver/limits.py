"""Measures what a machine can do at best, with generated code on the workers that models use."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, i32, i64
from xdsl.ir import Block

from vyrec.dialects import exec, nn, vec
from vyrec.dialects.buffer import Buffer
from vyrec.dialects.emitter import Value, Variable
from vyrec.dialects.module import configure
from vyrec.dialects.vec_emitter import VecEmitter
from vyrec.driver.compiler import compile_module
from vyrec.formats.catalogue import U32
from vyrec.runtime.devices import open_device
from vyrec.targets import Target

TASKS, STREAMS, STREAM_BYTES = 256, 4, (1 << 19) + 4096 + 256
"""Far more than any cache holds, in streams that fall in different sets of it."""
PREFETCH_BYTES = 1024
SUMS, DOT_STEPS = 12, 50_000
ROUNDS = 7


@dataclass(frozen=True)
class Limits:
    bytes_per_second: float
    operations_per_second: float
    """In 8-bit dot products."""


def positions(e: VecEmitter, start: Value, carry: list[Variable]) -> Iterator[Value]:
    for step in e.loop(0, STREAM_BYTES // (4 * e.lanes), carry):
        yield start + step * (4 * e.lanes)


def fill(e: VecEmitter, data: Value, start: Value, target: Target) -> Value:
    for offset in positions(e, start, []):
        for stream in range(STREAMS):
            e.store(e.lane_numbers(), data, offset, plus=stream * STREAM_BYTES)
    return e.lane_numbers()


def read(e: VecEmitter, data: Value, start: Value, target: Target) -> Value:
    total = Variable(e.lane_numbers())
    for offset in positions(e, start, [total]):
        for stream in range(STREAMS):
            e.emit(vec.PrefetchOp, None, data, offset, plus=stream * STREAM_BYTES + PREFETCH_BYTES)
            total.value ^= e.load(e.vector(i32), data, offset, plus=stream * STREAM_BYTES)
    return total.value


def multiply(e: VecEmitter, data: Value, start: Value, target: Target) -> Value:
    factor, ones = e.load(e.vector(i32), data, start), e.constant(0x00010001, i32)
    sums = [Variable(factor + number) for number in range(SUMS)]
    for _ in e.loop(0, DOT_STEPS, sums):
        for total in sums:  # Each is its own operand, so that no product can leave the loop.
            if target.byte_dot == "pairs":
                total.value += e.dot("widen_pairs", e.dot("pairs", total.value, factor), ones)
            else:
                total.value = e.dot(target.byte_dot, total.value, total.value, factor)
    return sum((total.value for total in sums), factor)


WORK: dict[str, Callable[[VecEmitter, Value, Value, Target], Value]] = {
    "fill": fill,
    "read": read,
    "multiply": multiply,
}


def limits_module(target: Target) -> ModuleOp:
    """One program, whose named sizes say how many tasks of each kind of work to run."""
    data = exec.AllocOp.of(Buffer.of(nn.Tensor.of([TASKS * STREAMS, STREAM_BYTES // 4], U32)), offset=0)
    kernels, body = [], Block([data])
    for name, work in WORK.items():
        e = VecEmitter(Block(arg_types=[vec.pointer, i64, i64, i64]), target.lanes)
        base, tasks, begin, end = e.arguments
        for task in e.loop(begin, end):
            start = task * (STREAMS * STREAM_BYTES)
            e.store(work(e, base, start, target), base, start)
        kernels.append(e.finish(name, tasks, role="kernel", sizes=[name]))
        body.add_ops([exec.DispatchOp.of(None, [], [data.result], callee=name), exec.BarrierOp.of(None)])
    bounds = [(name, TASKS) for name in WORK]
    module = ModuleOp(
        [*kernels, exec.ProgramOp.of(None, sym_name="limits", inputs=[], outputs=[], bounds=bounds, body=body)]
    )
    configure(module, target=target, stage="loop")
    return module


def measure_limits(target: Target, threads: int) -> Limits:
    with closing(open_device(target, threads).load(compile_module(limits_module(target), []), "limits")) as program:

        def seconds(work: str) -> float:
            started = time.perf_counter()
            program.run([], [TASKS if name == work else 0 for name in WORK])
            return time.perf_counter() - started

        seconds("fill")
        reading, multiplying = (min(seconds(work) for _ in range(ROUNDS)) for work in ("read", "multiply"))
    operations = TASKS * DOT_STEPS * SUMS * target.lanes * 8
    return Limits(TASKS * STREAMS * STREAM_BYTES / reading, operations / multiplying)
