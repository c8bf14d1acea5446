"""On a CPU, note which bytes of weights each task of a kernel reads.

The thread pool then prefetches them while it waits, and gives each NUMA node the tasks whose weights it holds.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue
from xdsl.traits import Pure

from vyrec.dialects import alu, exec, loop
from vyrec.dialects.buffer import layout_of
from vyrec.dialects.syntax import Items
from vyrec.dialects.traversal import children, descendants
from vyrec.errors import CompileError
from vyrec.passes.backend import BackendPass


class Streams(NamedTuple):
    """A kernel's attribute `streams = [48, 36864, 48, [1, 2]]`. It steers the thread pool, and changes no result."""

    columns: int = 0
    """So many consecutive tasks go through a matrix, from its first panel to its last."""
    task_bytes: int = 0
    cover: int = 0
    """So many go through all of a buffer. It is 0 where an input selects the matrices, as a routing does."""
    weights: tuple[int, ...] = ()
    """The numbers of those buffers."""


def streams_of(kernel: Operation) -> Streams:
    match getattr(kernel.attributes.get(exec.STREAMS), "data", Streams()):
        case [int(), int(), int(), tuple(weights)] as fields if all(is_count(n) for n in (*fields[:3], *weights)):
            return Streams(*fields)
    raise CompileError("`streams` must be three counts and a list of buffers' numbers. Mend it, or delete it.")


def is_count(number: object) -> bool:
    return type(number) is int and 0 <= number < 2**31


def sources(value: SSAValue, grid: loop.GridOp) -> set[SSAValue]:
    """The grid's indices and the loaded values that it is computed from."""
    found, seen, pending = set[SSAValue](), set[SSAValue](), [value]
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            if isinstance(value, OpResult) and value.op.has_trait(Pure):
                pending += value.op.operands
            elif isinstance(value, OpResult) or value.owner is grid.body.block:
                found.add(value)
    return found


def streamed_by(dot: loop.DotOp, grid: loop.GridOp) -> Streams | None:
    """If the grid's last index picks the panels."""
    layout, indices = layout_of(dot.b), grid.body.block.args
    counts = [int(op.value.data) if isinstance(op := count.owner, alu.ConstantOp) else 0 for count in grid.counts]
    is_packed = layout.panels and isinstance(dot.b, BlockArgument) and all(type(size) is int for size in layout.shape)
    if not (is_packed and counts and counts[-1] > 0 and sources(dot.b_indices[-2], grid) == {indices[-1]}):
        return None
    matrices = int(layout.shape[0]) if len(layout.shape) > 2 else 1
    in_order = matrices == 1 or (counts[-2:-1] == [matrices] and sources(dot.b_indices[0], grid) == {indices[-2]})
    return Streams(counts[-1], layout.size({}) // matrices // counts[-1], matrices * counts[-1] if in_order else 0)


@dataclass(frozen=True)
class PartitionWeights(BackendPass):
    name = "partition-weights"

    def rewrite(self, module: ModuleOp) -> None:
        for kernel in children(module, exec.KernelOp):
            if (grid := kernel.grid) is None or exec.STREAMS in kernel.attributes:
                continue
            alike = defaultdict[Streams, set[int]](set)
            for dot in descendants(grid, loop.DotOp):
                if streams := streamed_by(dot, grid):
                    alike[streams].add(kernel.body.block.args.index(dot.b))
            if alike:
                largest = max(alike, key=lambda streams: streams.task_bytes * len(alike[streams]))
                kernel.attributes[exec.STREAMS] = Items(tuple(largest._replace(weights=tuple(sorted(alike[largest])))))
