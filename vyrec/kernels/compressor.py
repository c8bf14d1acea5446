"""Pools the tokens of a block into one row."""

from vyrec.dialects import nn
from vyrec.dialects.emitter import Variable
from vyrec.dialects.functions import exp
from vyrec.kernels.kv_context import in_sliding_cache
from vyrec.kernels.language import Kernel, Ref
from vyrec.kernels.softmax import LOWEST


def pool(
    k: Kernel,
    op: nn.PoolOp,
    values: Ref,
    gates: Ref,
    offsets: Ref,
    positions: Ref,
    places: Ref,
    slots: Ref,
    result: Ref,
) -> None:
    """An online softmax for each channel, over the members of one block or two."""
    (tokens, _, width), (ratio, channels) = result.shape, offsets.shape
    members = ratio * (channels // width)
    with k.grid(tokens, k.column_count(width)) as (token, number):
        length, columns = positions[token] + 1, k.columns(number, width)
        ends_block = (length % ratio).equals(0)
        peak, mass, total = carry = [Variable(k.full(start, columns=k.tiling.columns)) for start in (LOWEST, 0.0, 0.0)]
        for turn in k.loop(0, ends_block.select(length.min(members), 0), carry):
            back = turn.min(members - 1)
            member, (page, row) = members - 1 - back, in_sliding_cache(slots, places[token] - back.min(length - 1))
            own = columns.shifted(member // ratio * width)
            score = gates[page, 0, row, own] + offsets[member % ratio, own]
            earlier, peak.value = peak.value, peak.value.max(score)
            fade, weight = exp(earlier - peak.value), exp(score - peak.value)
            mass.value = mass.value.fma(fade, weight)
            total.value = total.value.fma(fade, weight * values[page, 0, row, own])
        result[token, 0, columns] = ends_block.select(total.value / mass.value, 0.0)
