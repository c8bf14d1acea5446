"""The one op that vyrec lacks, with its meaning and its kernel."""

import numpy as np
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, traits_def

import vyrec
from vyrec.dialects import nn
from vyrec.dialects.syntax import Real
from vyrec.kernels.language import Kernel, Ref
from vyrec.kernels.rows import normalised


def meaning(x: np.ndarray, gain: np.ndarray, eps: float) -> np.ndarray:
    return gain * x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps)


def kernel(k: Kernel, op: "HeadNormOp", x: Ref, gain: Ref, result: Ref) -> None:
    """A task has one head of one token. The schedule says how wide its blocks are, on a CPU or a GPU."""
    tokens, heads, _ = x.shape
    with k.grid(tokens, heads) as (token, head):
        for columns, values in normalised(k, x, (token, head), gain, op.eps.data, k.tiling.columns):
            result[token, head, columns] = values


@vyrec.register_op(kernel=kernel, meaning=meaning)
@irdl_op_definition
class HeadNormOp(nn.NnOp):
    """`result[t, h] = gain * x[t, h] / sqrt(mean(x[t, h]²) + eps)`"""

    name = "qwen.head_norm"
    x = operand_def(nn.Tensor)
    gain = operand_def(nn.Tensor)
    eps = prop_def(Real)
    traits = traits_def(nn.RowWise())

    def verify_(self) -> None:
        tokens, heads, width = self.sizes("x", None, None, None)
        self.sizes("gain", width)
        self.sizes("result", tokens, heads, width)
