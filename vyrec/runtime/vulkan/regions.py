"""A program's weights and arena, each spread over as many allocations as the device's limit calls for."""

from collections.abc import Iterable

from vyrec.runtime.manifest import Entry, Span
from vyrec.runtime.vulkan.commands import Place
from vyrec.runtime.vulkan.context import Context
from vyrec.runtime.vulkan.memory import ALIGNMENT, DeviceBuffer, check_fits, largest_buffer
from vyrec.runtime.vulkan.queue import Queue


def windows(spans: Iterable[Span], limit: int) -> list[tuple[int, list[Span]]]:
    """Where each allocation starts in the region, and the spans that it holds whole.

    Spans of the arena overlap only to save memory, never to share values, so any two may be parted.
    """
    found: list[tuple[int, list[Span]]] = []
    for span in sorted(spans, key=lambda span: span.offset):
        if not found or span.end - found[-1][0] > limit:
            found.append((span.offset - span.offset % ALIGNMENT, []))
        found[-1][1].append(span)
    return found


def place(context: Context, queue: Queue, region: str, spans: Iterable[Span]) -> dict[int, Place]:
    """Gives memory to the spans, and tells where each lies by its offset."""
    longest = {span.offset: span for span in sorted(spans, key=lambda span: span.size)}.values()
    for span in longest:
        check_fits(context.adapter, span.name, span.size)
    places: dict[int, Place] = {}
    for start, members in windows(longest, largest_buffer(context.adapter)):
        buffer = DeviceBuffer(context, queue, f"A part of the {region}", max(span.end for span in members) - start)
        places |= {span.offset: buffer.start.plus(span.offset - start) for span in members}
    return places


def place_regions(context: Context, queue: Queue, entry: Entry) -> dict[str, dict[int, Place]]:
    weights = [Span(weight.source, weight.offset, weight.size) for weight in entry.weights if weight.is_held]
    constants = [Span("A constant", constant.offset, 4 * len(constant.values)) for constant in entry.constants]
    regions = {"weights": weights + constants, "arena": list(entry.scratch)}
    return {region: place(context, queue, region, spans) for region, spans in regions.items()}
