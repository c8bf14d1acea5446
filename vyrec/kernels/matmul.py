"""Matrix products: dense, one matrix a head, or one matrix an expert."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from vyrec.dialects import nn
from vyrec.dialects.block import broadcast
from vyrec.dialects.emitter import Value, Variable
from vyrec.errors import CompileError
from vyrec.kernels.language import DEPTH, At, Columns, Kernel, Ref, Size, ceil_div


class Tile(tuple[Any, ...]):
    """The indices of a block of a product's result. `matrix` picks the matrix of a stack that it needs."""

    matrix: tuple[Value, ...]
    within: "TallTile | None" = None

    def __new__(cls, rows: tuple[Value, ...], columns: Columns, matrix: tuple[Value, ...]) -> "Tile":
        tile = super().__new__(cls, (*rows, columns))
        tile.matrix = matrix
        return tile


class TallTile(NamedTuple):
    """A tile whose first `height` rows are multiplied at once, `before` a loop hands them on in lower tiles."""

    tile: Tile
    height: Value
    before: Callable[[], AbstractContextManager[None]]
    rows: Value
    """Those that the current lower tile has."""


def row_tiles(k: Kernel, start: Value, end: Value, tile_of: Callable[[Value], Tile]) -> Iterator[Tile]:
    """Loops over rows `start` to `end - 1`. With `dot_rows`, the fused consumers' code need not be as tall."""
    heights = k.tiling.rows
    if tallest := k.tiling.dot_rows:
        count, low = (end - start + max(tallest - 1 - heights[0], 0)) // tallest, heights[len(heights) // 2]
        for number in k.loop(0, count):
            first = start + number * tallest
            height = (end - first).min(tallest)
            tall, before = tile_of((first + k.rows(tallest)).min(end - 1)), k.bookmark()
            for part in k.loop(0, ceil_div(height, low)):
                rows = (part * low + k.rows(low)).min(height - 1)
                (tile := tile_of(first + rows)).within = TallTile(tall, height, before, rows)
                yield tile
        start = (start + count * tallest).min(end)
    yield from map(tile_of, k.row_blocks(start, end))


@contextmanager
def product_grid(k: Kernel, rows: Size, heads: Sequence[Size], outputs: Size) -> Iterator[list[Value]]:
    """Gives the indices in that order, whichever way the schedule nests them."""
    counts = [rows, *heads, k.column_count(outputs)]
    with k.grid(*(counts[::-1] if k.tiling.rows_inner else counts)) as indices:
        yield indices[::-1] if k.tiling.rows_inner else indices


def dense_tiles(k: Kernel, result: Ref) -> Iterator[Tile]:
    """Opens the grid, and loops over the indices of the blocks of a product's result, `[T, out]` or `[T, H, out]`.

    A task keeps a few columns of weights in cache while its rows pass by.
    """
    tokens, *heads, outputs = result.shape
    chunk = k.tiling.task_rows
    with product_grid(k, ceil_div(tokens, chunk), heads, outputs) as (number, *head, column):

        def tile_of(rows: Value) -> Tile:
            return Tile((rows, *head), k.columns(column, outputs), tuple(head))

        if k.tiling.dot_rows:
            yield from row_tiles(k, number * chunk, (number * chunk + chunk).min(tokens), tile_of)
        else:
            yield from map(tile_of, k.chunk_blocks(number, tokens))


def expert_block(k: Kernel, runs: Ref, count: Value, number: Value) -> list[Value]:
    """The expert, the start and the end of block `number`, counting through `count` runs. Past the last it is empty."""
    height, width = k.tiling.rows[0], k.tiling.columns
    before, *found = (Variable(k.full(0, columns=n, element=k.index)) for n in (1, width, width, width))
    for each in k.column_blocks(count, [before, *found]):
        expert, start, end = (each.outside(runs[each, field], 0) for field in range(3))
        blocks = ceil_div(end - start, height)
        own = number - before.value - k.scan(blocks)
        fields = expert, start + own * height, (start + own * height + height).min(end)
        for variable, field in zip(found, fields, strict=True):
            variable.value = ((own >= 0) & (own < blocks)).select(field, variable.value)
        before.value += k.reduce("add", blocks)
    return [k.reduce("add", variable.value) for variable in found]


