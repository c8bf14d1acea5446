"""Rotary position embedding."""

from collections.abc import Iterator

from xdsl.dialects.builtin import f32

from vyrec.dialects import alu, nn
from vyrec.dialects.block import broadcast
from vyrec.dialects.emitter import Value
from vyrec.dialects.functions import exactly_over
from vyrec.kernels.language import At, Columns, Kernel, Ref, ceil_div
from vyrec.kernels.rows import inverse_rms

Blocks = Iterator[tuple[Columns, Value]]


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
            angle = (positions[token].to(f32) - op.lag.data) * frequency
            sine = angle.apply(alu.SinOp) * op.magnitude.data
            result[token, 0, columns] = angle.apply(alu.CosOp) * op.magnitude.data
            result[token, 1, columns] = (is_second > 0).select(sine, -sine)


def in_whole_groups(k: Kernel, blocks: Blocks, row: At, width: int, wide: int) -> Blocks:
    """The same values, in blocks that start at multiples of their width. Those of RoPE start where its halves do."""
    height = broadcast(k.scalar(index).type for index in row)[0]
    copy, own = k.local(height, width), k.rows(height)
    for columns, values in blocks:
        copy[own, columns] = values
    return copy.row((own,), wide)


def hadamard(k: Kernel, columns: Columns, values: Value, size: int) -> Value:
    """The fast Walsh-Hadamard transform of each `size` columns."""
    for distance in (1 << level for level in range(size.bit_length() - 1)):
        is_first = (columns.whole % (2 * distance)) < distance
        values = is_first.select(values, -values) + k.swap_pairs(values, distance)
    return values * size**-0.5


def rotated_row(k: Kernel, op: nn.RopeOp, row: At, wide: int, x: Ref, **operands: Ref) -> Blocks:
    """The blocks of one head."""
    blocks, size = rotated_pairs(k, op, row, wide, x, **operands), op.hadamard.data
    if size == 1:
        return blocks
    return ((at, hadamard(k, at, values, size)) for at, values in in_whole_groups(k, blocks, row, x.shape[-1], wide))


def rotated_pairs(k: Kernel, op: nn.RopeOp, row: At, wide: int, x: Ref, angles: Ref, gain: Ref | None = None) -> Blocks:
    (token, head), width, rope_width = row, x.shape[-1], angles.shape[-1]
    factor = None if op.eps is None else inverse_rms(k, x, row, op.eps.data, wide)[0]
    nope_start, start = (rope_width, 0) if op.leading.data else (0, width - rope_width)

    def read(columns: Columns) -> Value:
        values = x[token, head, columns] if factor is None else x[token, head, columns] * factor
        return values if gain is None else values * gain[columns]

    def rotate(columns: Columns, values: Value, partners: Value) -> tuple[Columns, Value]:
        return columns.shifted(start), rotated(op, values, partners, angles, token, columns)

    for columns in k.column_blocks(width - rope_width, width=wide):
        yield columns.shifted(nope_start), read(columns.shifted(nope_start))
    if op.pairs.data == "adjacent":
        for columns in k.column_blocks(rope_width, width=wide):
            values = read(columns.shifted(start))
            yield rotate(columns, values, k.swap_pairs(values))
    else:
        for low in k.column_blocks(rope_width // 2, width=wide):
            high = low.shifted(rope_width // 2)
            first, second = read(low.shifted(start)), read(high.shifted(start))
            yield rotate(low, first, second)
            yield rotate(high, second, first)


def rotated_block(k: Kernel, op: nn.RopeOp, at: At, x: Ref, angles: Ref) -> Value:
    """Of interleaved pairs. The block may hold both rotated and plain columns."""
    (token, _, columns), width, values = at, x.shape[-1], x[at]
    start = width - angles.shape[-1]
    inside = columns.max(start).min(width - 1) - start
    return (columns < start).select(values, rotated(op, values, k.swap_pairs(values), angles, token, inside))


def rotated(op: nn.RopeOp, values: Value, partners: Value, angles: Ref, token: Value, columns: Value) -> Value:
    sines = -angles[token, 1, columns] if op.back.data else angles[token, 1, columns]
    return partners.fma(sines, values * angles[token, 0, columns])


def each_head(k: Kernel, x: Ref) -> Iterator[tuple[Value, Value]]:
    tokens, heads, _ = x.shape
    together = k.tiling.task_rows
    with k.grid(tokens, ceil_div(heads, together)) as (token, part):
        for head in k.chunk_blocks(part, heads):
            yield token, head


def rope(k: Kernel, op: nn.RopeOp, result: Ref, **operands: Ref) -> None:
    for row in each_head(k, result):
        if result.format.is_quantised and op.is_elementwise:  # A block must then start where a group does.
            for columns in k.column_blocks(result.shape[-1]):
                result[*row, columns] = rotated_block(k, op, (*row, columns), **operands)
        else:
            for columns, values in rotated_row(k, op, row, k.tiling.columns, **operands):
                result[*row, columns] = values
