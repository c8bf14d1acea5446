"""A program's weights and arena, each spread over as many allocations as the device's limit calls for."""

from collections.abc import Iterable

from vyrec.runtime.gpu.context import Context
from vyrec.runtime.gpu.memory import ALIGNMENT, Place
from vyrec.runtime.manifest import Allocation, Entry


def split_region(allocations: Iterable[Allocation], limit: int) -> list[tuple[int, list[Allocation]]]:
    """Where each allocation starts in the region, and the spans that it holds whole.

    Allocations in the arena overlap only to save memory, never to share values, so any two may be split apart.
    """
    found: list[tuple[int, list[Allocation]]] = []
    for each in sorted(allocations, key=lambda each: each.offset):
        if not found or each.end - found[-1][0] > limit:
            found.append((each.offset - each.offset % ALIGNMENT, []))
        found[-1][1].append(each)
    return found


def split_overhead(entry: Entry, limit: int) -> int:
    """What the arena takes beyond its size, since spans in different allocations no longer overlap."""
    parts = split_region(entry.scratch, limit)
    return max(sum(max(each.end for each in members) - start for start, members in parts) - entry.arena_bytes, 0)


def place(context: Context, region: str, allocations: Iterable[Allocation]) -> dict[int, Place]:
    """Gives memory to the spans, and tells where each lies by its offset."""
    longest = {each.offset: each for each in sorted(allocations, key=lambda each: each.size)}.values()
    for each in longest:
        context.check_fits(each.name, each.size)
    places: dict[int, Place] = {}
    for start, members in split_region(longest, context.adapter.largest_buffer):
        buffer = context.device_buffer(f"A part of the {region}", max(each.end for each in members) - start)
        places |= {each.offset: buffer.start.plus(each.offset - start) for each in members}
    return places


def place_regions(context: Context, entry: Entry) -> dict[str, dict[int, Place]]:
    weights = [Allocation(weight.source, weight.offset, weight.size) for weight in entry.weights if weight.is_held]
    constants = [Allocation("A constant", constant.offset, 4 * len(constant.values)) for constant in entry.constants]
    regions = {"weights": weights + constants, "arena": list(entry.scratch)}
    return {region: place(context, region, allocations) for region, allocations in regions.items()}
