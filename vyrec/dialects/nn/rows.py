"""Layers that treat each token's row alike: embeddings, norms, MLPs and the head."""

from xdsl.dialects.builtin import StringAttr
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, opt_prop_def, prop_def, traits_def
from xdsl.traits import Pure

from vyrec.dialects.functions import ACTIVATIONS
from vyrec.dialects.nn.access import Access, Gathered, SameRow
from vyrec.dialects.nn.base import (
    ONE,
    OPTIONAL_OPERANDS,
    SILU,
    Elementwise,
    NnOp,
    RowWise,
    StoresAnyFormat,
    VariadicOp,
)
from vyrec.dialects.nn.domains import (
    Domain,
    Index,
    Positive,
)
from vyrec.dialects.nn.tensor import Tensor, format_of, shape_of
from vyrec.dialects.syntax import Int, Real


@irdl_op_definition
class EmbedOp(NnOp):
    """`result[t] = scale * table[tokens[t]]`"""

    name = "nn.embed"
    table = operand_def(Tensor)
    tokens = operand_def(Tensor)
    scale = prop_def(Real, default_value=ONE)

    def verify_(self) -> None:
        (tokens,) = self.sizes("tokens", None, indices=True)
        vocabulary, width = self.sizes("table", None, None)
        self.require(isinstance(vocabulary, int), "the table needs a fixed number of rows")
        self.sizes("result", tokens, width)

    def accesses(self) -> dict[str, Access]:
        return super().accesses() | {"table": Gathered(by="tokens"), "tokens": SameRow()}

    def operations(self) -> int:
        return 0


@irdl_op_definition
class RmsNormOp(NnOp):
    """`result[t] = gain * x[t] / sqrt(mean(x[t]²) + eps)`, for each row `t` along the last axis."""

    name = "nn.rms_norm"
    x = operand_def(Tensor)
    gain = opt_operand_def(Tensor)
    eps = prop_def(Real)
    traits = traits_def(RowWise(), StoresAnyFormat())

    def verify_(self) -> None:
        *rows, width = self.sizes("x", *[None] * max(len(shape_of(self.x)), 2))
        self.sizes("gain", width)
        self.sizes("result", *rows, width)

    def domains(self) -> dict[str, Domain]:
        return super().domains() | {"gain": Positive()}


@irdl_op_definition
class LayerNormOp(NnOp):
    """`result[t] = bias + rms_norm(x[t] - mean(x[t]))`"""

    name = "nn.layer_norm"
    x = operand_def(Tensor)
    gain = operand_def(Tensor)
    bias = operand_def(Tensor)
    eps = prop_def(Real)
    traits = traits_def(RowWise())

    def verify_(self) -> None:
        tokens, width = self.sizes("x", None, None)
        self.sizes("gain", width)
        self.sizes("bias", width)
        self.sizes("result", tokens, width)

    def domains(self) -> dict[str, Domain]:
        return super().domains() | {"gain": Positive()}


@irdl_op_definition
class AddOp(NnOp):
    """`result = residual + scale * branch`"""

    name = "nn.add"
    residual = operand_def(Tensor)
    branch = operand_def(Tensor)
    scale = prop_def(Real, default_value=ONE)
    traits = traits_def(Elementwise(), RowWise())

    def verify_(self) -> None:
        shape = self.sizes("residual", None, None)
        self.sizes("branch", *shape)
        self.sizes("result", *shape)


@irdl_op_definition
class TakeRowsOp(NnOp):
    """`result[i] = x[rows[i] - back]`: picks the tokens that asked for logits, or those so many rows before them.

    The first row stands in for any before it.
    """

    name = "nn.take_rows"
    x = operand_def(Tensor)
    rows = operand_def(Tensor)
    back = prop_def(Int, default_value=Int(0))

    def verify_(self) -> None:
        self.require(self.back.data >= 0, "`back` cannot be negative")
        (rows,) = self.sizes("rows", None, indices=True)
        self.sizes("result", rows, self.sizes("x", None, None)[1])

    def accesses(self) -> dict[str, Access]:
        return super().accesses() | {"x": Gathered(by="rows"), "rows": SameRow()}

    def operations(self) -> int:
        return 0

    def domains(self) -> dict[str, Domain]:
        return super().domains() | {"rows": Index(shape_of(self.x)[0], rising=True)}


@irdl_op_definition
class MlpOp(NnOp):
    """`result = down (activation(gate x) * (up x))`, each product plus its bias if it has one.

    The `activation` is "silu", for a SwiGLU, or "gelu_tanh", for a GeGLU with GELU's tanh approximation.

    With a `limit` (the SwiGLU clamp), the gate's product is first cut to at most that, and the up product to
    within `±limit`.
    """

    name = "nn.mlp"
    x = operand_def(Tensor)
    gate = operand_def(Tensor)
    up = operand_def(Tensor)
    down = operand_def(Tensor)
    gate_bias = opt_operand_def(Tensor)
    up_bias = opt_operand_def(Tensor)
    down_bias = opt_operand_def(Tensor)
    limit = opt_prop_def(Real)
    activation = prop_def(StringAttr, default_value=SILU)
    irdl_options = OPTIONAL_OPERANDS
    traits = traits_def(RowWise())

    def verify_(self) -> None:
        tokens, hidden = self.sizes("x", None, None)
        width = self.sizes("gate", None, hidden)[0]
        self.sizes("up", width, hidden)
        self.sizes("down", hidden, width)
        self.sizes("gate_bias", width)
        self.sizes("up_bias", width)
        self.sizes("down_bias", hidden)
        self.choice("activation", *ACTIVATIONS)
        self.sizes("result", tokens, hidden)


@irdl_op_definition
class LmHeadOp(NnOp):
    """`result = scale * (weight x + bias)`"""

    name = "nn.lm_head"
    x = operand_def(Tensor)
    weight = operand_def(Tensor)
    bias = opt_operand_def(Tensor)
    scale = prop_def(Real, default_value=ONE)
    traits = traits_def(RowWise())

    def verify_(self) -> None:
        tokens, hidden = self.sizes("x", None, None)
        vocabulary = self.sizes("weight", None, hidden)[0]
        self.sizes("bias", vocabulary)
        self.sizes("result", tokens, vocabulary)


@irdl_op_definition
class ConcatOp(VariadicOp):
    """The rows of `inputs`, side by side. They are all numbers, or all indices."""

    name = "nn.concat"
    traits = traits_def(Pure(), RowWise())

    def verify_(self) -> None:
        self.require(self.inputs, "needs an input")
        rows, indices = shape_of(self.result)[0], format_of(self.result).is_integer
        widths = [
            self.check_sizes(name, x, rows, None, indices=indices)[1] for name, x in self.named_operands().items()
        ]
        self.sizes("result", rows, sum(widths), indices=indices)

    def operations(self) -> int:
        return 0
