"""What the bytes of each format mean, and what is left of a value that is stored in it."""

from typing import Any

import gguf
import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from vyrec.errors import CompileError
from vyrec.formats.catalogue import (
    A8_FORMATS,
    A8_PAIRS,
    A16,
    BF16,
    E4M3,
    F16,
    F32,
    FACTOR_MARGIN,
    FIXED16,
    LARGEST_FACTOR,
    LARGEST_FIXED,
    Q4_0,
    Q5_0,
    Q8_0,
    U32,
)
from vyrec.formats.dither import DITHER_STEPS, dither
from vyrec.formats.encoding import Bits, Field, Format, Trit, trits
from vyrec.formats.kv_cache import CacheFormat

Array = NDArray[Any]

FLOATS: dict[str, Any] = {
    "f32": np.float32,
    "f16": np.float16,
    "fixed": np.int16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
}
MAGNITUDES = np.arange(0x7F, dtype=np.uint8).view(FLOATS["e4m3"])
UE4M3 = np.array([*MAGNITUDES, 0, *MAGNITUDES, 480], np.float32)
"""The value of each byte."""


def read_bits(blocks: Array, bits: Bits, count: int) -> Array:
    entries = np.arange(count)
    first, shift = bits.byte(entries), np.asarray(bits.shift(entries), np.uint32)
    if isinstance(bits, Trit):
        return trits(blocks.take(first, 1).astype(np.uint32), shift)
    if shift.max() + bits.width <= 8:
        return blocks.take(first, 1) >> shift.astype(np.uint8) & (1 << bits.width) - 1
    word = np.zeros((len(blocks), count), np.uint32)
    for byte in range(-(-(int(shift.max()) + bits.width) // 8)):
        word |= blocks[:, first + byte].astype(np.uint32) << 8 * byte
    return word >> shift & (1 << bits.width) - 1


def read_field(blocks: Array, field: Field) -> Array:
    """A field's entries in each block, as float32."""
    word, filled = np.zeros((len(blocks), field.count), np.uint32), 0
    for piece in field.pieces:
        word |= read_bits(blocks, piece, field.count).astype(np.uint32) << filled
        filled += piece.width
    if field.kind == "e8m0":
        with np.errstate(over="ignore"):
            return np.ldexp(np.float32(1), word.astype(np.int32) - field.excess)
    if field.kind == "ue4m3":
        return UE4M3[word]
    if not field.is_integer:
        return word.astype(f"u{field.width // 8}").view(FLOATS[field.kind]).astype(np.float32)
    return ((word ^ -field.lowest).view(np.int32) + field.lowest if field.lowest else word).astype(np.float32)


def float_bits(field: Field, values: Array) -> Array:
    """The entries of a field of floats that are nearest to `values`, as unsigned integers."""
    if field.kind == "e8m0":
        return (np.rint(np.log2(values)) + field.excess).clip(0, 255).astype(np.uint8)
    if field.kind == "fixed":
        return np.rint(values).clip(-LARGEST_FIXED, LARGEST_FIXED).astype(np.int16).view(np.uint16)
    if field.kind == "ue4m3":
        return np.where(values > 464, np.uint8(0xFF), values.astype(FLOATS["e4m3"]).view(np.uint8))
    return values.astype(FLOATS[field.kind]).view(f"u{field.width // 8}")


def write_floats(blocks: Array, field: Field, values: Array) -> None:
    """Round `values` into a field of floats, whose pieces are whole bytes or lie in one."""
    entries = np.arange(field.count)
    rest: Array = float_bits(field, values).astype(np.uint32)
    for piece in field.pieces:
        shift, width = np.asarray(piece.shift(entries), np.uint8), min(piece.width, 8)
        for byte in range(piece.width // width):
            at, mask = piece.byte(entries) + byte, np.uint8((1 << width) - 1) << shift
            blocks[:, at], rest = blocks[:, at] & ~mask | rest.astype(np.uint8) << shift & mask, rest >> width


def decode(format: Format, data: bytes | Array) -> NDArray[np.float32]:
    """The values of whole blocks, flat."""
    if format in (F32, F16, BF16):
        return np.frombuffer(data, np.uint8).view(FLOATS[format.name]).astype(np.float32)
    if format is E4M3:  # By a table, which is many times quicker.
        return np.arange(256, dtype=np.uint8).view(FLOATS["e4m3"]).astype(np.float32)[np.frombuffer(data, np.uint8)]
    blocks = np.frombuffer(data, np.uint8).reshape(-1, format.size)
    fields = {name: read_field(blocks, field).repeat(format.span(name), 1) for name, field in format.fields.items()}
    if format.codebook:
        quants = format.quant_at(lambda name: fields[name].astype(np.int32), np.arange(format.weights), np.take)
        fields["codes"] = quants.astype(np.float32)
    return format.value(fields).ravel()


def steps_of(format: Format, values: Array) -> Array:
    """What a quant of 1 stands for at each of the values, in a format of 8-bit activations."""
    if format is not A8_PAIRS:
        maxima = np.abs(values).reshape(-1, format.weights).max(1)
        return round_to(F32, maxima / 127).repeat(format.weights).reshape(values.shape)
    pairs = values.reshape(-1, format.weights // 4, 2, 2)
    maxima = np.maximum(np.abs(pairs), np.abs(pairs.sum(3, keepdims=True))).max((1, 3), keepdims=True)
    unit = maxima.max(2, keepdims=True) / LARGEST_FACTOR
    factors = np.minimum(np.floor(maxima / np.where(unit, unit, 1) + FACTOR_MARGIN) + 1, LARGEST_FACTOR)
    return np.broadcast_to(round_to(F32, unit / 127) * factors, pairs.shape).reshape(values.shape)


def round_to(format: Format, values: Array) -> Array:
    """`values` as they read back from `format`, in float64. Blocks run along the last axis."""
    if format in (F32, F16, BF16):
        return values.astype(FLOATS[format.name]).astype(np.float64)
    if format is FIXED16:
        return np.rint(values / format.unit).clip(-LARGEST_FIXED, LARGEST_FIXED).astype(np.float64) * format.unit
    if format is A16:
        return round_to(F16, values / format.unit) * format.unit
    if format in A8_FORMATS:
        steps = steps_of(format, values)
        return steps * np.rint(values / np.where(steps, steps, 1))
    if isinstance(format, CacheFormat):
        return round_for_cache(format, values)
    if format in (Q8_0, Q4_0, Q5_0):
        encoded = gguf.quantize(
            np.ascontiguousarray(values, np.float32), gguf.GGMLQuantizationType[format.name.upper()]
        )
        return decode(format, encoded).reshape(values.shape).astype(np.float64)
    raise CompileError(f"values cannot be converted to {format}. Use q8_0, q5_0, q4_0 or a float format.")


def groups_and_steps(format: CacheFormat, values: Array) -> tuple[Array, Array]:
    """The steps are not rounded yet."""
    groups = values.astype(np.float32).reshape(-1, format.group)
    return groups, np.maximum(np.abs(groups).max(1, keepdims=True), format.least_peak) / format.quants.largest


def round_for_cache(format: CacheFormat, values: Array) -> Array:
    (groups, step), kind, largest = groups_and_steps(format, values), format.fields["scale"].kind, format.quants.largest
    if kind == "f16":
        quants = np.rint(groups * (1 / np.where(step, step, np.inf)))
        step = round_to(F16, np.minimum(step * format.steps_a_scale, np.finfo(np.float16).max)) / format.steps_a_scale
    else:
        is_power = kind == "e8m0"
        step = (
            np.exp2(np.ceil(np.log2(step, dtype=np.float64))) if is_power else step.clip(0, 448).astype(FLOATS["e4m3"])
        )
        scaled = (groups / step.astype(np.float32)).clip(-largest, largest)
        quants = scaled.astype(FLOATS["e4m3"] if format.has_float_quants else ml_dtypes.float4_e2m1fn)
    return (quants.astype(np.float64) * step.astype(np.float64)).reshape(values.shape)


def error_in_cache(format: CacheFormat, values: Array) -> Array:
    """Half the distance between quants, at the largest step that rounding may give."""
    (groups, step), kind, quants = groups_and_steps(format, values), format.fields["scale"].kind, format.quants
    # A float16 step is rounded after the division, and a subnormal E4M3 one may make the largest value saturate.
    widest, beside = {"f16": (step, step / 16), "e8m0": (2 * step, 0), "ue4m3": (step * 17 / 16, 6 * 2**-10)}[kind]
    error = np.maximum(np.abs(groups), widest * quants.least_normal) / 2 ** (quants.mantissa + 1) + beside
    return error.reshape(values.shape)


def round_stochastically(format: Format, values: Array) -> Array:
    """As `round_to` Q8_0 or Q4_0, with the same scales, but right on average."""
    blocks = values.astype(np.float32).reshape(-1, format.weights)
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(1, keepdims=True), 1)
    scale = np.abs(extreme) / 127 if format is Q8_0 else extreme / -8
    scaled = blocks * (1 / np.where(scale, scale, np.inf))
    steps = dither((scaled > 0.5).T[:, :, None], np.arange(format.weights)).astype(np.float32)
    threshold = (steps + 0.5) / DITHER_STEPS
    quants = np.floor(scaled + (threshold + format.lifted_zero)).clip(0, len(format.quant_range) - 1)
    return ((quants - format.lifted_zero) * round_to(F16, scale)).reshape(values.shape)


def rounding_error(format: Format, values: Array) -> Array | float:
    """The most by which storing each value in an activation's format, or a cache's, can move it."""
    if format in A8_FORMATS:
        return steps_of(format, values) / 2
    if isinstance(format, CacheFormat):
        return error_in_cache(format, values)
    if format is FIXED16:
        return format.unit / 2
    if format in (F16, BF16, A16):
        limits = ml_dtypes.finfo(FLOATS[format.fields["value"].kind])
        return np.abs(values) * float(limits.eps) / 2 + float(limits.smallest_subnormal) * format.unit
    return 0.0


def round_result(format: Format, result: Array) -> Array:
    """Rounds to the narrow formats. Float32 stands for real numbers, whose rounding is the compiled code's affair."""
    return result if format in (F32, U32) else round_to(format, result)