def routed_tiles(k: Kernel, result: Ref, order: Ref, runs: Ref) -> Iterator[Tile]:
    """A task does the same for all the tokens that chose one expert, or for one block of them."""
    (tokens, chosen, outputs), in_blocks = result.shape, k.tiling.run_tasks > 1
    count = k.scalar(tokens * chosen).min(runs.shape[0])
    tasks = count + tokens * chosen // k.tiling.rows[0] if in_blocks else count
    with k.grid(tasks, k.column_count(outputs)) as (number, column):
        expert, start, end = expert_block(k, runs, count, number) if in_blocks else (runs[number, n] for n in range(3))

        def tile_of(places: Value) -> Tile:
            # Lavapipe makes a loop's loads once more after its last iteration, and would follow a pair from outside.
            pairs = order[0, places.min(tokens * chosen - 1).max(0)]
            return Tile((pairs // chosen, pairs % chosen), k.columns(column, outputs), (expert,))

        yield from row_tiles(k, start, end, tile_of)


def pair_tiles(k: Kernel, result: Ref, experts: Ref, count: int) -> Iterator[Tile]:
    """A task has one token and one of its experts."""
    tokens, chosen, outputs = result.shape
    with product_grid(k, tokens, [chosen], outputs) as (token, pair, column):
        expert = experts[token, pair].min(count - 1)
        yield Tile((token, pair), k.columns(column, outputs), (expert,))


def token_tiles(k: Kernel, result: Ref, experts: Ref, count: int) -> Iterator[Tile]:
    """A task has one token, and a row for each of its experts."""
    tokens, chosen, outputs = result.shape
    with product_grid(k, tokens, [], outputs) as (token, column):
        pairs = k.rows(chosen)
        yield Tile((token, pairs), k.columns(column, outputs), (experts[token, pairs].min(count - 1),))


def product(k: Kernel, op: nn.ProductOp, at: At, x: Ref, weight: Ref, **routing: Ref) -> Value:
    """The block of `x @ weight.T` at indices that `dense_tiles` gave."""
    if not isinstance(at, Tile):
        raise CompileError(f"{op.name} can only be fused beside a product of the same form")

    def dot(tile: Tile, **changes: Any) -> Value:
        sides = x.at(*tile[: len(x.shape) - 1], DEPTH), weight.at(*tile.matrix, tile[-1], DEPTH)
        return k.dot(*sides, x.shape[-1], **changes)

    if (tall := at.within) is None:
        is_one_row = broadcast(index.type for index in at[:-1])[0] == 1
        return dot(at, columns=k.tiling.row_columns, prefetch=0) if is_one_row and k.tiling.row_columns else dot(at)
    with tall.before():
        sums, columns = k.local(k.tiling.dot_rows, k.tiling.columns), k.columns(0, k.tiling.columns)
        sums[k.rows(k.tiling.dot_rows), columns] = dot(tall.tile, height=tall.height)
    return sums[tall.rows, columns]


def along_depth(k: Kernel, x: Ref, weight: Ref, result: Ref) -> None:
    """For a matrix with too few rows to give many tasks a panel each, as a router has."""
    (tokens, outputs), together, width = result.shape, k.tiling.task_columns, k.tiling.columns
    if x.shape[-1] > width:
        raise CompileError(f"with task_columns, a block must span the depth: columns = {x.shape[-1]} or more")
    with k.grid(ceil_div(outputs, together), tokens) as (number, token):
        own = (number * together + k.rows(together)).min(outputs - 1)
        for columns, values in x.row((token,), width):
            result[token, own] = k.reduce("add", columns.outside(values * weight[own, columns], 0.0))


def matmul(k: Kernel, op: nn.MatmulOp, x: Ref, weight: Ref, result: Ref, **routing: Ref) -> None:
    if k.tiling.task_columns:
        if len(weight.shape) != 2:
            raise CompileError("only a product with one matrix takes task_columns")
        return along_depth(k, x, weight, result)
    if op.order is not None:
        tiles = routed_tiles(k, result, routing["order"], routing["runs"])
    elif op.experts is not None:
        tiles = (token_tiles if result.is_summed else pair_tiles)(k, result, routing["experts"], weight.shape[0])
    else:
        tiles = dense_tiles(k, result)
    for tile in tiles:
        result[tile] = product(k, op, tile, x, weight)
