"""Elementwise work: a change of format, and one op for all else, whose region says what it computes."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

from xdsl.dialects.builtin import f32, i1
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    region_def,
    traits_def,
)
from xdsl.traits import IsTerminator

from vyrec.dialects import alu
from vyrec.dialects.emitter import Emitter, Value
from vyrec.dialects.nn.base import Elementwise, NnOp, RowWise, StoresAnyFormat, VariadicOp
from vyrec.dialects.nn.tensor import Shape, Tensor, format_of, shape_of, show_shape
from vyrec.dialects.syntax import Op

T = TypeVar("T")

ON_BITS = (alu.ConvertOp, alu.BitcastOp, alu.RemOp, alu.ShlOp, alu.ShrOp)
ON_CONDITIONS = (alu.CompareOp, alu.AndOp, alu.OrOp, alu.XorOp)


class Scalars(Emitter):
    index = f32

    def like(self, type: Attribute, element: Attribute) -> Attribute:
        return element

    def unify(self, element: Attribute, *values: Any) -> tuple[list[Value], Attribute]:
        return [self.scalar(value, element) for value in values], element


class Instruction(NamedTuple):
    kind: type[Op]
    type: Attribute
    operands: tuple[int, ...]
    """Places among the inputs and then the earlier instructions."""
    settings: tuple[tuple[str, Attribute], ...]


@dataclass(frozen=True)
class Formula:
    """The region of an `nn.map` as a plain value, which can be compared and run on any kind of number."""

    inputs: int
    instructions: tuple[Instruction, ...]
    result: int

    @classmethod
    def of(cls, block: Block) -> "Formula":
        *ops, end = block.ops
        places = {value: place for place, value in enumerate([*block.args, *(op.results[0] for op in ops)])}
        instructions = (
            Instruction(type(op), op.result.type, tuple(places[x] for x in op.operands), tuple(op.settings().items()))
            for op in ops
            if isinstance(op, alu.AluOp)
        )
        return cls(len(block.args), tuple(instructions), places[end.operands[0]])

    def run(self, inputs: Sequence[T], apply: Callable[[type[Op], Attribute, list[T], Mapping[str, Any]], T]) -> T:
        values = list(inputs)
        for kind, type, operands, settings in self.instructions:
            values.append(apply(kind, type, [values[place] for place in operands], dict(settings)))
        return values[self.result]

    def block(self) -> Block:
        def append(kind: type[Op], type: Attribute, operands: list[SSAValue], settings: Mapping[str, Any]) -> SSAValue:
            block.add_op(op := kind.of(type, *operands, **settings))
            return op.results[0]

        block = Block(arg_types=[f32] * self.inputs)
        block.add_op(YieldOp.of(None, self.run(list[SSAValue](block.args), append)))
        return block


@irdl_op_definition
class YieldOp(Op):
    """Ends the region of an `nn.map` with the element of its result."""

    name = "nn.yield"
    value = operand_def(f32)
    traits = traits_def(IsTerminator())


@irdl_op_definition
class MapOp(VariadicOp):
    """Each element of the result is what the region yields for those of `inputs`, which broadcast as in NumPy.

        %y = nn.map[%x, %bias] : !nn.tensor<[tokens, 64], f32> (%a: f32, %b: f32) {
          %sum = alu.add %a, %b : f32
          nn.yield %sum
        }

    The region holds `alu` ops on float32 values and on conditions. Python names the inputs `x0`, `x1` and so on.
    """

    name = "nn.map"
    body = region_def("single_block")
    traits = traits_def(Elementwise(), RowWise(), StoresAnyFormat())

    @classmethod
    def applying(cls, function: Callable[..., Value], result: Tensor, /, *inputs: SSAValue) -> Self:
        """`function` takes a `Value` for each input, as in `MapOp.applying(lambda x, b: x + b, type, x, bias)`."""
        scalars = Scalars(block := Block(arg_types=[f32] * len(inputs)))
        scalars.emit(YieldOp, None, scalars.scalar(function(*(Value(scalars, x) for x in block.args))))
        return cls.of(result, inputs, body=block)

    @classmethod
    def of(cls, result: Attribute | Sequence[Attribute] | None, /, *operands: Any, **named: Any) -> Self:
        if isinstance(body := named.pop("body", None), Formula):
            body = body.block()
        return super().of(result, *operands, **named, body=body)

    @property
    def formula(self) -> Formula:
        return Formula.of(self.body.block)

    def settings(self) -> dict[str, Any]:
        """The region counts as one, so that the op is copied and compared as any other is."""
        return {"body": self.formula} if self._is_well_formed() else {}

    def verify_(self) -> None:
        self.require(self.inputs, "needs an input")
        for name, value in self.named_operands().items():
            self.check_sizes(name, value, *[None] * len(shape_of(value)))
        self.sizes("result", *self._broadcast_shape())
        takes = self.body.block.arg_types == (f32,) * len(self.inputs)
        self.require(takes, "the region takes an f32 for each input")
        self.require(self._is_well_formed(), "the region holds alu ops on its own values, and ends in nn.yield")
        for kind, type, _, _ in self.formula.instructions:
            fits = kind not in ON_BITS and type == (i1 if kind in ON_CONDITIONS else f32)
            self.require(fits, f"the region cannot hold an {kind.name} that gives {type}")

    def _broadcast_shape(self) -> Shape:
        shapes = [shape_of(value) for value in self.inputs]
        axes = [set(sizes) - {1} or {1} for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1)]
        shown = " and ".join(map(show_shape, shapes))
        self.require(all(len(sizes) == 1 for sizes in axes), f"the shapes {shown} do not broadcast")
        return tuple(size for (size,) in reversed(axes))

    def _is_well_formed(self) -> bool:
        block = self.body.block
        own = {*block.args, *(result for op in block.ops for result in op.results)}
        kinds = all(isinstance(op, YieldOp if op is block.last_op else alu.AluOp) for op in block.ops)
        return kinds and block.last_op is not None and all(own.issuperset(op.operands) for op in block.ops)


@irdl_op_definition
class ConvertOp(NnOp):
    """`x`, rounded to the result's format. Indices are only copied."""

    name = "nn.convert"
    x = operand_def(Tensor)
    traits = traits_def(Elementwise(), StoresAnyFormat())

    def verify_(self) -> None:
        indices = format_of(self.x).is_integer
        self.sizes("x", *self.sizes("result", *shape_of(self.x), indices=indices), indices=indices)
