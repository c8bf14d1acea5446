"""Ops whose result at an index comes from their operands at that index. Each gives the block of its result at `at`."""

from collections.abc import Callable, Mapping
from typing import Any

from xdsl.ir import Attribute

from vyrec.dialects import alu, nn
from vyrec.dialects.block import broadcast
from vyrec.dialects.emitter import Value
from vyrec.dialects.syntax import Op
from vyrec.kernels.language import At, Kernel, Ref
from vyrec.kernels.rows import each_block


def on_every_block(body: Callable[..., Value]) -> Callable[..., None]:
    """The kernel of an elementwise op that stands alone, from `body(k, op, at, **operands)`, which gives a block."""

    def kernel(k: Kernel, op: nn.NnOp, result: Ref, **operands: Ref) -> None:
        for at in each_block(k, result):
            result[at] = body(k, op, at, **operands)

    return kernel


def add(k: Kernel, op: nn.AddOp, at: At, residual: Ref, branch: Ref) -> Value:
    return residual[at] + branch[at] * op.scale.data


def convert(k: Kernel, op: nn.ConvertOp, at: At, x: Ref) -> Value:
    return x[at]


def map_elements(k: Kernel, op: nn.MapOp, at: At, **inputs: Ref) -> Value:
    def read(ref: Ref) -> Value:
        if (shape := ref.layout.shape) == nn.shape_of(op.result):
            return ref[at]
        return ref[tuple(0 if size == 1 else i for size, i in zip(shape, at[-len(shape) :], strict=True))]

    def apply(kind: type[Op], element: Attribute, operands: list[Value], settings: Mapping[str, Any]) -> Value:
        if kind is alu.ConstantOp:
            return k.constant(settings["value"].data, element)
        return k.pure(kind, k.unify(element, *operands)[1], *operands, **settings)

    values = op.formula.run([read(inputs[name]) for name in op.named_operands()], apply)
    return k.full(values, *broadcast(index.type for index in at if isinstance(index, Value)))
