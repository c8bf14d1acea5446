"""What a token costs in each dispatch. These counts set the limits on speed."""

import math

from xdsl.ir import SSAValue

from vyrec.dialects import exec
from vyrec.dialects.buffer import Layout, layout_of
from vyrec.dialects.origins import layer_of
from vyrec.driver.launches import condition_of
from vyrec.runtime.manifest import Dispatch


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
        parameters += share * math.prod(weight.shape)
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
    )


def routed_share(op: exec.DispatchOp, weight: Layout) -> float:
    """Unlike a stack of heads, one of experts comes with a row a token of indices or logits. Others are read whole."""
    shapes = [shape for buffer in op.operands if isinstance((shape := layout_of(buffer).shape)[0], str)]
    if len(weight.shape) < 3 or all(len(shape) != 2 for shape in shapes):
        return 1.0
    return next(shape[1] for shape in shapes if len(shape) == 3) / weight.shape[0]
