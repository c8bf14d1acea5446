"""On a CPU, unpack a task's columns of weights once, where each block of rows would spend long on doing so again."""

from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument
from xdsl.rewriter import Rewriter

from vyrec.backends.cpu.llvm import cpu_of
from vyrec.backends.cpu.row_loops import Readers, Task, tasks_with
from vyrec.dialects import alu, loop, nn
from vyrec.dialects.block import block, broadcast, index
from vyrec.dialects.buffer import Buffer, layout_of
from vyrec.dialects.locations import inherit
from vyrec.formats.catalogue import can_meet
from vyrec.formats.encoding import Format, unpacked
from vyrec.passes.backend import BackendPass
from vyrec.targets import Cpu

MOST_ROWS_IN_PLACE = 2
"""Rows of a block that would not repay a copy of weights that are quick to unpack."""


def is_slow_to_unpack(format: Format, cpu: Cpu) -> bool:
    """Joining the pieces of a code hides behind the products, unless its scales have pieces too or blocks are low."""
    joined = [name for name, field in format.fields.items() if len(field.pieces) > 1]
    is_slow = "codes" in joined and (len(joined) > 1 or cpu.registers < 32)
    return format.span("codes") > 1 or format.multiplier is not None or is_slow


def slows_pairs(format: Format, cpu: Cpu) -> bool:
    """Products in pairs keep every vector unit busy, so even a little unpacking shows."""
    has_pieces = any(len(field.pieces) > 1 for field in format.fields.values())
    return cpu.byte_dot == "maddubs" and (has_pieces or format.codebook is not None)


def repeats_unpacking(dot: loop.DotOp, cpu: Cpu) -> bool:
    """A single row reads the weights where they are, since decoding would never use the copy again."""
    a, b, rows = layout_of(dot.a), layout_of(dot.b), broadcast(dot.a_indices.types)[0]
    if not ((b.panels or b.mapped) and b.format.is_quantised):
        return False
    if not (b.mapped or is_slow_to_unpack(b.format, cpu) or (rows > MOST_ROWS_IN_PLACE and slows_pairs(b.format, cpu))):
        return False
    if not can_meet(a.format, b.format) or b.format.has_float_quants:
        return False
    start, depth = (getattr(value.owner, "value", None) for value in (dot.b_indices[-1], dot.depth))
    is_whole = start is not None and depth is not None and (start.data, depth.data) == (0, b.shape[-1])
    has_rows = rows > 1 and broadcast(dot.b_indices.types)[0] == 1
    return is_whole and has_rows and dot.b_axis.data == len(b.shape) - 1 and isinstance(dot.b, BlockArgument)


def share_copy(task: Task, dots: Readers, type: Buffer) -> None:
    uses = zero = task.put(alu.ConstantOp.of(index, value=0))
    for rows, _ in dots:
        uses = task.put(alu.AddOp.of(index, uses, task.iterations(rows)))
    dot = dots[0][1]
    indices, limit = list(map(task.hoisted, dot.b_indices)), dot.limit and task.hoisted(dot.limit)
    copy = task.put(inherit(loop.UnpackOp.of(type, uses, dot.b, indices, limit, prefetch=dot.prefetch), dot))
    columns = task.put(loop.RangeOp.of(block(*broadcast(dot.b_indices.types), index)))
    for _, dot in dots:
        Rewriter.replace_op(dot, dot.but(b=copy, b_indices=[columns, zero], limit=None, b_axis=1, prefetch=0))


def unpack_once(task: Task, groups: list[Readers], cpu: Cpu) -> None:
    room = cpu.l2  # A task's copies must stay in this cache.
    for sharing in groups:
        b, columns = layout_of(sharing[0][1].b), broadcast(sharing[0][1].b_indices.types)[1]
        if (size := columns * unpacked(b.format).row_bytes(b.shape[-1])) <= room:
            room -= size
            share_copy(task, sharing, Buffer.of(nn.Tensor.of([columns, b.shape[-1]], b.format), panels=(columns, 4)))


@dataclass(frozen=True)
class UnpackOnce(BackendPass):
    name = "unpack-once"

    def rewrite(self, module: ModuleOp) -> None:
        cpu = cpu_of(module)
        for task, groups in tasks_with(module, partial(repeats_unpacking, cpu=cpu)):
            unpack_once(task, groups, cpu)
