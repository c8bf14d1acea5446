"""What a token costs in each dispatch. These counts set the limits on speed."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from vyrec.dialects import exec
from vyrec.dialects.buffer import Layout, layout_of
from vyrec.dialects.module import setting
from vyrec.dialects.origins import layer_of
from vyrec.driver.launches import condition_of
from vyrec.formats.catalogue import BF16
from vyrec.passes.target import target_of
from vyrec.runtime.manifest import Arithmetic, Cost, Dispatch, History, Manifest, Trail, WeightUse


class CacheRead(NamedTuple):
    """A token reads a row for each `ratio` positions of its sequence, but no more than `most`."""

    row_bytes: int
    ratio: int
    most: int | None


def describe_dispatch(op: exec.DispatchOp, program: exec.ProgramOp) -> Dispatch:
    arguments = program.body.block.args
    names = dict[SSAValue, str](zip(arguments, program.inputs.data + program.outputs.data, strict=True))
    reads, writes = ([exec.root_of(buffer)[0] for buffer in buffers] for buffers in (op.reads, op.writes))
    looks_up = any(names.get(buffer) == "tokens" for buffer in reads)
    uses, parameters = list[WeightUse](), 0.0
    weights = [buffer for buffer in dict.fromkeys(reads) if isinstance(buffer.owner, exec.WeightOp)]
    for weight in map(layout_of, weights if writes else ()):  # A fetch writes nothing, and reads nothing itself.
        share = 1 / weight.shape[0] if looks_up else routed_share(op, weight)
        uses.append(WeightUse(weight.size({}), share))
        parameters += 0 if weight.format.is_integer else share * math.prod(weight.shape)
    condition = condition_of(op)  # Of the kernels for few tokens and for many, only one runs.
    caches, rows = list(cache_reads(op, program)), rows_of(op)
    per_row = [layout for layout in activations(op) if is_per_row(layout) and layout.shape[0] == rows]
    cost = Cost(
        condition=condition,
        rows=rows,
        row_bytes=sum(math.prod(row.shape[1:-1]) * row_bytes(row) for row in per_row) + cache_writes(op),
        row_operations=0 if looks_up else round(2 * parameters),
        arithmetic=arithmetic_of(op, program),
        weights=tuple(uses),
        histories=tuple(histories(op, program, caches)),
        row_parameters=round(parameters),
    )
    return Dispatch(kernel=op.callee.data, layer=layer_of(op), cost=cost)


def describe_call(op: exec.DispatchOp, host: Manifest) -> Dispatch:
    """Of one of the host's programs, which stands for all its dispatches."""
    own, condition = host.programs[op.callee.data].dispatches, condition_of(op)
    costs = [dispatch.cost for dispatch in own]
    heaviest = max(costs, key=lambda cost: cost.row_operations)
    return Dispatch(
        kernel=op.callee.data,
        layer=layer_of(op),
        cost=heaviest._replace(
            condition=condition,
            row_bytes=sum(cost.row_bytes for cost in costs),
            row_operations=sum(cost.row_operations for cost in costs),
            weights=tuple(use for cost in costs for use in cost.weights),
            row_parameters=sum(cost.row_parameters for cost in costs),
        ),
        on_host=True,
    )


def is_per_row(layout: Layout) -> bool:
    return isinstance(layout.shape[0], str) and all(isinstance(size, int) for size in layout.shape[1:])


def rows_of(op: exec.DispatchOp) -> str:
    """The named size of its result, or of its input if it writes a cache."""
    layouts = (layout_of(buffer) for buffer in (*op.writes, *op.reads) if not caches_among([buffer]))
    return next((str(layout.shape[0]) for layout in layouts if is_per_row(layout)), "")


def row_bytes(layout: Layout) -> int:
    return layout.format.row_bytes(layout.shape[-1] if len(layout.shape) > 1 else 1)


def caches_among(buffers: Iterable[SSAValue]) -> list[exec.CacheOp]:
    owners = dict.fromkeys(exec.root_of(buffer)[0].owner for buffer in buffers)
    return [owner for owner in owners if isinstance(owner, exec.CacheOp)]


