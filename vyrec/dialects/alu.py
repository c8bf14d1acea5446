"""The `alu` dialect: element-wise arithmetic, shared by the `loop` level (on blocks) and `vec` (on vectors).

Every op also takes scalars. Integers compare as signed. `div` and `rem` of integers need operands that are not
negative. Floats follow IEEE 754 with no reassociation, so the order of a sum is the order in the text.
"""

from typing import ClassVar

from xdsl.dialects.builtin import AnyFloat, StringAttr, VectorType, i1
from xdsl.ir import Attribute, Dialect
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def, traits_def
from xdsl.traits import Pure

from vyrec.dialects.block import BlockType, broadcast
from vyrec.dialects.shortcuts import cached_by_identity
from vyrec.dialects.syntax import Flag, Op, Real, ops_in

PREDICATES = ("lt", "le", "eq", "ne")


@cached_by_identity
def element_of(type: Attribute) -> Attribute:
    return type.element if isinstance(type, BlockType) else type.element_type if isinstance(type, VectorType) else type


@cached_by_identity
def is_float(type: Attribute) -> bool:
    return isinstance(element_of(type), AnyFloat)


@cached_by_identity
def lanes_of(type: Attribute) -> int:
    return type.shape.data[0].data if isinstance(type, VectorType) else 0


def size_of(type: Attribute) -> int:
    """The bytes of one element. A condition has none."""
    return element_of(type).bitwidth // 8  # type: ignore[attr-defined]


class AluOp(Op):
    result = result_def()
    traits = traits_def(Pure())
    TAKES: ClassVar[str] = "numbers"
    """"floats", "integers" or "numbers"."""

    def verify_shapes(self) -> None:
        """Blocks broadcast as in NumPy. Vectors do not."""
        result, types = self.result.type, self.operand_types
        if isinstance(result, BlockType) or any(isinstance(type, BlockType) for type in types):
            self.require(broadcast(types) == broadcast([result]), "the operands do not broadcast to the result")
        else:
            self.require(all(lanes_of(type) == lanes_of(result) for type in types), "the lane counts differ")

    def verify_(self) -> None:
        result = self.result.type
        if any(operand.type is not result for operand in self.operands):
            self.verify_shapes()
            self.require(all(element_of(type) == element_of(result) for type in self.operand_types), "the types differ")
        self.require(self.TAKES in ("numbers", "floats" if is_float(result) else "integers"), f"takes {self.TAKES}")


@irdl_op_definition
class ConstantOp(AluOp):
    """`value` in every element."""

    name = "alu.constant"
    value = prop_def(Real)

    def verify_(self) -> None:
        self.require(is_float(self.result.type) or type(self.value.data) is int, "the value must be an integer")


class UnaryOp(AluOp):
    x = operand_def()
    TAKES: ClassVar[str] = "floats"


class BinaryOp(AluOp):
    lhs = operand_def()
    rhs = operand_def()


class BitwiseOp(BinaryOp):
    TAKES: ClassVar[str] = "integers"


def define(base: type[AluOp], name: str, meaning: str) -> type[AluOp]:
    namespace = {"name": f"alu.{name}", "__doc__": meaning, "__module__": __name__}
    return irdl_op_definition(type(f"{name.title()}Op", (base,), namespace))


AddOp = define(BinaryOp, "add", "`lhs + rhs`")
SubOp = define(BinaryOp, "sub", "`lhs - rhs`")
MulOp = define(BinaryOp, "mul", "`lhs * rhs`")
DivOp = define(BinaryOp, "div", "`lhs / rhs`, rounded down for integers. A GPU's floats may be off by 2.5 units.")
ExactDivOp = define(BinaryOp, "exact_div", "`lhs / rhs`, rounded to the nearest float on every target.")
MinOp = define(BinaryOp, "min", "`lhs` if it is the smaller, else `rhs`. Beside a NaN, a GPU gives the number.")
MaxOp = define(BinaryOp, "max", "`lhs` if it is the larger, else `rhs`. Beside a NaN, a GPU gives the number.")
RemOp = define(BitwiseOp, "rem", "The remainder of `lhs / rhs`.")
AndOp = define(BitwiseOp, "and", "`lhs & rhs`")
OrOp = define(BitwiseOp, "or", "`lhs | rhs`")
XorOp = define(BitwiseOp, "xor", "`lhs ^ rhs`")
ShlOp = define(BitwiseOp, "shl", "`lhs << rhs`")
ShrOp = define(BitwiseOp, "shr", "`lhs >> rhs`, filling with zeros.")
AbsOp = define(UnaryOp, "abs", "`|x|`")
SqrtOp = define(UnaryOp, "sqrt", "The square root of `x`.")
RoundOp = define(UnaryOp, "round", "The nearest whole number, ties to even.")
ExpOp = define(UnaryOp, "exp", "`e` to the power of `x`; 0 below the normal floats, and infinite above 88.4.")
LogOp = define(UnaryOp, "log", "The natural logarithm of `x`.")
TanhOp = define(UnaryOp, "tanh", "The hyperbolic tangent of `x`.")
ErfOp = define(UnaryOp, "erf", "The error function of `x`.")
SinOp = define(UnaryOp, "sin", "The sine of `x`.")
CosOp = define(UnaryOp, "cos", "The cosine of `x`.")

REDUCTIONS = {"add": AddOp, "max": MaxOp, "min": MinOp}
"""By the `kind` of `loop.reduce` and `vec.reduce`."""


@irdl_op_definition
class FmaOp(BinaryOp):
    """`lhs * rhs + addend`, rounded once."""

    name = "alu.fma"
    addend = operand_def()
    TAKES: ClassVar[str] = "floats"


@irdl_op_definition
class CompareOp(BinaryOp):
    """Whether `lhs` is "lt", "le", "eq" or "ne" to `rhs`. Only "ne" holds for a NaN."""

    name = "alu.compare"
    predicate = prop_def(StringAttr)

    def verify_(self) -> None:
        self.verify_shapes()
        self.require(element_of(self.lhs.type) == element_of(self.rhs.type), "the types differ")
        self.require(element_of(self.result.type) == i1, "the result must be i1")
        self.require(self.predicate.data in PREDICATES, f"the predicate must be one of {', '.join(PREDICATES)}")


@irdl_op_definition
class SelectOp(AluOp):
    """`chosen` where `condition` holds, else `otherwise`."""

    name = "alu.select"
    condition = operand_def()
    chosen = operand_def()
    otherwise = operand_def()

    def verify_(self) -> None:
        self.verify_shapes()
        element = element_of(self.result.type)
        self.require([element_of(type) for type in self.operand_types] == [i1, element, element], "the types differ")


@irdl_op_definition
class ConvertOp(AluOp):
    """The same number in another type. Floats become integers by rounding towards zero.

    `signed` says how a narrower integer widens. Integers become floats as signed.
    """

    name = "alu.convert"
    x = operand_def()
    signed = prop_def(Flag, default_value=Flag(True))

    def verify_(self) -> None:
        self.verify_shapes()


@irdl_op_definition
class BitcastOp(AluOp):
    """The same bits in another type."""

    name = "alu.bitcast"
    x = operand_def()

    def verify_(self) -> None:
        self.verify_shapes()
        old, new = (getattr(element_of(value.type), "bitwidth", None) for value in (self.x, self.result))
        self.require(old == new, "the widths differ")


Alu = Dialect("alu", ops_in(globals()), [])
