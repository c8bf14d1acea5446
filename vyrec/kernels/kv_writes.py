"""Writes a step's rows to the KV cache, rounded to its format."""

from xdsl.dialects.builtin import f32

from vyrec.dialects import alu, nn
from vyrec.dialects.block import index
from vyrec.dialects.emitter import Value
from vyrec.dialects.functions import exactly_over, inverse
from vyrec.errors import CompileError
from vyrec.formats.catalogue import WIDEST_GROUP
from vyrec.formats.kv_cache import E4M3_NUMBERS, CacheFormat, Numbers
from vyrec.kernels.kv_context import in_sliding_cache, page_of, row_of
from vyrec.kernels.language import At, Kernel, Ref
from vyrec.kernels.rope import each_head, in_whole_groups

FLOAT_MANTISSA = 23


def power_of_two_above(x: Value) -> Value:
    """The least that is no smaller than a positive `x`. It is the spacing of floats near `x * 2^24` (Rump, 2008)."""
    large = x * 2.0 ** (FLOAT_MANTISSA + 1)
    spacing = (large + x) - large
    return spacing.equals(0.0).select(x, spacing)


def nearest(magnitude: Value, numbers: Numbers) -> Value:
    """A float32 addition does the rounding, beside a number so large that its spacing is the wanted one."""
    magnitude = magnitude.min(numbers.largest)
    binade = (power_of_two_above(magnitude) * 0.5).max(numbers.least_normal)
    large = binade * 2.0 ** (FLOAT_MANTISSA - numbers.mantissa)
    return (magnitude + large) - large


def step_and_codes(k: Kernel, format: CacheFormat, values: Value) -> tuple[Value, Value]:
    peak = k.reduce("max", abs(values), format.group).max(format.least_peak)
    step, kind = exactly_over(peak, float(format.quants.largest)), format.fields["scale"].kind
    if kind == "f16":
        return step, (values * inverse(step, exactly_over)).apply(alu.RoundOp).to(index)
    step = power_of_two_above(step) if kind == "e8m0" else nearest(step, E4M3_NUMBERS)
    magnitude = nearest(exactly_over(abs(values), step), format.quants)
    if format.has_float_quants:
        return step, (values < 0.0).select(-magnitude, magnitude)
    code = (magnitude * 2.0).min(magnitude + 2.0).min(magnitude.fma(0.5, 4.0))  # E2M1's spacing doubles at 2 and at 4.
    return step, (code + (values < 0.0).select(8.0, 0.0, f32)).to(index)


def write_row(k: Kernel, x: Ref, source: At, cache: Ref, row: At) -> None:
    blocks, format = x.row(source, wide := k.tiling.columns), cache.format
    if not isinstance(format, CacheFormat):
        for columns, values in blocks:
            cache[*row, columns] = values
        return
    if wide % WIDEST_GROUP:
        raise CompileError(f"{format} cannot be stored in blocks of {wide} columns. Use a multiple of {WIDEST_GROUP}.")
    for columns, values in in_whole_groups(k, blocks, source, x.shape[-1], wide):
        step, codes = step_and_codes(k, format, columns.outside(values, 0.0))
        cache.store("codes", (*row, columns), codes)
        cache.store("scale", (*row, columns), step * format.steps_a_scale)


def cache_write(
    k: Kernel, op: nn.CacheWriteOp, x: Ref, cache: Ref, positions: Ref, tables: Ref, pages: Ref, result: Ref
) -> None:
    ratio = op.ratio.data
    for token, head in each_head(k, x):
        position = positions[token]
        page = page_of(pages, tables[token], position)
        for _ in [None] if ratio == 1 else k.only_if((position % ratio).equals(ratio - 1)):
            write_row(k, x, (token, head), result, (page, head, row_of(position, ratio)))


def sliding_write(k: Kernel, op: nn.SlidingWriteOp, x: Ref, cache: Ref, places: Ref, slots: Ref, result: Ref) -> None:
    for token, head in each_head(k, x):
        page, row = in_sliding_cache(slots, places[token])
        write_row(k, x, (token, head), result, (page, head, row))
