"""Matrix products: dense, one matrix a head, or one matrix an expert."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from vyrec.dialects import nn
from vyrec.dialects.emitter import Value
from vyrec.kernels.language import DEPTH, Columns, Kernel, Ref, ceil_div, silu


@dataclass(frozen=True)
class Tile:
    """A block of the result, and the matrix of a stack that it needs."""

    rows: tuple[Value, ...]
    columns: Columns
    matrix: tuple[Value, ...]


def dense_tiles(k: Kernel, result: Ref) -> Iterator[Tile]:
    """A task keeps a few columns of weights in cache while a chunk of rows passes by."""
    tokens, *heads, outputs = result.shape
    chunk = k.tiling.task_rows
    with k.grid(ceil_div(tokens, chunk), *heads, k.column_count(outputs)) as (number, *head, column):
        for rows in k.row_blocks(number * chunk, (number * chunk + chunk).min(tokens)):
            yield Tile((rows, *head), k.columns(column, outputs), tuple(head))


def routed_tiles(k: Kernel, result: Ref, order: Ref, runs: Ref) -> Iterator[Tile]:
    """A task does the same for all the tokens that chose one expert."""
    tokens, chosen, outputs = result.shape
    with k.grid(k.scalar(tokens * chosen).min(runs.shape[0]), k.column_count(outputs)) as (run, column):
        expert = runs[run, 0]
        for places in k.row_blocks(runs[run, 1], runs[run, 2]):
            slots = order[0, places]
            yield Tile((slots // chosen, slots % chosen), k.columns(column, outputs), (expert,))


def matmul(k: Kernel, op: nn.MatmulOp, x: Ref, weight: Ref, result: Ref, **optional: Any) -> None:
    def product(tile: Tile, matrix: Ref, bias: Ref | None) -> Value:
        rows = tile.rows[: len(x.shape) - 1]
        sums = k.dot(x.at(*rows, DEPTH), matrix.at(*tile.matrix, tile.columns, DEPTH), x.shape[-1])
        return sums if bias is None else sums + bias[tile.columns]

    routed = op.order is not None
    for tile in routed_tiles(k, result, optional["order"], optional["runs"]) if routed else dense_tiles(k, result):
        y = product(tile, weight, optional.get("bias"))
        if op.gate is not None:
            y = silu(product(tile, optional["gate"], optional.get("gate_bias"))) * y
        y, at = y * op.scale.data, (*tile.rows, tile.columns)
        result[at] = y if op.residual is None else optional["residual"][at] + y
