"""The `matrix` dialect: fragments for tensor cores (MMA), which a subgroup holds in the device's own layout."""

from typing import NamedTuple

from xdsl.dialects.builtin import i32
from xdsl.ir import Data, Dialect, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect, Pure

from vyrec.dialects import vec
from vyrec.dialects.nn.base import OPTIONAL_OPERANDS
from vyrec.dialects.syntax import Flag, Int, Items, Op, ops_in

ROLES = ("a", "b", "sum")
WARPGROUP, MOST_ROWS = 4, 256
"""The subgroups that run a `matrix.group_fma` together, and the rows that it can have."""
SWIZZLED_BYTES, SWIZZLE_PERIOD = 128, 1024


class Form(NamedTuple):
    role: str
    rows: int
    columns: int


@irdl_attr_definition
class Fragment(Data[Form], TypeAttribute):
    """`!matrix.tile<a, 16, 16>`. The factors `a` and `b` hold float16, and a `sum` float32."""

    name = "matrix.tile"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Form:
        def parse_size() -> int:
            parser.parse_punctuation(",")
            return parser.parse_integer(allow_boolean=False, allow_negative=False)

        with parser.in_angle_brackets():
            return Form(parser.parse_keyword_in(ROLES), parse_size(), parse_size())

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string("<{}, {}, {}>".format(*self.data))


@irdl_op_definition
class ZeroOp(Op):
    """A fragment of zeros."""

    name = "matrix.zero"
    result = result_def(Fragment)
    traits = traits_def(Pure())


@irdl_op_definition
class PackOp(Op):
    """A factor of 16 by 16, from four words of two float16 in each of 32 lanes.

    Word `w` of lane `l` belongs to row (of an `a`) or column (of a `b`) `l / 4 + w / 2 * 8`. It has the depths from
    `l % 4 * 2 + w % 2 * 8` on.
    """

    name = "matrix.pack"
    words = var_operand_def(vec.vector(32, i32))
    result = result_def(Fragment)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        role, *shape = self.result.type.data
        self.require(len(self.words) == 4 and role != "sum" and shape == [16, 16], "four words make a factor of 16x16")


@irdl_op_definition
class LoadOp(vec.AccessOp):
    """Reads a fragment from shared memory, where its rows (or columns, if `transposed`) are `stride` bytes apart.

    If `swizzled`, bits 4 to 6 of each address are first XORed with the number of its line in the fragment.
    """

    name = "matrix.load"
    swizzled = prop_def(Flag, default_value=Flag(False))
    stride = prop_def(Int)
    transposed = prop_def(Flag, default_value=Flag(False))
    result = result_def(Fragment)
    traits = traits_def(MemoryReadEffect())


@irdl_op_definition
class StoreOp(vec.AccessOp):
    """Writes a fragment to shared memory, with its rows `stride` bytes apart."""

    name = "matrix.store"
    value = operand_def(Fragment)
    stride = prop_def(Int)
    traits = traits_def(MemoryWriteEffect())


@irdl_op_definition
class MulOp(Op):
    """The product of each two corresponding elements."""

    name = "matrix.mul"
    lhs = operand_def(Fragment)
    rhs = operand_def(Fragment)
    result = result_def(Fragment)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        self.require(self.lhs.type == self.rhs.type == self.result.type, "all three tiles have one type")


@irdl_op_definition
class FmaOp(Op):
    """`a @ b + addend`"""

    name = "matrix.fma"
    a = operand_def(Fragment)
    b = operand_def(Fragment)
    addend = operand_def(Fragment)
    result = result_def(Fragment)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        a, b, addend = (type.data for type in self.operand_types if isinstance(type, Fragment))
        self.require((a.role, b.role, addend.role) == ROLES, "the operands must be an a, a b and a sum")
        self.require((a.rows, a.columns, b.columns) == (addend.rows, b.rows, addend.columns), "the shapes do not fit")
        self.require(self.result.type == self.addend.type, "the result has the type of the addend")


@irdl_op_definition
class GroupFmaOp(vec.AccessOp):
    """Hopper's `wgmma`: adds `a @ b` at several depths to some columns of sums. Four neighbouring subgroups must agree.

    `a` is in swizzled shared memory, with its rows 128 bytes apart from a multiple of 1,024 on. Each of the `steps` is
    where 16 of its depths start. `b` has a fragment for each step, and `addends` one for each 16 rows, for one column
    after another. The results of a `pending` one are still being computed, so only the next can take them.
    """

    name = "matrix.group_fma"
    b = var_operand_def(Fragment)
    addends = var_operand_def(Fragment)
    steps = prop_def(Items)
    pending = prop_def(Flag, default_value=Flag(False))
    sums = var_result_def(Fragment)
    irdl_options = OPTIONAL_OPERANDS
    traits = traits_def(MemoryReadEffect())

    @property
    def columns(self) -> int:
        return len(self.b) // len(self.steps.data)

    @property
    def rows(self) -> int:
        return len(self.addends) // self.columns * 16

    def verify_(self) -> None:
        steps = self.steps.data
        self.require(steps and all(type(n) is int and n >= 0 == n % 32 for n in steps), "steps are multiples of 32")
        wanted = [{Fragment(Form(role, 16, 16))} for role in ("b", "sum")]
        self.require([set(self.b.types), set(self.addends.types)] == wanted, "it takes fragments of 16x16")
        is_whole = len(self.b) % len(steps) == 0 == len(self.addends) % self.columns
        self.require(is_whole and self.rows <= MOST_ROWS, f"each column needs all steps, and up to {MOST_ROWS} rows")
        self.require(self.sums.types == self.addends.types, "the results have the types of the addends")


Matrix = Dialect("matrix", ops_in(globals()), [Fragment])
