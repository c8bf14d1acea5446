"""Write down how each dot product is computed: its instructions, or its warps on tensor cores. A given choice stays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation

from vyrec.dialects import loop
from vyrec.dialects.block import TilesType, broadcast
from vyrec.dialects.buffer import layout_of
from vyrec.dialects.shortcuts import ops_inside
from vyrec.dialects.syntax import Int, Items
from vyrec.passes.backend import BackendPass
from vyrec.passes.target import target_of
from vyrec.passes.vec.vectorise.dots.methods import Problem, suitable
from vyrec.passes.vec.vectorise.tensor_cores import register_dots, warpgroup_dots
from vyrec.passes.vec.vectorise.tensor_cores.tiles import Warps, can_tile, suit_warpgroups, usual_warps
from vyrec.targets import Target


def ways_at(op: Operation) -> loop.Ways:
    """How the subgroups divide the blocks there."""
    if (parent := op.parent_op()) is None:
        return loop.Ways()
    if isinstance(parent, loop.GridOp):
        return loop.Ways(*parent.ways.data)
    return loop.Ways(columns=math.prod(ways_at(parent))) if isinstance(parent, loop.SpreadOp) else ways_at(parent)


def warps_for(op: Operation, target: Target, rows: int, columns: int) -> tuple[int, ...]:
    ways, is_whole = ways_at(op), isinstance(op, loop.ZeroTilesOp) and op.whole_depth.data
    if not can_tile(ways, target, rows, columns):
        return ()
    return tuple(usual_warps(target, ways.rows, rows, columns, k=1 if is_whole else None))


def warps_of_tiles(op: Operation, target: Target, rows: int, columns: int) -> tuple[int, ...]:
    """With `wgmma`, subgroups that divide N share what they read."""
    if warps := warps_for(op, target, rows, columns):
        across = min(columns // target.matrix[1], subgroups := ways_at(op).rows)
        if suit_warpgroups(grouped := Warps(subgroups // across, across, 1), target, rows):
            return tuple(grouped)
    return warps


def is_open(dot: loop.DotOp) -> bool:
    return not (isinstance(dot.result.type, TilesType) or dot.method.data or dot.warps.data)


def from_registers(dot: loop.DotOp, target: Target, rows: int, columns: int) -> tuple[str, Warps] | None:
    """A method that decodes weights straight into fragments, if one suits so many columns at once."""
    if not register_dots.suits(layout_of(dot.b), dot.b_axis.data, dot.terms.data, target):
        return None
    a, subgroups, depth = layout_of(dot.a), ways_at(dot).rows, getattr(dot.depth.owner, "value", Int(1)).data

    def warps_of_width(width: int) -> Warps:
        across = min(columns // width, subgroups)
        return Warps(1, across, subgroups // across)

    warps = warps_of_width(register_dots.SIZE)
    if warpgroup_dots.suits(a, rows, warps, depth, math.gcd(dot.staged.data, depth), target):
        return warpgroup_dots.METHOD, warps
    warps = warps_of_width(target.lanes)
    return (register_dots.METHOD, warps) if warps.n == subgroups or register_dots.splits_k(a) else None


def on_tensor_cores(dot: loop.DotOp, target: Target) -> tuple[str, Sequence[int]] | None:
    """Its method and its warps. The method is empty if both sides pass through shared memory."""
    rows, columns = broadcast(dot.result_types)
    at_once = min(max(dot.columns.data // target.lanes, 1) * target.lanes, columns) if dot.columns.data else columns
    if not dot.staged.data or columns % at_once or not (warps := warps_for(dot, target, rows, at_once)):
        return None
    is_whole = dot.staged.data % (target.matrix[2] * warps[2]) == 0
    return from_registers(dot, target, rows, at_once) or (("", warps) if is_whole else None)


def in_vectors(dot: loop.DotOp, target: Target) -> str:
    rows = 1 if broadcast(dot.b_indices.types)[0] > 1 else broadcast(dot.result_types)[0] // ways_at(dot).rows
    return next(suitable(Problem(layout_of(dot.a), layout_of(dot.b), dot.b_axis.data, rows, target)))


def choose(dot: loop.DotOp, target: Target) -> None:
    method, warps = on_tensor_cores(dot, target) or (in_vectors(dot, target), ())
    dot.method, dot.warps = StringAttr(method), Items(tuple(warps))


@dataclass(frozen=True)
class ChooseDots(BackendPass):
    name = "choose-dots"

    def rewrite(self, module: ModuleOp) -> None:
        target = target_of(module)
        for op in ops_inside(module):
            if isinstance(op, loop.ZeroTilesOp) and not op.warps.data:
                op.warps = Items(warps_of_tiles(op, target, *op.result.type.data))
            elif isinstance(op, loop.DotOp) and is_open(op):
                choose(op, target)
