"""The meaning of `nn.weight`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vyrec.dialects import nn
from vyrec.errors import CheckpointError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.reference.numbers import Array, decode, round_to


def read_matrix(op: nn.WeightOp, checkpoint: Checkpoint, index: int) -> Array:
    name, stored = op.source.data.replace("{}", str(index)), op.stored
    tensor = checkpoint.tensors.get(name)
    if tensor is None or nn.Tensor.of(tensor.shape, tensor.format) != stored:
        raise CheckpointError(
            f"{checkpoint.path}: there is no {name} of type {stored}. Use the weights that the program was built for."
        )
    rows = (1, *nn.shape_of(op.result))[-1 if op.transposed.data else -2]
    row_bytes = stored.format.row_bytes(stored.shape[-1])
    start = tensor.offset + (op.first_row.data + index * op.row_step.data) * row_bytes
    data = np.fromfile(tensor.file, np.uint8, count=rows * row_bytes, offset=start)
    matrix = decode(stored.format, data).reshape(rows, -1).astype(np.float64)
    if op.transposed.data:
        return round_to(nn.format_of(op.result), matrix.T)
    return matrix if nn.format_of(op.result) is stored.format else round_to(nn.format_of(op.result), matrix)


@dataclass(frozen=True)
class Stack:
    """Matrices that are read when they are asked for, so that experts which no token chose cost nothing."""

    op: nn.WeightOp
    checkpoint: Checkpoint

    @property
    def shape(self) -> nn.Shape:
        return nn.shape_of(self.op.result)

    def __getitem__(self, index: int) -> Array:
        return read_matrix(self.op, self.checkpoint, int(index))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.stack([self[index] for index in range(self.shape[0])])


def read_weight(op: nn.WeightOp, checkpoint: Checkpoint) -> Array | Stack:
    shape = nn.shape_of(op.result)
    return Stack(op, checkpoint) if len(shape) == 3 else read_matrix(op, checkpoint, 0).reshape(shape)
