"""Loading a weight: another layout, and perhaps another format."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NoReturn

from xdsl.dialects.builtin import f32

from vyrec.dialects import exec
from vyrec.dialects.block import broadcast, index
from vyrec.dialects.emitter import Value, Variable
from vyrec.dialects.functions import exactly_over, inverse
from vyrec.errors import CompileError
from vyrec.formats.catalogue import MXFP4, NVFP4, NVFP4_BLOCKS
from vyrec.formats.dither import DITHER_STEPS, dither
from vyrec.formats.encoding import Format
from vyrec.kernels.language import Columns, Kernel, Ref, Size, ceil_div

GROUP = 32
"""Inputs that one block covers. Their quants fill whole words of a panel, and whole bytes of a converted format."""
FP8_PART = 8
"""Inputs in one iteration of the loops over a group of FP8 quants."""


def group_of(format: Format) -> int:
    """Where a quant covers several inputs, its narrowest piece may need more than `GROUP` of them to fill a word."""
    narrowest = min(piece.width for piece in format.fields["codes"].pieces)
    return min(max(GROUP, 32 // narrowest * format.span("codes")), max(GROUP, format.weights))


def extreme(k: Kernel, values: Value) -> Value:
    """The first value of the largest magnitude in each column, or a NaN."""
    rows, columns = broadcast([values.type])
    best = k.part(values, 0, 0, 1, columns)
    for row in range(1, rows):
        other = k.part(values, row, 0, 1, columns)
        best = (abs(other) > abs(best)).select(other, other.equals(other).select(best, other))
    return best


def to_q8_0(k: Kernel, values: Value) -> tuple[Value, Value]:
    scale = exactly_over(abs(extreme(k, values)), 127.0)
    scaled = values * inverse(scale, exactly_over)
    return scale, (scaled < 0.0).select(scaled - 0.49999997, scaled + 0.49999997).to(index)


def to_q4_0(k: Kernel, values: Value) -> tuple[Value, Value]:
    scale = extreme(k, values) * -0.125
    return scale, (values * inverse(scale, exactly_over) + 8.5).to(index).min(15)


QUANTISERS: dict[str, Callable[[Kernel, Value], tuple[Value, Value]]] = {"q8_0": to_q8_0, "q4_0": to_q4_0}
"""Scales and quants for each column of a block, rounded as GGUF's reference quantisers round."""


def stochastic_quants(k: Kernel, format: Format, values: Value, scale: Value) -> Value:
    rows, columns = broadcast([values.type])
    scaled = values * inverse(scale, exactly_over)
    positive = (scaled > 0.5).select(1.0, 0.0, f32)
    signs = (k.part(positive, row, 0, 1, columns).to(index) for row in range(rows))
    threshold = (dither(signs, k.rows(rows)).to(f32) + 0.5) * (1 / DITHER_STEPS)
    return (scaled + (threshold + float(format.lifted_zero))).to(index).min(len(format.quant_range) - 1) - format.lift


