"""Kernels that treat each row by itself."""

from collections.abc import Callable, Iterator
from typing import Any

from vyrec.dialects import alu, nn
from vyrec.dialects.block import broadcast
from vyrec.dialects.emitter import Value, Variable
from vyrec.kernels.language import At, Columns, Kernel, Ref, ceil_div


def each_block(k: Kernel, ref: Ref) -> Iterator[tuple[Any, ...]]:
    """Opens the grid, and loops over the indices of every block of `ref`.

    A task has one row, or `task_rows` along the axis before the last.
    """
    *outer, width = ref.shape
    with k.grid(*outer[:-1], *(ceil_div(size, k.tiling.task_rows) for size in outer[-1:])) as task:
        for row in ((*task[:-1], rows) for rows in k.chunk_blocks(task[-1], outer[-1])) if outer else [()]:
            for columns in k.column_blocks(width):
                yield (*row, columns)


def embed(k: Kernel, op: nn.EmbedOp, table: Ref, tokens: Ref, result: Ref) -> None:
    for token, columns in each_block(k, result):
        result[token, columns] = table[tokens[token], columns] * op.scale.data


def take_rows(k: Kernel, op: nn.TakeRowsOp, x: Ref, rows: Ref, result: Ref) -> None:
    for row, columns in each_block(k, result):
        result[row, columns] = x[(rows[row] - op.back.data).max(0) if op.back.data else rows[row], columns]


def concat(k: Kernel, op: nn.ConcatOp, result: Ref, **parts: Ref) -> None:
    with k.grid(result.shape[0]) as (row,):
        start = 0
        for part in map(parts.__getitem__, op.named_operands()):
            for columns in k.column_blocks(part.shape[1]):
                result[row, columns.shifted(start)] = part[row, columns]
            start += part.shape[1]


def take_columns(
    k: Kernel, op: nn.TakeColumnsOp, x: Ref, columns: Ref, result: Ref, experts: Ref | None = None
) -> None:
    last = x.shape[-1] - 1
    for *row, own in each_block(k, result):
        taken = columns[experts[*row], 0, own.min(last)] if experts else columns[own.min(last)]
        result[*row, own] = x[*row[: len(x.shape) - 1], taken.min(last)]


def inverse_deviation(k: Kernel, squares: Value, count: int, eps: float) -> Value:
    """`1 / sqrt(mean + eps)`, where the columns of `squares` add up to the sum of `count` squares."""
    return 1.0 / (k.reduce("add", squares) / count + eps).apply(alu.SqrtOp)


def inverse_rms(k: Kernel, x: Ref, row: tuple[Value, ...], eps: float, wide: int) -> tuple[Value, Value]:
    """What `nn.rms_norm` multiplies a row by, and the last block that was read for it."""
    width, squares = x.shape[-1], Variable(k.full(0.0, broadcast(i.type for i in row)[0], wide))
    for columns in k.column_blocks(width, [squares], wide):
        values = columns.outside(x[*row, columns], 0.0)
        squares.value = values.fma(values, squares.value)
    return inverse_deviation(k, squares.value, width, eps), values


def normalised(
    k: Kernel, x: Ref, row: tuple[Value, ...], gain: Ref | None, eps: float, wide: int
) -> Iterator[tuple[Columns, Value]]:
    """The blocks, `wide` columns each, of one row of `x` after `nn.rms_norm` with the weight `gain`."""
    width, (factor, values) = x.shape[-1], inverse_rms(k, x, row, eps, wide)
    for columns in k.column_blocks(width, width=wide):
        unit = (values if width <= wide else x[*row, columns]) * factor
        yield columns, unit if gain is None else unit * gain[columns]


def normalised_row(
    k: Kernel, op: nn.RmsNormOp, row: At, width: int, x: Ref, gain: Ref | None = None
) -> Iterator[tuple[Columns, Value]]:
    return normalised(k, x, row, gain, op.eps.data, width)


def rms_norm(k: Kernel, op: nn.RmsNormOp, result: Ref, **operands: Ref) -> None:
    with k.grid(*result.shape[:-1]) as row:
        for columns, values in normalised_row(k, op, tuple(row), k.tiling.columns, **operands):
            result[*row, columns] = values


def layer_norm(k: Kernel, op: nn.LayerNormOp, x: Ref, gain: Ref, bias: Ref, result: Ref) -> None:
    tokens, width = x.shape

    def sums(term: Callable[[Value], Value]) -> Value:
        total = Variable(k.full(0.0, columns=k.tiling.columns))
        for columns in k.column_blocks(width, [total]):
            total.value = total.value + columns.outside(term(x[token, columns]), 0.0)
        return total.value

    with k.grid(tokens) as (token,):
        centre = k.reduce("add", sums(lambda values: values)) / width
        factor = inverse_deviation(k, sums(lambda values: (values - centre) * (values - centre)), width, op.eps.data)
        for columns in k.column_blocks(width):
            result[token, columns] = ((x[token, columns] - centre) * factor).fma(gain[columns], bias[columns])
