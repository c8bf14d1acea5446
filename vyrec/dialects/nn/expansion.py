"""The primitives that turn a step's pages into scratch keys and values: MLA's latents, or a quantised cache's rows."""

from xdsl.irdl import irdl_op_definition, operand_def, result_def

from vyrec.dialects.nn.base import NnOp
from vyrec.dialects.nn.domains import BlockTable, Domain, Normal
from vyrec.dialects.nn.kv_cache import PAGE
from vyrec.dialects.nn.products import ProductOp
from vyrec.dialects.nn.tensor import Tensor, shape_of


@irdl_op_definition
class TransposeWeightOp(NnOp):
    """A copy of `weight [heads, rows, columns]` with each matrix transposed. Unlike a view, it decodes any format."""

    name = "nn.transpose_weight"
    weight = operand_def(Tensor)

    def verify_(self) -> None:
        heads, rows, columns = self.sizes("weight", None, None, None)
        self.sizes("result", heads, columns, rows)

    def operations(self) -> int:
        return 0


@irdl_op_definition
class ExpandLatentsOp(ProductOp):
    """`result[e, h, u] = weight[h] x[pages[e], 0, u]`: a page for each of the first entries of the block tables.

    `x` is a KV cache with one head. A step must have an entry for each page of the result.
    """

    name = "nn.expand_latents"
    pages = operand_def(Tensor)

    def verify_(self) -> None:
        heads, outputs, latent = self.sizes("weight", None, None, None)
        self.sizes("x", None, 1, PAGE, latent)
        self.sizes("pages", None, indices=True)
        self.sizes("result", None, heads, PAGE, outputs)
        self.verify_formats()

    def operations(self) -> int:
        return PAGE * super().operations()

    def domains(self) -> dict[str, Domain]:
        return super().domains() | {"x": Normal(), "pages": BlockTable(shape_of(self.x)[0])}


@irdl_op_definition
class UnpackPagesOp(NnOp):
    """`result[e] = x[pages[e]]`, for a KV cache `x`. `entries[e] = e`, so they stand for `pages` beside the result."""

    name = "nn.unpack_pages"
    x = operand_def(Tensor)
    pages = operand_def(Tensor)
    entries = result_def(Tensor)

    def verify_(self) -> None:
        _, heads, _, width = self.sizes("x", None, None, PAGE, None)
        self.sizes("pages", None, indices=True)
        self.sizes("entries", self.sizes("result", None, heads, PAGE, width)[0], indices=True)

    def domains(self) -> dict[str, Domain]:
        return super().domains() | {"x": Normal(), "pages": BlockTable(shape_of(self.x)[0])}
