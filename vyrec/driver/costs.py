"""What a token costs in each dispatch. These counts set the limits on speed."""

import math
from collections.abc import Iterator

from xdsl.ir import SSAValue

from vyrec.dialects import exec
from vyrec.dialects.buffer import Layout, layout_of
from vyrec.dialects.origins import layer_of
from vyrec.driver.launches import condition_of
from vyrec.runtime.manifest import CacheRead, Dispatch, Trail


def describe_dispatch(op: exec.DispatchOp, program: exec.ProgramOp) -> Dispatch:
    arguments = program.body.block.args
    names = dict[SSAValue, str](zip(arguments, program.inputs.data + program.outputs.data, strict=True))
    reads, writes = ([exec.root_of(buffer)[0] for buffer in buffers] for buffers in (op.reads, op.writes))
    looks_up = any(names.get(buffer) == "tokens" for buffer in reads)
    is_head = any(names.get(buffer) == "logits" for buffer in writes)  # It sees only a prompt's last token.
    size = parameters = 0.0
    for weight in (layout_of(buffer) for buffer in dict.fromkeys(reads) if isinstance(buffer.owner, exec.WeightOp)):
        share = 1 / weight.shape[0] if looks_up else routed_share(op, weight)
        size += share * weight.size({})
        parameters += 0 if weight.format.is_integer else share * math.prod(weight.shape)
    operations = 0 if looks_up or is_head else 2 * parameters
    decode = dict.fromkeys(program.largest, 1)
    prefill = decode | {"tokens": program.largest.get("tokens", 1)}
    condition = condition_of(op)  # Of the kernels for few tokens and for many, only one runs.
    return Dispatch(
        kernel=op.callee.data,
        layer=layer_of(op),
        weight_bytes=round(size) if condition.holds(decode) else 0,
        parameters=round(parameters) if condition.holds(decode) else 0,
        operations=round(operations) if condition.holds(prefill) else 0,
        cache_reads=tuple(cache_reads(op, program)) if condition.holds(decode | {"page_entries": 2**30}) else (),
    )


def cache_reads(op: exec.DispatchOp, program: exec.ProgramOp) -> Iterator[CacheRead]:
    """A dispatch that also reads a row of indices for each token reads only those rows of a paged cache."""
    reads, writes = ([exec.root_of(buffer)[0] for buffer in buffers] for buffers in (op.reads, op.writes))
    for cache in dict.fromkeys(buffer.owner for buffer in reads if buffer not in writes):
        if not isinstance(cache, exec.CacheOp):
            continue
        if cache.trail is None:
            indices = (layout.shape for layout in map(layout_of, op.reads) if layout.format.is_integer)
            most = next((shape[1] for shape in indices if len(shape) == 2), None)
        else:  # A window is read by every token. A block is read once, by its last.
            trails = (Trail(*trail) for trail in program.trails.data if trail[0] == cache.trail.data)
            most = next((trail.back + 1 for trail in trails if trail.span == 1), 1)
        layout = layout_of(cache.result)
        _, heads, _, width = layout.shape
        yield CacheRead(heads * layout.format.row_bytes(width), max(cache.ratio.data, 1), most)


def routed_share(op: exec.DispatchOp, weight: Layout) -> float:
    """Unlike a stack of heads, one of experts comes with a row a token of indices or logits. Others are read whole."""
    shapes = [shape for buffer in op.operands if isinstance((shape := layout_of(buffer).shape)[0], str)]
    if len(weight.shape) < 3 or all(len(shape) != 2 for shape in shapes):
        return 1.0
    return next(shape[1] for shape in shapes if len(shape) == 3) / weight.shape[0]
