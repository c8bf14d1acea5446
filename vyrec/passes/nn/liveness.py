"""The ops of an `nn.program` that have an effect."""

from xdsl.ir import Operation

from vyrec.dialects import nn


def live_ops(output: Operation) -> list[Operation]:
    """The ops that a program's outputs and its shared caches depend on, in order."""
    needed, live, op = set(output.operands), [], output.prev_op
    while op is not None:
        if not needed.isdisjoint(op.results) or isinstance(op, nn.NnOp) and op.fills_shared_cache:
            needed.update(op.operands)
            live.append(op)
        op = op.prev_op
    return live[::-1]
