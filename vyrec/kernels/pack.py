"""Loading a weight: another layout, and perhaps another format."""

from collections.abc import Callable

from vyrec.dialects import exec
from vyrec.dialects.block import broadcast, index
from vyrec.dialects.emitter import Value
from vyrec.errors import CompileError
from vyrec.kernels.language import Kernel, Ref, ceil_div, exactly_over, inverse

GROUP = 32
"""Inputs that one block covers. Their codes fill whole words of a panel, and whole bytes of a converted format."""


def extreme(k: Kernel, values: Value) -> Value:
    """The first value of the largest magnitude in each column."""
    rows, columns = broadcast([values.type])
    best = k.part(values, 0, 0, 1, columns)
    for row in range(1, rows):
        other = k.part(values, row, 0, 1, columns)
        best = (abs(other) > abs(best)).select(other, best)
    return best


def to_q8_0(k: Kernel, values: Value) -> tuple[Value, Value]:
    scale = exactly_over(abs(extreme(k, values)), 127.0)
    scaled = values * inverse(scale, exactly_over)
    return scale, (scaled < 0.0).select(scaled - 0.49999997, scaled + 0.49999997).to(index)


def to_q4_0(k: Kernel, values: Value) -> tuple[Value, Value]:
    scale = extreme(k, values) * -0.125
    return scale, (values * inverse(scale, exactly_over) + 8.5).to(index).min(15)


QUANTISERS: dict[str, Callable[[Kernel, Value], tuple[Value, Value]]] = {"q8_0": to_q8_0, "q4_0": to_q4_0}
"""Scales and codes for each column of a block, rounded as GGUF's reference quantisers round."""


def pack(k: Kernel, op: exec.PackOp, stored: Ref, packed: Ref) -> None:
    """A block's columns are rows of the matrix, as they are in a panel."""
    outputs, inputs = packed.shape
    format, panels = packed.format, packed.layout.panels
    height = GROUP if format.is_quantised else panels.unit // format.size if panels else 1
    copies_fields = stored.format is format and not op.transposed.data
    if format.is_quantised and not (format.name in QUANTISERS or (copies_fields and panels)):
        raise CompileError(f"weights cannot be converted to {format}. Use one of {', '.join(QUANTISERS)}.")

    with k.grid(k.column_count(outputs)) as (number,):
        columns = k.columns(number, outputs)
        # A panel's spare rows repeat the last one, so that whole vectors can be stored.
        source = columns.min(outputs - 1)
        target = columns.whole if panels and panels.rows % k.tiling.columns == 0 else columns
        for step in k.loop(0, ceil_div(inputs, height)):
            first = step * height
            rows = first + k.rows(height)
            if copies_fields:
                for field in format.fields:
                    span = min(format.span(field), height)
                    entries = first + k.rows(height // span) * span
                    packed.store(field, (target, entries), stored.load(field, (source, entries)))
                continue
            values = stored[rows, source] if op.transposed.data else stored[source, rows]
            if format.is_quantised:
                scale, codes = QUANTISERS[format.name](k, values)
                packed.store("scale", (target, first), scale)
                packed.store("codes", (target, rows), codes)
            else:
                packed[target, rows] = values
