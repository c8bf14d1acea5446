"""The gated delta rule in its chunked form: all chunks at once, and then a scan of matrix products."""

from collections.abc import Iterator

from vyrec.dialects import nn
from vyrec.dialects.block import index
from vyrec.dialects.emitter import Value, Variable
from vyrec.errors import CompileError
from vyrec.formats.catalogue import U32
from vyrec.kernels.delta_rule import Recurrence
from vyrec.kernels.language import DEPTH, Kernel, Ref, ceil_div
from vyrec.kernels.recurrent import States

KEYS, QUERIES, UPDATES = range(3)
"""The rows that `nn.delta_chunks` gives for a token and a head."""
SKEW = 4
"""Pads the rows of a matrix that is written by columns, so that they start in different banks."""


def delta_chunks(k: Kernel, op: nn.DeltaChunksOp, result: Ref, mix: Ref, fade: Ref, **operands: Ref) -> None:
    """Runs the recurrence on one-hot values. That inverts the WY form's triangle, and never divides by a decay."""
    (tokens, heads, size), width = mix.shape, result.shape[3]
    if k.tiling.rows != (size,) or k.tiling.task_rows != size:
        raise CompileError(f"chunks of {size} tokens need as many `rows` and `task_rows`")
    with k.grid(ceil_div(tokens, size), heads) as (tile, head):
        recurrence, columns, rows = Recurrence(k, op, operands, head), k.columns(0, width), k.rows(size)
        start, end = tile * size, (tile * size + size).min(tokens)
        zeros, ones = (
            k.full(0.0, size, recurrence.wide),
            k.full(1.0, 1, recurrence.wide if recurrence.per_channel else 1),
        )
        carry = [state := Variable(zeros), decay := Variable(ones), chunk_start := Variable(start)]
        for first, count in recurrence.runs(start, end, carry):
            recurrence.load(first, count, 0)
            for own in k.loop(0, count, carry):
                token, of_row = first + own, start + rows
                recurrence.advance(state, own, rows, of_row.equals(token).select(1.0, k.full(0.0)))
                decay.value = decay.value * recurrence.decay(own)
                result[token, head, KEYS, columns] = recurrence.keys[own, columns.whole] * decay.value
                result[token, head, QUERIES, columns] = recurrence.queries[own, columns.whole] * decay.value
                fade[token, head, columns if recurrence.per_channel else 0] = decay.value
                for _ in k.only_if((recurrence.targets[own] > 0) | token.equals(end - 1), carry):
                    in_chunk = columns.only((of_row >= chunk_start.value) & (of_row <= token))
                    result[of_row.min(end - 1), head, UPDATES, in_chunk] = state.value
                    state.value, decay.value, chunk_start.value = zeros, ones, token + 1
            recurrence.store(mix, first, count, 0)


def chunks_of(states: States, segment: Value, size: int, state: Variable) -> Iterator[tuple[Value, Value, Value]]:
    """Loops over the chunks of a segment: the multiple of `size` before each one, and its first and last tokens."""
    k, (start, end) = states.k, states.tokens_of(segment)
    places = k.columns(0, size, ceil_div(size, k.tiling.task_rows) * k.tiling.task_rows).whole
    for number in k.loop(start // size, ceil_div(end, size), [state]):
        origin = number * size
        tokens, first = origin + places, Variable(origin.max(start))
        is_last = (states.targets[tokens.min(end - 1)] > 0) | places.equals(size - 1)
        is_last &= (places < size) & (tokens >= start) & (tokens < end)
        for _ in k.loop(0, k.reduce("add", is_last.select(1, 0, index)), [state, first]):
            last = k.reduce("min", (is_last & (tokens >= first.value)).select(tokens, end - 1))
            yield origin, first.value.min(last), last
            first.value = last + 1


def delta_scan(
    k: Kernel, op: nn.DeltaScanOp, value: Ref, factors: Ref, mix: Ref, fade: Ref, result: Ref, **tables: Ref
) -> None:
    """A task keeps `task_rows` rows of one head's state in registers, and takes them through a segment's chunks."""
    states, (_, heads, values), size, width = States.of(k, tables), value.shape, mix.shape[2], factors.shape[3]
    together, wide = k.tiling.task_rows, k.tiling.columns
    if values % together or wide < width:
        raise CompileError(f"the scan needs `task_rows` that divide {values}, and at least {width} `columns`")
    with k.grid(states.segments.shape[0], heads, values // together) as (segment, head, tile):
        rows, columns = k.rows(together), k.columns(0, width)
        outputs, own = k.columns(tile, values, together), k.columns(0, together, together)
        state_rows, start = head * values + tile * together + rows, states.segments[segment]
        state = Variable(k.full(0.0, together, wide))
        for _ in k.only_if(states.positions[start] > 0, [state]):
            state.value = columns.outside(states.read(states.sources[start], state_rows, columns), 0.0)
        before, errors = k.local(together, wide, format=factors.format), k.local(together, size + SKEW)
        indices = k.local(3, size, format=U32)
        for origin, first, last in chunks_of(states, segment, size, state):
            before[rows, columns.whole] = state.value
            for places in k.column_blocks(size, width=together):
                indices[0, places] = (origin + places).max(first).min(last)
                indices[1, places], indices[2, places] = (k.full(n, 1, together, index) for n in (head, UPDATES))
            wanted = origin + k.rows(size)
            tokens, zeros = wanted.max(first).min(last), k.zero_sums(size, together)
            recalled = k.dot(factors.at(tokens, head, KEYS, DEPTH), before.at(own, DEPTH), width, zeros)
            error = value[tokens, head, outputs] - k.as_block(recalled)
            errors[own.whole, k.rows(size)] = wanted.equals(tokens).select(error, 0.0)
            read = k.dot(factors.at(tokens, head, QUERIES, DEPTH), before.at(own, DEPTH), width, zeros)
            read = k.dot(mix.at(tokens, head, DEPTH), errors.at(own, DEPTH), size, read)
            result[tokens, head, outputs] = k.as_block(read)
            updates = k.gather(factors, indices).at(DEPTH, columns)
            change = k.dot(errors.at(rows, DEPTH), updates, size, k.zero_sums(together, wide))
            decay = fade[last, head, columns if fade.shape[2] > 1 else 0]
            state.value = columns.outside(state.value * decay + k.as_block(change), 0.0)
            for _ in k.only_if((target := states.targets[last]) > 0):
                states.write(target, state_rows, columns, state.value)
