"""Products of activations with weight matrices."""

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, prop_def, traits_def

from vyrec.dialects.nn.access import Access, Gathered, SameRow
from vyrec.dialects.nn.base import OPTIONAL_OPERANDS, NnOp, StoresAnyFormat
from vyrec.dialects.nn.domains import (
    Domain,
    ExpertOffsets,
    Index,
    SortedPairs,
)
from vyrec.dialects.nn.tensor import Shape, Tensor, format_of, shape_of
from vyrec.dialects.syntax import Flag
from vyrec.formats.catalogue import can_meet
from vyrec.formats.kv_cache import CacheFormat


class ProductOp(NnOp):
    """An op whose kernel multiplies the rows of `x` with those of `weight`, by `k.dot`, in the tiles of `dense_tiles`.

    Passes pack its matrices, round `x` to the format that meets them fastest, and give it a product's schedule. With
    `precise`, no pass rounds either.
    """

    x = operand_def(Tensor)
    weight = operand_def(Tensor)
    precise = prop_def(Flag, default_value=Flag(False))
    traits = traits_def(StoresAnyFormat())

    def matrices(self) -> tuple[SSAValue, ...]:
        """The operands that meet `x`."""
        return (self.weight,)

    def precise_operands(self) -> tuple[SSAValue, ...]:
        return (self.x, *self.matrices()) if self.precise.data else ()

    def expert_pairs(self) -> Shape:
        """`[T, K]` if each of `T` tokens meets `K` experts' matrices, and otherwise nothing."""
        return ()

    def verify_formats(self) -> None:
        if (format := format_of(self.x)).is_quantised and not isinstance(format, CacheFormat):
            for matrix in self.matrices():
                self.require(can_meet(format, format_of(matrix)), f"{format} cannot meet {matrix.type}")

    def accesses(self) -> dict[str, Access]:
        if not (pairs := self.expert_pairs()):
            return super().accesses()
        stacked = (name for name, value in self.named_operands().items() if value in self.matrices())
        return super().accesses() | dict.fromkeys(stacked, Gathered(by="experts", count=pairs[1]))

    def _has_rows(self, operand: SSAValue) -> bool:
        return operand is self.x or operand not in self.matrices() and super()._has_rows(operand)


@irdl_op_definition
class TakeColumnsOp(NnOp):
    """`x[..., columns]`: the input of a matrix whose columns are in another order.

    With `experts [T, K]`, each expert has its own `columns [E, 1, in]`, and the result is `[T, K, in]`.
    """

    name = "nn.take_columns"
    x = operand_def(Tensor)
    columns = operand_def(Tensor)
    experts = opt_operand_def(Tensor)
    traits = traits_def(StoresAnyFormat())

    def verify_(self) -> None:
        *rows, width = shape_of(self.x)
        pairs = self.sizes("experts", None, None, indices=True)
        self.sizes("columns", *[None, 1] * bool(pairs), width, indices=True)
        self.sizes("x", *(pairs[: max(len(rows), 1)] or rows or [None]), width)
        self.sizes("result", *(pairs or rows), width)

    def accesses(self) -> dict[str, Access]:
        if self.experts is None:
            return super().accesses() | {"x": SameRow()}
        return {"x": SameRow(), "experts": SameRow(), "columns": Gathered("experts", shape_of(self.experts)[1])}

    def domains(self) -> dict[str, Domain]:
        return super().domains() | {"columns": Index(shape_of(self.x)[-1])}


@irdl_op_definition
class MatmulOp(ProductOp):
    """`result = weight x`. The shapes choose among three forms:

        dense      x [T, in]               weight [out, in]      result [T, out]
        per head   x [T, H, in]            weight [H, out, in]   result [T, H, out]
        routed     x [T, in] or [T, K, in] weight [E, out, in]   result [T, K, out]

    The routed form, a grouped GEMM, takes `order` and `runs` from `nn.sort_by_expert`, or in a small batch the chosen
    `experts [T, K]` unsorted. Rows whose expert is `E` or more are unspecified. With `precise`, no pass rounds `x` or
    `weight`.
    """

    name = "nn.matmul"
    order = opt_operand_def(Tensor)
    runs = opt_operand_def(Tensor)
    experts = opt_operand_def(Tensor)
    irdl_options = OPTIONAL_OPERANDS

    def expert_pairs(self) -> Shape:
        self.require(self.order is None or self.experts is None, "takes only one of order and experts")
        return self.sizes("order", None, None, indices=True) or self.sizes("experts", None, None, indices=True)

    def verify_(self) -> None:
        pairs = self.expert_pairs()
        stacked = len(shape_of(self.weight)) > 2
        *stack, outputs, inputs = self.sizes("weight", *[None] * (2 + stacked))
        self.together("order", "runs")
        self.require(stacked or not pairs, "a routed weight must be a stack of matrices")
        rows = pairs or (shape_of(self.x)[0], *stack)
        self.sizes("runs", *stack, 3, indices=True)
        shared_input = pairs and len(shape_of(self.x)) == 2
        self.sizes("x", *(rows[:1] if shared_input else rows), inputs)
        self.sizes("result", *rows, outputs)
        self.verify_formats()

    def accesses(self) -> dict[str, Access]:
        """Sorted pairs name their rows of `x` by number, so those must all stay where they are."""
        return super().accesses() | ({} if self.order else {"x": SameRow(), "experts": SameRow()})

    def domains(self) -> dict[str, Domain]:
        if self.order is None:
            return super().domains()
        return super().domains() | {
            "order": SortedPairs(shape_of(self.weight)[0]),
            "runs": ExpertOffsets(*self.expert_pairs()),
        }
