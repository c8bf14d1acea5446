"""Rotary position embedding, and writes to the cache."""

from collections.abc import Iterator

from xdsl.dialects.builtin import f32

from vyrec.dialects import alu, nn
from vyrec.dialects.emitter import Value
from vyrec.kernels.history import in_trail, page_of, row_of
from vyrec.kernels.language import Columns, Kernel, Ref, ceil_div, exactly_over
from vyrec.kernels.rows import inverse_rms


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


def rotated(
    k: Kernel,
    x: Ref,
    angles: Ref | None,
    pairs: str,
    token: Value,
    head: Value,
    *,
    gain: Ref | None = None,
    eps: float | None = None,
    leading: bool = False,
    back: bool = False,
) -> Iterator[tuple[Columns, Value]]:
    """The blocks of one head of `x`, as `nn.rope` makes them."""
    factor = None if eps is None else inverse_rms(k, x, (token, head), eps, k.tiling.columns)[0]
    width, turned = x.shape[-1], 0 if angles is None else angles.shape[-1]
    plain_start, start = (turned, 0) if leading else (0, width - turned)

    def read(columns: Columns) -> Value:
        values = x[token, head, columns] if factor is None else x[token, head, columns] * factor
        return values if gain is None else values * gain[columns]

    def turn(columns: Columns, values: Value, partners: Value) -> tuple[Columns, Value]:
        assert angles is not None
        sines = -angles[token, 1, columns] if back else angles[token, 1, columns]
        return columns.shifted(start), partners.fma(sines, values * angles[token, 0, columns])

    for columns in k.column_blocks(width - turned):
        yield columns.shifted(plain_start), read(columns.shifted(plain_start))
    if pairs == "adjacent":
        for columns in k.column_blocks(turned):
            values = read(columns.shifted(start))
            yield turn(columns, values, k.swap_pairs(values))
    else:
        for low in k.column_blocks(turned // 2):
            high = low.shifted(turned // 2)
            first, second = read(low.shifted(start)), read(high.shifted(start))
            yield turn(low, first, second)
            yield turn(high, second, first)


def rotated_by(
    k: Kernel, op: nn.RotatesOp, x: Ref, token: Value, head: Value, optional: dict[str, Ref]
) -> Iterator[tuple[Columns, Value]]:
    eps, back = None if op.eps is None else op.eps.data, isinstance(op, nn.RopeOp) and op.back.data
    angles, gain = optional.get("angles"), optional.get("gain")
    return rotated(k, x, angles, op.pairs.data, token, head, gain=gain, eps=eps, leading=op.leading.data, back=back)


def each_head(k: Kernel, x: Ref) -> Iterator[tuple[Value, Value]]:
    tokens, heads, _ = x.shape
    together = k.tiling.task_rows
    with k.grid(tokens, ceil_div(heads, together)) as (token, part):
        for head in k.chunk_blocks(part, heads):
            yield token, head


def rope(k: Kernel, op: nn.RopeOp, x: Ref, result: Ref, **optional: Ref) -> None:
    for token, head in each_head(k, x):
        for columns, values in rotated_by(k, op, x, token, head, optional):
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
    **optional: Ref,
) -> None:
    ratio = op.ratio.data
    for token, head in each_head(k, x):
        position = positions[token]
        page = page_of(pages, tables[token], position)
        for _ in [None] if ratio == 1 else k.only_if((position % ratio).equals(ratio - 1)):
            for columns, values in rotated_by(k, op, x, token, head, optional):
                result[page, head, row_of(position, ratio), columns] = values


def trail_write(
    k: Kernel, op: nn.TrailWriteOp, x: Ref, cache: Ref, places: Ref, slots: Ref, result: Ref, **optional: Ref
) -> None:
    for token, head in each_head(k, x):
        page, row = in_trail(slots, places[token])
        for columns, values in rotated_by(k, op, x, token, head, optional):
            result[page, head, row, columns] = values
