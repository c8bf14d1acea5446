"""Hyper-connections: the weights of a token's streams, and the sums that they weigh."""

import operator
from collections.abc import Iterable, Iterator
from functools import reduce

from vyrec.dialects import nn
from vyrec.dialects.block import broadcast
from vyrec.dialects.emitter import Value, Variable
from vyrec.dialects.functions import exp, sigmoid, total
from vyrec.kernels.language import At, Columns, Kernel, Ref, ceil_div
from vyrec.kernels.rows import inverse_deviation


def stream_logits(k: Kernel, op: nn.StreamLogitsOp, x: Ref, weight: Ref, base: Ref, scale: Ref, result: Ref) -> None:
    """Outputs are few and rows long, so lanes run along the row. A task has `dot_columns` outputs."""
    (tokens, width), outputs = x.shape, result.shape[1]
    together = k.tiling.dot_columns or outputs
    with k.grid(ceil_div(tokens, k.tiling.task_rows), ceil_div(outputs, together)) as (chunk, number):
        own = [(number * together + step).min(outputs - 1) for step in range(together)]
        for rows in k.chunk_blocks(chunk, tokens):
            zeros = k.full(0.0, broadcast([rows.type])[0], k.tiling.columns)
            squares, *sums = carry = [Variable(zeros) for _ in range(1 + together)]
            for columns in k.column_blocks(width, carry):
                values = columns.outside(x[rows, columns], 0.0)
                squares.value = values.fma(values, squares.value)
                for output, running in zip(own, sums, strict=True):
                    running.value = values.fma(columns.outside(weight[output, columns], 0.0), running.value)
            factor = inverse_deviation(k, squares.value, width, op.eps.data)
            for output, running in zip(own, sums, strict=True):
                part = (output // op.streams).min(scale.shape[0] - 1)
                result[rows, output] = k.reduce("add", running.value) * factor * scale[part] + base[output]


def sinkhorn(k: Kernel, op: nn.SinkhornOp, logits: Ref, result: Ref) -> None:
    streams, eps = op.streams, op.eps.data

    def normalise(lines: Iterable[Iterable[Variable]]) -> None:
        for line in map(list, lines):
            factor = 1.0 / (total(entry.value for entry in line) + eps)
            for entry in line:
                entry.value = entry.value * factor

    with k.grid(logits.shape[0]) as (token,):
        rows = []
        for i in range(streams):
            result[token, i] = sigmoid(logits[token, streams + i]) * 2.0
            scores = [logits[token, (2 + i) * streams + j] for j in range(streams)]
            powers = [exp(score - reduce(Value.max, scores)) for score in scores]
            rows.append([Variable(power / total(powers) + eps) for power in powers])
        entries = [entry for row in rows for entry in row]
        normalise(zip(*rows, strict=True))
        for _ in k.loop(1, op.iterations.data, entries):
            normalise(rows)
            normalise(zip(*rows, strict=True))
        for number, entry in enumerate(entries):
            result[token, streams + number] = entry.value


def each_part(k: Kernel, one: Ref) -> Iterator[tuple[Value, Iterator[Columns]]]:
    """A token, and a loop over a task's blocks of one stream. `run_tasks` tasks divide them."""
    (tokens, width), parts = one.shape, k.tiling.run_tasks
    with k.grid(tokens, parts) as (token, part):
        iterations = k.loop(0, ceil_div(k.column_count(width) - part, parts))
        yield token, (k.columns(n * parts + part, width) for n in iterations)


def streams_of(whole: Ref, one: Ref) -> range:
    """Where each starts."""
    return range(0, whole.shape[1], one.shape[1])


def repeat(k: Kernel, op: nn.RepeatOp, x: Ref, result: Ref) -> None:
    for token, blocks in each_part(k, x):
        for columns in blocks:
            values = x[token, columns]
            for start in streams_of(result, x):
                result[token, columns.shifted(start)] = values


def join_streams(k: Kernel, op: nn.JoinStreamsOp, x: Ref, logits: Ref, result: Ref) -> None:
    starts = streams_of(x, result)
    for token, blocks in each_part(k, result):
        weights = {start: sigmoid(logits[token, i]) + op.eps.data for i, start in enumerate(starts)}
        for columns in blocks:
            result[token, columns] = total(x[token, columns.shifted(start)] * weights[start] for start in starts)


def store_mixed(x: Ref, branch: Ref, weights: list[Value], result: Ref, token: Value, at: Columns) -> None:
    starts = streams_of(x, branch)
    inputs = [branch[token, at], *(x[token, at.shifted(start)] for start in starts)]
    for j, start in enumerate(starts):
        result[token, at.shifted(start)] = total(map(operator.mul, inputs, weights[j :: len(starts)]))


def mixing_weights(mixing: Ref, token: Value) -> list[Value]:
    return [mixing[token, number] for number in range(mixing.shape[1])]


def mix_block(k: Kernel, op: nn.MixStreamsOp, at: At, x: Ref, branch: Ref, mixing: Ref, result: Ref) -> None:
    token, columns = at
    store_mixed(x, branch, mixing_weights(mixing, token), result, token, columns)


def mix_streams(k: Kernel, op: nn.MixStreamsOp, x: Ref, branch: Ref, mixing: Ref, result: Ref) -> None:
    for token, blocks in each_part(k, branch):
        weights = mixing_weights(mixing, token)
        for columns in blocks:
            store_mixed(x, branch, weights, result, token, columns)
