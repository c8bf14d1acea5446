"""Rotary position embedding, and writes to the cache."""

from collections.abc import Iterator

from xdsl.dialects.builtin import f32

from vyrec.dialects import alu, nn
from vyrec.dialects.emitter import Value
from vyrec.kernels.language import Columns, Kernel, Ref, exactly_over


def rope_angles(
    k: Kernel, op: nn.RopeAnglesOp, positions: Ref, frequencies: Ref, result: Ref, divisors: Ref | None = None
) -> None:
    tokens, _, width = result.shape
    half = width // 2
    with k.grid(tokens) as (token,):
        for columns in k.column_blocks(width):
            inside = columns.min(width - 1)
            pair, is_second = (
                (inside // 2, inside % 2) if op.pairs.data == "adjacent" else (inside % half, inside // half)
            )
            frequency = frequencies[pair] if divisors is None else exactly_over(frequencies[pair], divisors[pair])
            angle = positions[token].to(f32) * frequency
            sine = angle.apply(alu.SinOp) * op.magnitude.data
            result[token, 0, columns] = angle.apply(alu.CosOp) * op.magnitude.data
            result[token, 1, columns] = (is_second > 0).select(sine, -sine)


def rotated(k: Kernel, x: Ref, angles: Ref, pairs: str, token: Value, head: Value) -> Iterator[tuple[Columns, Value]]:
    """The blocks of one head of `x`, rotated."""

    def turn(columns: Columns, values: Value, partners: Value) -> tuple[Columns, Value]:
        return columns, partners.fma(angles[token, 1, columns], values * angles[token, 0, columns])

    width = x.shape[-1]
    if pairs == "adjacent":
        for columns in k.column_blocks(width):
            values = x[token, head, columns]
            yield turn(columns, values, k.swap_pairs(values))
    else:
        for low in k.column_blocks(width // 2):
            high = low.shifted(width // 2)
            first, second = x[token, head, low], x[token, head, high]
            yield turn(low, first, second)
            yield turn(high, second, first)


def each_head(k: Kernel, x: Ref) -> Iterator[tuple[Value, Value]]:
    tokens, heads, _ = x.shape
    together = k.tiling.task_rows
    with k.grid(tokens, (heads + together - 1) // together) as (token, part):
        for head in k.chunk_blocks(part, heads):
            yield token, head


def rope(k: Kernel, op: nn.RopeOp, x: Ref, angles: Ref, result: Ref) -> None:
    for token, head in each_head(k, x):
        for columns, values in rotated(k, x, angles, op.pairs.data, token, head):
            result[token, head, columns] = values


def cache_write(
    k: Kernel,
    op: nn.CacheWriteOp,
    x: Ref,
    cache: Ref,
    positions: Ref,
    tables: Ref,
    pages: Ref,
    result: Ref,
    angles: Ref | None = None,
) -> None:
    for token, head in each_head(k, x):
        position = positions[token]
        page = pages[tables[token] + position // nn.PAGE]
        if angles is None:
            blocks = ((columns, x[token, head, columns]) for columns in k.column_blocks(x.shape[-1]))
        else:
            blocks = rotated(k, x, angles, op.pairs.data, token, head)  # type: ignore[assignment]
        for columns, values in blocks:
            result[page, head, position % nn.PAGE, columns] = values
