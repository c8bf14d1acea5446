"""With AMX, keep the tiles configured from one product to the next: configuring takes as long as a small one.

A call that multiplies nothing in tiles, as in decoding with quantised weights, never touches them.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, i64
from xdsl.ir import Block, Operation
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.dialects import amx, vec
from vyrec.dialects.shortcuts import ops_inside
from vyrec.dialects.traversal import children
from vyrec.dialects.vec_emitter import VecEmitter
from vyrec.passes.backend import BackendPass


def keep_tiles(function: vec.FunctionOp, changes: list[amx.ConfigureOp | amx.ReleaseOp]) -> None:
    """A word on the stack holds the number of the current shapes, or 0."""
    body = function.body.block
    e, numbers = VecEmitter(start := Block()), dict[object, int]()
    current = e.emit(vec.LocalOp, vec.pointer, size=8)
    e.store(e.scalar(0), current)

    def change_before(anchor: Operation | None, change: Operation, number: int) -> None:
        assert anchor
        with e.inside(guard := Block()), e.when(e.load(i64, current).differs(number)):
            e.insert(change)
            e.store(e.scalar(number), current)
        Rewriter.inline_block(guard, InsertPoint.before(anchor))

    for op in changes:
        if isinstance(op, amx.ConfigureOp):
            change_before(op, op.clone(), numbers.setdefault(op.shapes, len(numbers) + 1))
        Rewriter.erase_op(op)
    change_before(body.last_op, amx.ReleaseOp.of(None), 0)
    Rewriter.inline_block(start, InsertPoint.at_start(body))


@dataclass(frozen=True)
class KeepTiles(BackendPass):
    name = "keep-tiles"

    def rewrite(self, module: ModuleOp) -> None:
        for function in children(module, vec.FunctionOp):
            if changes := [op for op in ops_inside(function) if isinstance(op, amx.ConfigureOp | amx.ReleaseOp)]:
                keep_tiles(function, changes)
