"""The reference implementation of `nn.weight`."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from vyrec.dialects import exec, nn
from vyrec.dialects.module import symbols
from vyrec.errors import CheckpointError
from vyrec.formats.checkpoint import Checkpoint, OtherFile
from vyrec.formats.indices import checked_indices
from vyrec.formats.open_files import OpenFile
from vyrec.formats.other_files import tensors_in
from vyrec.formats.packings import Window, column_order
from vyrec.formats.scaled import ONE, SCALE_FORMATS, Scales
from vyrec.reference.evaluation import results_of
from vyrec.reference.matrix import Matrix, Tensors
from vyrec.reference.numbers import Array, round_stochastically, round_to
from vyrec.reference.paging import Cache

LARGEST_WHOLE = 1 << 21
"""A matrix of more values stays on disk, and is decoded a chunk of rows at a time."""


@dataclass(frozen=True)
class TensorsOnDisk:
    checkpoint: Checkpoint
    file: OtherFile | None = None

    def within(self, file: OtherFile | None) -> "TensorsOnDisk":
        return replace(self, file=file)

    def rows(self, name: str, stored: nn.Tensor, start: int, count: int, below: int = 0) -> Array:
        tensor = tensors_in(self.checkpoint, self.file).get(name)
        if tensor is None or not tensor.holds(stored.format.name, stored.shape):
            raise self.lacks(name, stored)
        row_bytes = stored.format.row_bytes(stored.shape[-1])
        return tensor.read(start * row_bytes, count * row_bytes)

    def scales(self, scales: Scales, stored: nn.Tensor, matrix: int, rows: range) -> Array:
        if not scales.source:
            return ONE
        type = nn.Tensor.of(scales.shape(stored.shape), SCALE_FORMATS[scales.format])
        return self.rows(scales.tensor_name(matrix), type, rows.start, len(rows))

    def window(self, window: Window) -> Array:
        tensor = tensors_in(self.checkpoint, self.file).get(window.name)
        if tensor is None or not window.is_held_by(tensor):
            raise self.lacks(window.name, "{} {}".format(*window.stored_type))
        with OpenFile(tensor.file, tensor.version) as file:
            return window.read(tensor, file)

    def lacks(self, name: str, type: object) -> CheckpointError:
        path = self.file.path if self.file else self.checkpoint.path
        return CheckpointError(
            f"{path}: there is no {name} of type {type}. Use the weights that the program was built for."
        )


@dataclass(frozen=True)
class Stack:
    """Matrices that are read when they are asked for, so that experts which no token chose cost nothing."""

    op: nn.WeightOp
    tensors: Tensors

    @property
    def shape(self) -> nn.Shape:
        return nn.shape_of(self.op.result)

    def __getitem__(self, index: int) -> Array:
        picks = self.op.picks
        return np.asarray(Matrix(self.op, self.tensors, picks.data[index] if picks else int(index)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.stack([self[index] for index in range(self.shape[0])])


def read_indices(op: nn.WeightOp, tensors: Tensors) -> Array:
    name, shape, below = op.source.data, nn.shape_of(op.result), op.below.data
    if op.argsort.data:
        tables = (tensors.rows(op.tensor_name(n), op.stored, 0, 1, below) for n in range(math.prod(shape[:-1])))
        return np.reshape([column_order(table.view("<i4")) for table in tables], shape)
    data = tensors.rows(name, op.stored, op.first_row.data, math.prod(shape[:-1]), below)
    return checked_indices(data, op.stored.format, below, name).astype(np.uint32).reshape(shape)


def computed(op: nn.WeightOp, tensors: Tensors) -> Array:
    """What its loader gives for whole tensors."""
    module = (op.parent_op() or op).parent_op()
    assert isinstance(module, ModuleOp)
    body = exec.loader_of(op, symbols(module)).body.block
    inputs = (np.asarray(read_weight(each.weight, tensors)) for each in exec.inputs_of(op))
    values, (*work, end) = dict[SSAValue, Any](zip(body.args, inputs, strict=True)), body.ops
    for each in work:
        values |= results_of(each, values, Cache(), rounds=True)
    format = nn.format_of(op.result)
    rounded = round_stochastically if exec.rounds_stochastically(op, format) else round_to
    whole = rounded(format, np.asarray(values[end.operands[0]]))
    return whole[list(op.picks.data)] if op.picks else whole


def read_weight(op: nn.WeightOp, tensors: Tensors) -> Array | Matrix | Stack:
    if op.inputs:
        return computed(op, tensors)
    tensors = tensors.within(op.stored_in)
    if op.stored.format.is_integer:
        return read_indices(op, tensors)
    match shape := nn.shape_of(op.result):
        case (_, _, _):
            return Stack(op, tensors)
        case (rows, width) if rows * width > LARGEST_WHOLE:
            return Matrix(op, tensors)
    return np.asarray(Matrix(op, tensors)).reshape(shape)
