"""Stream a layer's experts to a GPU a few at a time, so that they need little of its memory.

A routed product becomes a dispatch for each slice of its stacks, and each writes the rows of its own experts. A slice
has up to `most_bytes`, unless that would make more than `most_slices`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer, layout_of
from vyrec.dialects.locations import inherit
from vyrec.dialects.module import symbols
from vyrec.dialects.shortcuts import ops_inside
from vyrec.dialects.syntax import Int
from vyrec.errors import ConfigError
from vyrec.passes.exec.erasing import erase_unused_kernels
from vyrec.passes.exec.kernel_library import KernelLibrary
from vyrec.passes.exec.sites import DispatchSite, sites
from vyrec.targets.gpu import MOST_SLICES, SLICE_BYTES


def with_rows(buffer: SSAValue, rows: int) -> Buffer:
    layout = layout_of(buffer)
    return Buffer(replace(layout, shape=(rows, *layout.shape[1:])))


def stacks_of(product: exec.DispatchOp) -> list[exec.WeightOp]:
    owners = (buffer.owner for buffer in product.reads)
    return [owner for owner in owners if isinstance(owner, exec.WeightOp) and len(layout_of(owner.result).shape) == 3]


def slice_of(stack: exec.WeightOp, first: int, size: int) -> exec.WeightOp:
    (count, *_) = shape = layout_of(stack.result).shape
    picks = stack.picks.data if stack.picks else tuple(range(count))
    part = stack.but(with_rows(stack.result, size), picks=picks[first:][:size], out_of=stack.whole_shape(shape)[0])
    part.result.name_hint = stack.result.name_hint
    return part


class Slicer:
    def __init__(self, module: ModuleOp) -> None:
        self.library, self.known = KernelLibrary(module), symbols(module)
        self.kernels = dict[tuple[str, int], exec.KernelOp]()
        self.replaced = set[str]()

    def slice(self, sort: DispatchSite, products: Sequence[exec.DispatchOp], size: int) -> None:
        """The last slice may have room to spare, whose runs are empty."""
        runs = sort.writes["runs"]
        starts = range(0, layout_of(runs).shape[0], size)
        row_bytes = layout_of(runs).byte_strides({})[0]
        runs = Rewriter.replace_value_with_new_type(runs, with_rows(runs, len(starts) * size))
        self.replaced |= {dispatch.callee.data for dispatch in (sort.dispatch, *products)}
        sort.replace(self.library, {**sort.settings, "period": Int(size)}, sort.reads)
        for product in products:
            stacks, ops = stacks_of(product), list[Operation]()
            for first in starts:
                parts: dict[SSAValue, Operation] = {stack.result: slice_of(stack, first, size) for stack in stacks}
                parts[runs] = exec.ViewOp.of(with_rows(runs, size), runs, offset=first * row_bytes)
                reads = [parts[buffer].results[0] if buffer in parts else buffer for buffer in product.reads]
                kernel = self.kernel(product, {n: new.type for n, new in enumerate(reads)}, size)
                dispatch = exec.DispatchOp.of(None, reads, product.writes, callee=kernel.sym_name, when=product.when)
                ops += *parts.values(), inherit(dispatch, product), exec.BarrierOp.of(None)
            Rewriter.replace_op(product, ops[:-1])
            for stack in stacks:
                Rewriter.erase_op(stack)

    def kernel(self, product: exec.DispatchOp, types: Mapping[int, Attribute], size: int) -> exec.KernelOp:
        if (key := (product.callee.data, size)) not in self.kernels:
            kernel = self.known[key[0]].clone()
            assert isinstance(kernel, exec.KernelOp)
            kernel.sym_name = StringAttr(self.library.names.fresh(f"{key[0]}_slice"))
            for number, type in types.items():
                assert isinstance(type, Buffer)
                for use in Rewriter.replace_value_with_new_type(kernel.body.block.args[number], type).uses:
                    Rewriter.replace_value_with_new_type(use.operation.results[0], type.tensor)
            self.kernels[key] = kernel
        return self.kernels[key]


@dataclass(frozen=True)
class SliceExperts(ModulePass):
    name = "slice-experts"

    most_bytes: int = SLICE_BYTES
    most_slices: int = MOST_SLICES

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if min(self.most_bytes, self.most_slices) < 1:
            raise ConfigError("slice-experts: most_bytes and most_slices must be positive.")
        if not any(isinstance(each, exec.WeightOp) and each.streamed.data for each in ops_inside(op)):
            return
        slicer = Slicer(op)
        for sort in sites(op, nn.SortByExpertOp):
            products = [each for each in exec.dispatches_on(sort.writes["runs"]) if each is not sort.dispatch]
            stacks = [stack for product in products for stack in stacks_of(product)]
            are_own = all(
                stack.streamed.data and stack.offset is None and stack.result.has_one_use() for stack in stacks
            )
            if stacks and are_own and not sort.op.period and (size := self.size_for(sort, stacks)):
                slicer.slice(sort, products, size)
        op.body.block.add_ops([*slicer.library.unplaced(), *slicer.kernels.values()])
        erase_unused_kernels(op, slicer.replaced)

    def size_for(self, sort: DispatchSite, stacks: Sequence[exec.WeightOp]) -> int:
        """The experts in a slice, or 0 for no slices. A product looks at no more runs than it has pairs."""
        (rows, chosen), count = nn.shape_of(sort.op.experts), nn.shape_of(sort.op.runs)[0]
        fewest = chosen * max((least for name, least, _ in sort.dispatch.when.data if name == rows), default=1)
        fitting = max(self.most_bytes * count // max(layout_of(stack.result).size({}) for stack in stacks), 1)
        slices = max(min(ceil(count / fitting), self.most_slices), ceil(count / fewest) * (fitting < count))
        return ceil(count / slices) if slices > 1 else 0
