"""Run a whole small batch in one launch. A workgroup on each processor works through a queue of dispatches.

Each kernel becomes a function for one task. A workgroup runs as many of those at once as its subgroups allow. In place
of a barrier between phases, a task waits on its producers' counters, and only when it needs its inputs. Weights are
read once, so caches are told to evict them first.
"""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp, i32, i64
from xdsl.ir import Block, BlockArgument, Operation
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.backends.cuda.fixed_arguments import fixed_arguments
from vyrec.backends.cuda.task_loop import LOOP_BYTES, Task, TaskLoop, wait_for
from vyrec.backends.gpu.workgroups import place_locals
from vyrec.dialects import simt, vec
from vyrec.dialects.emitter import Value
from vyrec.dialects.exec.sizes import all_dispatches
from vyrec.dialects.matrix import SWIZZLE_PERIOD
from vyrec.dialects.module import Names, symbols
from vyrec.dialects.shortcuts import clone_of, ops_inside
from vyrec.dialects.syntax import Flag
from vyrec.dialects.vec_emitter import VecEmitter
from vyrec.passes.backend import BackendPass
from vyrec.passes.exec.predicates import is_small_batch
from vyrec.passes.target import target_of
from vyrec.runtime.abi import RECEIVE_KERNEL, SEND_KERNEL, entry_name
from vyrec.targets import Target

MOST_SLOTS = 8
"""Tasks that a workgroup runs at once. Each takes one of its named barriers."""


def as_task(kernel: vec.FunctionOp, name: str, fixed: Container[int], target: Target) -> vec.FunctionOp:
    """It also takes its task, its subgroup, its barrier, where its shared memory starts, the counters and its row."""
    function = vec.FunctionOp.of(None, sym_name=name, body=clone_of(kernel.body.block))
    body, starts = function.body.block, place_locals(function)[0]
    for type in (i32, i32, i32, i32, vec.pointer, i32):
        body.insert_arg(type, len(body.args))
    if not simt.awaits_inputs(function):
        Rewriter.insert_op(simt.AwaitInputsOp.of(None), InsertPoint.at_start(body))

    def spell(op: Operation, e: VecEmitter) -> Any:
        task, subgroup, number, shared, counters, row = (Value(e, argument) for argument in body.args[-6:])
        match op:
            case vec.LocalOp():
                return e.emit(simt.SharedOp, vec.pointer, shared + starts[op])
            case vec.ReturnOp():
                return e.emit(vec.ReturnOp, None, e.constant(0, i64))
            case vec.SystemOp() if op.kind.data == "clock":
                return e.insert(op.clone())[0]
            case vec.SystemOp() if op.result:
                return {"task": task, "subgroup": subgroup}[op.kind.data]
            case simt.AwaitInputsOp():
                with e.when(subgroup.equals(0) & row.differs(0)):
                    wait_for(e, counters, row, is_early=bool(op.only.data))
        return e.emit(simt.BarrierOp, None, number, subgroups=kernel.subgroups.data)

    for op in list(ops_inside(function)):
        if isinstance(op, vec.LoadWordsOp) and isinstance(op.base, BlockArgument):
            op.streaming = Flag(op.base.index in fixed)
        if isinstance(op, vec.LocalOp | vec.ReturnOp | vec.SystemOp | simt.AwaitInputsOp):
            result = spell(op, VecEmitter(spelt := Block(), target.lanes, i32))
            new_ops = [spelt.detach_op(new) for new in list(spelt.ops)]
            Rewriter.replace_op(op, new_ops, [result.ssa] if op.results else [])
    return function


@dataclass(frozen=True)
class GeneratePersistentKernel(BackendPass):
    name = "generate-persistent-kernel"

    def rewrite(self, module: ModuleOp) -> None:
        known, names, target = symbols(module), Names(module), target_of(module)
        if any(isinstance(op, vec.FunctionOp) and op.kernels.data for op in known.values()):
            return
        tasks, fixed = [], fixed_arguments(module)
        called = (op.callee.data for op in all_dispatches(module) if is_small_batch(op.when))
        for name in dict.fromkeys((*called, SEND_KERNEL, RECEIVE_KERNEL)):
            if isinstance(kernel := known.get(name), vec.FunctionOp):
                shared = -(-place_locals(kernel)[1] // SWIZZLE_PERIOD) * SWIZZLE_PERIOD
                fitting = (target.shared_bytes - LOOP_BYTES) // max(shared, 1)
                if slots := min(target.subgroups // kernel.subgroups.data, fitting, MOST_SLOTS):
                    function = as_task(kernel, names.fresh(f"{entry_name(name)}_task"), fixed.get(name, ()), target)
                    tasks.append(Task(kernel, function, shared, slots))
        if tasks:
            (loop := TaskLoop(tasks, target)).emit()
            kernels = [(task.kernel.sym_name.data, task.slots) for task in tasks]
            shared = LOOP_BYTES + max(task.slots * task.shared for task in tasks)
            name = names.fresh("persistent")
            entry = loop.e.finish(name, role="entry", subgroups=target.subgroups, kernels=kernels, shared=shared)
            module.body.block.add_ops([*(task.function for task in tasks), entry])