@dataclass(frozen=True)
class Source:
    """The stored matrix, indexed by the outputs and inputs of the packed one."""

    op: exec.PackOp
    stored: Ref
    scales: Ref | None
    outputs: Value
    lead: Size
    """Stored rows before the first that is wanted."""

    def at(self, inputs: Value) -> tuple[Value, Value]:
        row, column = (inputs, self.outputs) if self.op.transposed.data else (self.outputs, inputs)
        return row if self.scales is None else row + self.lead, column

    def unscaled(self, inputs: Value) -> Value:
        return self.stored[self.at(inputs)]

    def scale(self, inputs: Value) -> Value:
        """No sizes of a call can lead outside the scales."""
        assert self.scales
        axes = zip(self.at(inputs), self.op.block.data, self.scales.shape, strict=True)
        return self.scales[tuple((place // step).min(size - 1) for place, step, size in axes)]

    def values(self, inputs: Value) -> Value:
        return self.unscaled(inputs) if self.scales is None else self.unscaled(inputs) * self.scale(inputs)


def to_fp8(k: Kernel, source: Source, packed: Ref, target: Value, first: Value) -> None:
    """One group of quants. Powers of two move from its scale to small quants, and a NaN moves the other way."""

    def parts(*carry: Variable) -> Iterator[Value]:
        for part in k.loop(0, packed.format.weights // FP8_PART, carry):
            yield first + part * FP8_PART + k.rows(FP8_PART)

    largest, total = (Variable(k.full(0.0, columns=k.tiling.columns)) for _ in range(2))
    for inputs in parts(largest, total):
        quants = source.unscaled(inputs)
        for row in range(FP8_PART):
            magnitude = abs(k.part(quants, row, 0, 1, k.tiling.columns))
            largest.value, total.value = largest.value.max(magnitude), total.value + magnitude
    factor, scale = k.full(1.0, columns=k.tiling.columns), source.scale(first)
    for power in (2.0**16, 2.0**8, 2.0**4, 2.0**2, 2.0):
        fits = largest.value * factor < 256.0 / power
        factor, scale = fits.select(factor * power, factor), fits.select(scale * (1 / power), scale)
    packed.store("scale", (target, first), (total.value > 0.0).select(scale, total.value))  # Or it is 0, or NaN.
    for inputs in parts():
        packed.store("codes", (target, inputs), source.unscaled(inputs) * factor)


def block_height(packed: Ref, group: int) -> int:
    """The inputs that a loader stores at once: a `group` of quants, or one run of a panel."""
    format, panels = packed.format, packed.layout.panels
    return group if format.is_quantised else panels.unit // format.size if panels else 1


def target_rows(k: Kernel, packed: Ref, columns: Columns) -> Value:
    """A panel's spare rows repeat the last one, so that whole vectors can be stored."""
    panels = packed.layout.panels
    return columns.whole if panels and panels.rows % k.tiling.columns == 0 else columns


def entries_of(k: Kernel, format: Format, field: str, first: Value, height: int) -> Value:
    """An input for each of a field's entries, among `height` inputs from `first` on."""
    span = min(format.span(field), height)
    return first + k.rows(height // span) * span


def refuse_format(format: Format) -> NoReturn:
    raise CompileError(f"weights cannot be converted to {format}. Use one of {', '.join(QUANTISERS)}.")


def convert_block(k: Kernel, source: Source, packed: Ref, target: Value, first: Value, height: int) -> None:
    format, rows = packed.format, first + k.rows(height)
    if not format.is_quantised:
        packed[target, rows] = source.values(rows)
        return
    if format is MXFP4 and source.scales:  # MXFP4 has FP4's quants, but its codebook has them doubled.
        scale, quants = source.scale(first) * 0.5, source.stored.load("codes", source.at(rows))
    else:
        scale, quants = QUANTISERS[format.name](k, values := source.values(rows))
        quants = stochastic_quants(k, format, values, scale) if source.op.stochastic.data else quants
    packed.store("scale", (target, first), scale)
    packed.store("codes", (target, rows), quants)


def pack(k: Kernel, op: exec.PackOp, stored: Ref, packed: Ref, scales: Ref | None = None) -> None:
    """A block's columns are rows of the matrix, as they are in a panel."""
    (outputs, inputs), format = packed.shape, packed.format
    group = format.weights if format.has_float_quants else group_of(format) if format.is_quantised else 1
    height = block_height(packed, group)
    copies_fields = stored.format is format and not op.transposed.data
    adds_factor = scales is not None and stored.format is NVFP4 and format in NVFP4_BLOCKS and not op.transposed.data
    keeps_quants = adds_factor or (scales is not None and (format.has_float_quants or format is MXFP4))
    is_possible = format.name in QUANTISERS or keeps_quants or (copies_fields and packed.layout.panels)
    if format.is_quantised and not is_possible:
        refuse_format(format)
    with k.grid(k.column_count(outputs)) as (number,):
        columns = k.columns(number, outputs)
        lead = k.scalar(stored.shape[0] - (inputs if op.transposed.data else outputs)).max(0) if scales else 0
        source, target = Source(op, stored, scales, columns.min(outputs - 1), lead), target_rows(k, packed, columns)
        for step in k.loop(0, ceil_div(inputs, height)):
            first = step * height
            if adds_factor:
                packed.store("factor", (target, first), source.scale(first))
            if copies_fields or adds_factor:
                for field in stored.format.fields:
                    entries = entries_of(k, format, field, first, height)
                    packed.store(field, (target, entries), stored.load(field, source.at(entries)))
            elif format.has_float_quants:
                to_fp8(k, source, packed, target, first)
            else:
                convert_block(k, source, packed, target, first, height)
