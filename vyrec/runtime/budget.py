"""Whether a model fits in memory, and how much KV cache it may then have."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from vyrec.errors import ConfigError
from vyrec.runtime.abi import state_interval
from vyrec.runtime.device import Device
from vyrec.runtime.machine import show_bytes
from vyrec.runtime.manifest import Entry
from vyrec.runtime.recurrent_states import MOST_PASSING
from vyrec.runtime.sliding_caches import SWEEP_EVERY, slack_of

LEAST_GROWTH = 2**-16
"""In pages a token. Windows of one position would need none."""
FEW_DRAFTS = 8


@dataclass(frozen=True)
class Budget:
    context: int
    pages: int
    tokens: int
    """Both for all sequences together."""


def checkpoint_pages(step: Entry) -> float:
    """The pages that state checkpoints take for each token."""
    caches = (cache for hybrid in step.hybrids for cache in hybrid.sliding_caches)
    windows = sum(each.checkpoint_rows(each.interval) / each.interval / each.page_slots for each in caches)
    return windows + sum(hybrid.state_pages / state_interval(hybrid.state_pages) for hybrid in step.hybrids)


def window_pages(step: Entry) -> int:
    """What sliding-window caches and recurrent states need while a step runs, however short the sequence is."""
    caches = ((cache, hybrid.tokens + SWEEP_EVERY) for hybrid in step.hybrids for cache in hybrid.sliding_caches)
    windows = sum(each.pages(rows + slack_of(each) + each.window_size) for each, rows in caches)
    return windows + MOST_PASSING * sum(hybrid.state_pages for hybrid in step.hybrids)


def most_drafts(step: Entry) -> int:
    """Windows have room for a whole step. The recurrent states of drafts may take a quarter as much as the weights."""
    most, state = step.bounds["tokens"] - 1, step.state_pages * step.page_bytes
    return min(most, max(step.weight_bytes // (4 * state), FEW_DRAFTS)) if state else most


def pages_for(step: Entry, tokens: int) -> int:
    return math.ceil(tokens * step.pages_a_position) + math.ceil(tokens * checkpoint_pages(step)) + window_pages(step)


def tokens_in(step: Entry, size: int) -> int:
    """How many a KV cache of `size` bytes holds."""
    growth = max(step.pages_a_position + checkpoint_pages(step), LEAST_GROWTH) * step.page_positions
    return max(int((size // max(step.page_bytes, 1) - window_pages(step)) / growth), 0) * step.page_positions


def check_pieces(step: Entry, device: Device, context: int | None) -> None:
    """Refuses what one allocation cannot hold, however much memory is free."""
    cap = f"in one piece, but {device.name} caps an allocation at {show_bytes(device.largest_buffer)}"
    weights = ((weight.source, weight.size) for weight in step.weights if not weight.mapped)
    for pieces, cure in (
        (weights, "smaller weights (--weights q4_0)"),
        (((each.name, each.size) for each in step.scratch), "a shorter context (--context)"),
    ):
        if oversized := next((piece for piece in pieces if piece[1] > device.largest_buffer), None):
            name, size = oversized
            raise ConfigError(f"{name} needs {show_bytes(size)} {cap}. Use {cure}, another --device, or --target cpu.")
    if (context := context or 1) > (most := tokens_in(step, device.largest_buffer)):
        size = pages_for(step, context) * step.page_bytes
        cure = f"a context of at most {most:,}" if most else "another --device, or --target cpu"
        raise ConfigError(f"A context of {context:,} needs {show_bytes(size)} of KV cache {cap}. Use {cure}.")


def plan_budget(step: Entry, device: Device, asked_context: int | None, usual_context: int | None) -> Budget:
    """A context that was asked for must fit. The model's usual one shrinks until it does."""
    check_pieces(step, device, asked_context)
    fixed, available = device.memory_for(step), device.available_memory()
    room = device.largest_cache(available - fixed)
    pages, tokens = room // max(step.page_bytes, 1), tokens_in(step, room)
    if not tokens:
        shorter = "a shorter context (--context), " if step.limit_of("positions") else ""
        raise ConfigError(
            f"The model needs {show_bytes(fixed + pages_for(step, 1) * step.page_bytes)} of memory, "
            f"{show_bytes(step.weight_bytes)} of it for weights, but {show_bytes(available)} is available. Free some "
            f"memory, or use {shorter}smaller weights (--weights q4_0) or a smaller model."
        )
    if asked_context and asked_context > tokens:
        raise ConfigError(
            f"A context of {asked_context:,} needs {show_bytes(pages_for(step, asked_context) * step.page_bytes)} of "
            f"KV cache, but {show_bytes(room)} is available beside the model. Use a context of at most {tokens:,}."
        )
    longest = step.limit_of("positions") or tokens
    if asked_context and asked_context > longest:
        raise ConfigError(
            f"The model's indexer was compiled for {longest:,} tokens. Compile it again with --context {asked_context}."
        )
    return Budget(asked_context or min(usual_context or tokens, tokens, longest), pages, tokens)


def host_bytes(programs: Sequence[Entry]) -> int:
    """What the host's programs hold. They share an arena."""
    return sum(entry.weight_bytes for entry in programs) + max((entry.arena_bytes for entry in programs), default=0)


def check_host(programs: Sequence[Entry], host: Device) -> None:
    if (needed := host_bytes(programs)) > (available := host.available_memory()):
        raise ConfigError(
            f"The experts on the CPU need {show_bytes(needed)} of memory, but {show_bytes(available)} is available. "
            "Free some memory, or compile the model again with a smaller --memory."
        )


def largest_context(step: Entry, device: Device, is_compiled: bool = True) -> int:
    """An indexer's limit counts only once it is compiled. Until then it follows the context."""
    try:
        budget = plan_budget(step, device, None, None)
        return budget.context if is_compiled else budget.tokens
    except ConfigError:  # Not even the weights fit.
        return 0
