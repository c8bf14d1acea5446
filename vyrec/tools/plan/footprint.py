"""What a step holds in memory, and what a token reads of that."""

import math
from dataclasses import dataclass

from vyrec.formats.indices import INDEX_FORMATS
from vyrec.runtime.budget import pages_for, window_pages
from vyrec.runtime.device import Device
from vyrec.runtime.manifest import Entry, Manifest, Weight
from vyrec.runtime.pieces import pieces
from vyrec.tools.plan.process_memory import ProcessMemory


@dataclass(frozen=True)
class Memory:
    """In bytes, with one sequence that fills the context."""

    weights: int
    cache: int
    scratch: int
    runtime: int
    """Python and the libraries. Like the next two, they take none of a GPU's memory."""
    tokenizer: int
    compiler: int
    """A run from an artifact or from the compile cache does without it."""
    total: int
    available: int | None
    saved_states: int = 0
    """State checkpoints of sliding windows and recurrent states, from which a sequence can be rewound."""
    trails: int = 0
    """Sliding windows, compressor and recurrent state, as one step needs them. They do not grow with the context."""
    tables_on_disk: int = 0
    """Engram's, which are no part of the total: a token reads a few of their rows from the checkpoint."""


@dataclass(frozen=True)
class Traffic:
    """The bytes that one decoded token reads, at the end of the context."""

    weights: int
    cache: int
    total: int


def tables_of(manifest: Manifest, step: Entry) -> list[Weight]:
    """Each once, though a GPU's host has two programs on it."""
    weights = (weight for entry in (step, *manifest.offloaded_by(step)) for weight in entry.weights)
    return list({(weight.source, weight.first_row): weight for weight in weights if weight.is_table}.values())


def count_parameters(*entries: Entry) -> int:
    """Each stored tensor counts once, however many weights are cut from it or tied to it. Tables of indices do not."""
    return sum(
        {
            (weight.file, weight.source): math.prod(weight.stored_shape)
            * (weight.matrices if "{}" in weight.source else 1)
            for entry in entries
            for weight in entry.weights
            if weight.stored_format not in INDEX_FORMATS
        }.values()
    )


def traffic_of(step: Entry, context: int) -> Traffic:
    weights = sum(dispatch.weight_bytes for dispatch in step.dispatches)
    reads = [read for dispatch in step.dispatches for read in dispatch.cache_reads]
    cache = sum(read.row_bytes * min(context // read.ratio, read.most or context) for read in reads)
    if not (reads or step.state_pages):  # An older artifact does not list them, and reads its whole cache.
        cache = context * step.page_bytes // step.page_positions
    cache += sum(dispatch.state_bytes for dispatch in step.dispatches)
    return Traffic(weights, cache, weights + cache)


def memory_of(step: Entry, context: int, host: ProcessMemory | None, device: Device | None) -> Memory:
    """`host` is None for a GPU, whose memory is its own."""
    weights, cache = step.weight_bytes, math.ceil(context * step.pages_a_position) * step.page_bytes
    paged, windows = (pages * step.page_bytes for pages in (pages_for(step, context), window_pages(step)))
    scratch = max(step.arena_bytes, loading_peak(step) - weights - paged if host else 0)
    held = {part: host.bytes[part] if host else 0 for part in ("runtime", "tokenizer", "compiler")}
    process = sum(held.values())
    available = device.available_memory() + process if device else None  # This process holds that much already.
    parts = held | {"saved_states": paged - cache - windows, "trails": windows}
    return Memory(weights, cache, scratch, **parts, total=weights + paged + scratch + process, available=available)


def loading_peak(step: Entry) -> int:
    """Weights are packed in order, each from a piece of the checkpoint at a time."""
    read = (weight for weight in step.weights if not weight.mapped)
    return max((weight.offset + weight.size + sum(next(pieces(weight)).input_bytes) for weight in read), default=0)
