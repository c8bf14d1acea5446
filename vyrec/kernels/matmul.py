"""Matrix products: dense, one matrix a head, or one matrix an expert."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from vyrec.dialects import nn
from vyrec.dialects.emitter import Value
from vyrec.errors import CompileError
from vyrec.kernels.experts import expert_in, rank_experts
from vyrec.kernels.language import DEPTH, Columns, Kernel, Ref, Slab, ceil_div, gated, total
from vyrec.kernels.rows import normalised
from vyrec.kernels.streams import store_mixed


@dataclass(frozen=True)
class Tile:
    """A block of the result, and the matrix of a stack that it needs."""

    rows: tuple[Value, ...]
    columns: Columns
    matrix: tuple[Value, ...]


@dataclass(frozen=True)
class Extent:
    """Of a product that is not stored as it is."""

    shape: list[Any]


def dense_tiles(k: Kernel, result: Ref | Extent) -> Iterator[Tile]:
    """A task keeps a few columns of weights in cache while a chunk of rows passes by."""
    tokens, *heads, outputs = result.shape
    chunk = k.tiling.task_rows
    with k.grid(ceil_div(tokens, chunk), *heads, k.column_count(outputs)) as (number, *head, column):
        for rows in k.chunk_blocks(number, tokens):
            yield Tile((rows, *head), k.columns(column, outputs), tuple(head))


def routed_tiles(k: Kernel, result: Ref | Extent, order: Ref, runs: Ref) -> Iterator[Tile]:
    """A task does the same for all the tokens that chose one expert."""
    tokens, chosen, outputs = result.shape
    parts, height = k.tiling.run_tasks, k.tiling.rows[0]
    with k.grid(parts, k.scalar(tokens * chosen).min(runs.shape[0]), k.column_count(outputs)) as (number, run, column):
        expert, start, end = (runs[run, field] for field in range(3))
        if parts > 1:  # The parts that only long runs have start first.
            share = ceil_div(end - start, parts * height) * height
            start = (start + (parts - 1 - number) * share).min(end)
            end = (start + share).min(end)
        for places in k.row_blocks(start, end):
            # Lavapipe makes a loop's loads once more after its last turn, and would follow a slot from outside.
            slots = order[0, places.min(tokens * chosen - 1).max(0)]
            yield Tile((slots // chosen, slots % chosen), k.columns(column, outputs), (expert,))


def slot_tiles(k: Kernel, op: nn.MatmulOp, result: Ref | Extent, routing: dict[str, Ref]) -> Iterator[Tile]:
    """A task has one token and one of its experts."""
    tokens, chosen, outputs = result.shape
    with k.grid(tokens, chosen, k.column_count(outputs)) as (token, slot, column):
        if op.logits is None:
            expert = routing["experts"][token, slot]
        else:
            expert = expert_in(
                k, rank_experts(k, op.rule, routing["logits"], routing.get("routing_bias"), token)[0], slot
            )
        yield Tile((token, slot), k.columns(column, outputs), (expert,))


def token_tiles(k: Kernel, result: Ref | Extent, experts: Ref) -> Iterator[Tile]:
    """A task has one token, and a row for each of its experts."""
    tokens, outputs = result.shape
    with k.grid(tokens, k.column_count(outputs)) as (token, column):
        slots = k.rows(experts.shape[1])
        yield Tile((token, slots), k.columns(column, outputs), (experts[token, slots],))


def tiles(k: Kernel, op: nn.MatmulOp, result: Ref | Extent, routing: dict[str, Ref]) -> Iterator[Tile]:
    if op.order is not None:
        return routed_tiles(k, result, routing["order"], routing["runs"])
    if op.shares is not None:
        return token_tiles(k, result, routing["experts"])
    return slot_tiles(k, op, result, routing) if op.slots() else dense_tiles(k, result)


def combined(k: Kernel, tile: Tile, outputs: Value, shares: Ref) -> Value:
    """The weighted sum of a block's rows, which may lie in different subgroups."""
    count, width = shares.shape[1], k.tiling.columns
    weighted, columns = k.local(count, width), k.columns(0, width)
    weighted[k.rows(count), columns] = outputs * shares[tile.rows]
    return total(weighted[slot, columns] for slot in range(count))


def prepared(k: Kernel, op: nn.MatmulOp, x: Ref, row: tuple[Value, ...], gain: Ref | None) -> Slab:
    """The task's own copy of a row of `x`, as it meets the weights."""
    if k.tiling.rows != (1,):
        raise CompileError("a matmul that prepares its input needs a schedule with rows = [1]")
    width = x.shape[-1]
    copy = k.local(width, format=op.input_format)
    with k.spread(width) as wide:
        plain = ((columns, x[*row, columns]) for columns in k.column_blocks(width, width=wide))
        for columns, values in plain if op.eps is None else normalised(k, x, row, gain, op.eps.data, wide):
            copy[columns] = values
    return copy.at(DEPTH)


def matmul(k: Kernel, op: nn.MatmulOp, x: Ref, weight: Ref, result: Ref, **optional: Any) -> None:
    def product(tile: Tile, matrix: Ref, bias: Ref | None) -> Value:
        sums = k.dot(inputs, matrix.at(*tile.matrix, tile.columns, DEPTH), x.shape[-1])
        return sums if bias is None else sums + bias[tile.columns]

    for tile in tiles(k, op, Extent(list(map(k.size, op.product_shape))), optional):
        rows = tile.rows[: len(x.shape) - 1]
        inputs = x.at(*rows, DEPTH) if op.prepare is None else prepared(k, op, x, rows, optional.get("gain"))
        y = product(tile, weight, optional.get("bias"))
        if op.gate is not None:
            y = gated(product(tile, optional["gate"], optional.get("gate_bias")), y, op.limit)
        if op.shares is not None:
            y = combined(k, tile, y, optional["shares"])
        y, at = y * op.scale.data, (*tile.rows[: len(result.shape) - 1], tile.columns)
        y = y if op.residual is None else optional["residual"][at] + y
        if op.streams is None:
            result[at] = y
        else:
            weights = [optional["mixing"][at[0], number] for number in range(optional["mixing"].shape[1])]
            store_mixed(optional["streams"], y, weights, result, at[0], tile.columns, op.product_shape[-1])
