"""Reads any format as words of two float16 values, which is what tensor cores take."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import f32, i32

from vyrec.dialects import vec
from vyrec.dialects.emitter import Value
from vyrec.dialects.vec_emitter import VecEmitter
from vyrec.formats.catalogue import ACTIVATIONS
from vyrec.formats.kv_cache import CacheFormat
from vyrec.passes.vec.vectorise import fp8
from vyrec.passes.vec.vectorise.codebooks import BYTES, HALVES
from vyrec.passes.vec.vectorise.dots.product import moved
from vyrec.passes.vec.vectorise.memory import Memory, Position, Reader

RUN = 8
"""Values in one access. Lines in shared memory are padded by as many, so that they start in different banks."""
COUNTING, COUNTING_BYTE = 1024, 0x64
"""From this float16 on, the low bits count whole numbers."""


@dataclass(frozen=True)
class F16Operand:
    """A buffer, read as float16 along one `axis`."""

    memory: Memory
    axis: int
    headroom: float = 1
    """What values are divided by."""
    in_quads: bool = False
    """Whether each four values lie in the order 0, 2, 1, 3, as masks take codes from a word. Both sides must agree."""
    term: Callable[[Value], Value] | None = None
    """The part of each value to take, if not all."""

    def run(self, reader: Reader, position: Position) -> list[Value]:
        return [word for at in range(0, RUN, 4) for word in self.four(reader, moved(position, self.axis, at))]

    def is_ready_run(self, position: Position) -> bool:
        """Whether a run lies in aligned memory just as it is wanted."""
        if self.in_quads or not all(self.is_ready(moved(position, self.axis, at)) for at in range(0, RUN, 2)):
            return False
        first, last = (self.memory.cells("value", moved(position, self.axis, at))[0].address for at in (0, RUN - 2))
        return self.memory.is_aligned(first, 2 * RUN) and (last - first).known == 2 * (RUN - 2)

    def four(self, reader: Reader, position: Position) -> list[Value]:
        layout, is_whole = self.memory.layout, has_quads(self.memory, position)
        if is_whole and layout.format.has_float_quants:
            pairs = decoded_pairs(reader, position, 1 / self.headroom)
            return pairs if layout.panels or self.in_quads else middle_swapped(*pairs)
        if is_whole and (self.in_quads or self.memory.picks_bytes):
            return decoded_quad(reader, position, 1 / self.headroom, self.in_quads)
        if is_whole and isinstance(layout.format, CacheFormat):
            return middle_swapped(*decoded_quad(reader, position, 1 / self.headroom, in_quads=True))
        at = [moved(position, self.axis, distance) for distance in range(4)]
        if self.is_ready(at[0]) and self.is_ready(at[2]):
            low, high = (reader.e.splat(reader.word("value", first)) for first in at[::2])
            return middle_swapped(low, high) if self.in_quads else [low, high]
        x, y, z, w = (reader.value(place) * (1 / self.headroom) for place in at)
        if self.term:
            x, y, z, w = map(self.term, (x, y, z, w))
        return [pack_f16(x, z), pack_f16(y, w)] if self.in_quads else [pack_f16(x, y), pack_f16(z, w)]

    def is_ready(self, first: Position) -> bool:
        """Whether a value and the next lie in one word, as they are wanted."""
        format = self.memory.layout.format
        if format.is_quantised or format.fields["value"].kind != "f16" or format.unit != self.headroom:
            return False
        low, high = (self.memory.cells("value", at)[0] for at in (first, moved(first, self.axis, 1)))
        is_word = low.size == 4 or self.memory.is_aligned(low.address, 4)
        return is_word and ((high.address - low.address) * 8 + high.shift - low.shift).known == 16


def middle_swapped(low: Value, high: Value) -> list[Value]:
    """The four halves of two words in the order 0, 2, 1, 3."""
    return [low & 0xFFFF | high << 16, low >> 16 | high & -0x10000]


def leading(value: Value) -> Value:
    """The bits that float16 has room for."""
    return (value.bitcast(i32) & -(1 << 13)).bitcast(f32)


def trailing(value: Value) -> Value:
    return value - leading(value)


def pack_f16(low: Value, high: Value) -> Value:
    e = low.emitter
    assert isinstance(e, VecEmitter)
    return e.pure(vec.PackF16Op, e.vector(i32), e.splat(low), e.splat(high))


def has_quads(memory: Memory, position: Position) -> bool:
    """Whether the four codes from `position` on lie in the bytes of an aligned word."""
    format = memory.layout.format
    if not (format.is_quantised and position[-1].is_multiple_of(4)):
        return False
    in_order = format in ACTIVATIONS.values() or (isinstance(format, CacheFormat) and format.weights > 4)
    is_plain = in_order and memory.is_aligned(memory.cells("codes", position)[0].address, 4)
    return is_plain or memory.layout.panels is not None


def decoded_quad(reader: Reader, position: Position, factor: float, in_quads: bool) -> list[Value]:
    """Four values times `factor`, two in each operation. Codes become floats by a mask, with no conversion."""
    e, format = reader.e, reader.memory.layout.format
    span = 2.0 ** ((len(format.quant_range) - 1).bit_length() - 1)  # Moved to the scale, which could be subnormal.
    is_unsigned = reader.memory.layout.panels or format.codebook
    flipped = 0 if is_unsigned else format.lift  # Makes signed codes count from zero.

    def fma(*operands: Value) -> Value:
        return e.pure(vec.FmaF16Op, e.vector(i32), *map(e.splat, operands))

    def twice(number: float) -> Value:
        return e.constant(np.full(2, number, np.float16).view(np.int32).item(), i32)

    fields = {name: reader.field(name, position).to(f32) for name in format.scale_fields if name != "total"}
    step = format.scale(fields) * (factor * span)
    shift = format.offset(fields) * -factor if format.offset else e.constant(0, f32)
    zero = twice(-(COUNTING + format.lifted_zero) / span)
    if in_quads:
        counts = [reader.quad(position, first, HALVES) ^ (COUNTING_BYTE << 8 | flipped) * HALVES for first in (0, 1)]
    else:
        codes = reader.quad(position) ^ flipped * BYTES
        counts = [e.permute(codes, COUNTING_BYTE, picks) for picks in (0x4140, 0x4342)]
    return [fma(fma(count, twice(1 / span), zero), pack_f16(step, step), pack_f16(shift, shift)) for count in counts]


def decoded_pairs(reader: Reader, position: Position, factor: float) -> list[Value]:
    """The even and the odd bytes of a word of FP8 codes, times `factor`. In a panel, those are neighbours."""
    e, word, step = reader.e, reader.word("codes", position), reader.field("scale", position) * (factor * fp8.PAIR_UNIT)
    rest = pack_f16(step, step), e.constant(0, e.vector(i32))
    return [e.pure(vec.FmaF16Op, e.vector(i32), e.splat(fp8.as_f16(word, odd)), *rest) for odd in (False, True)]