def activations(op: exec.DispatchOp) -> Iterator[Layout]:
    """Without those that have room for the longest history, and are seldom full: its ranks, and attention's parts."""
    for buffer in dict.fromkeys(op.operands):
        users = (use.operation for use in buffer.uses)
        writers = (user for user in users if isinstance(user, exec.DispatchOp) and buffer in user.writes)
        if not caches_among([buffer]):
            layout = layout_of(buffer)
            if len(layout.shape) == 3 or not any(caches_among(writer.reads) for writer in writers):
                yield layout


def cache_writes(op: exec.DispatchOp) -> int:
    """The bytes that a token adds."""
    layouts = ((layout_of(cache.result), max(cache.ratio.data, 1)) for cache in caches_among(op.writes))
    return sum(layout.shape[1] * row_bytes(layout) // ratio for layout, ratio in layouts)


def arithmetic_of(op: exec.DispatchOp, program: exec.ProgramOp) -> Arithmetic:
    """The fastest kind that suits its operands. A kernel may round them itself, so the precision decides too."""
    module, layouts = program.parent_op(), [layout_of(buffer) for buffer in op.reads]
    if not isinstance(module, ModuleOp) or setting(module, "precision") != "fast":
        return "f32"
    if target_of(module).has_mma:
        return "matrices"
    if any(layout.format == BF16 and is_per_row(layout) for layout in layouts):
        return "bf16"
    return "int8" if any(layout.panels and layout.format.is_quantised for layout in layouts) else "f32"


def histories(
    op: exec.DispatchOp, program: exec.ProgramOp, caches: list[tuple[exec.CacheOp, CacheRead]]
) -> Iterator[History]:
    """Each head of the queries and of the result meets each row once, however many caches hold parts of that row."""
    layouts = map(layout_of, [buffer for buffer in (*op.reads, *op.writes[:1]) if not caches_among([buffer])])
    heads = [layout.shape for layout in layouts if is_per_row(layout) and len(layout.shape) > 2]
    operations, trails = sum(2 * shape[1] * shape[-1] for shape in heads), [Trail(*t) for t in program.trails.data]
    sizes = Counter[History]()
    for cache, read in caches:
        if trail := next((trail for trail in trails if cache.trail and trail.name == cache.trail.data), None):
            sizes[History(0, 1, trail.reach + 1, True, operations, every=trail.span)] += read.row_bytes
        else:
            sizes[History(0, read.ratio, read.most, False, operations, beyond=rows_chosen(op))] += read.row_bytes
    return (history._replace(row_bytes=size) for history, size in sizes.items())


def rows_chosen(op: exec.DispatchOp) -> int:
    """How many rows a later dispatch chooses by this one's ranks, or 0. No fewer need ranking."""
    users = (use.operation for buffer in op.writes for use in buffer.uses)
    results = (layout_of(buffer) for user in users if isinstance(user, exec.DispatchOp) for buffer in user.writes)
    return next((int(layout.shape[1]) for layout in results if is_choice(layout)), 0)


def is_choice(layout: Layout) -> bool:
    return layout.format.is_integer and is_per_row(layout) and len(layout.shape) == 2


def cache_reads(op: exec.DispatchOp, program: exec.ProgramOp) -> Iterator[tuple[exec.CacheOp, CacheRead]]:
    """A dispatch that also reads a row of indices for each token reads only those rows of a paged cache."""
    for cache in caches_among(op.reads):
        if cache in caches_among(op.writes):
            continue
        if cache.trail is None:
            indices = (layout.shape for layout in map(layout_of, op.reads) if layout.format.is_integer)
            most = next((shape[1] for shape in indices if len(shape) == 2), None)
        else:  # A window is read by every token. A block is read once, by its last.
            trails = (Trail(*trail) for trail in program.trails.data if trail[0] == cache.trail.data)
            most = next((trail.back + 1 for trail in trails if trail.span == 1), 1)
        layout = layout_of(cache.result)
        _, heads, _, width = layout.shape
        yield cache, CacheRead(heads * layout.format.row_bytes(width), max(cache.ratio.data, 1), most)


def routed_share(op: exec.DispatchOp, weight: Layout) -> float:
    """Unlike a stack of heads, one of experts comes with a row a token of indices or logits. Others are read whole."""
    shapes = [shape for buffer in op.operands if isinstance((shape := layout_of(buffer).shape)[0], str)]
    if len(weight.shape) < 3 or all(len(shape) != 2 for shape in shapes):
        return 1.0
    return next(shape[1] for shape in shapes if len(shape) == 3) / weight.shape[0]
