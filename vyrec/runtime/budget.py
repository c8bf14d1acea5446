"""Whether a model fits in memory, and how much cache it may then have."""

from dataclasses import dataclass

from vyrec.errors import ConfigError
from vyrec.runtime.device import Device
from vyrec.runtime.machine import show_bytes
from vyrec.runtime.manifest import Entry


@dataclass(frozen=True)
class Budget:
    context: int
    pages: int
    """For all sequences together."""


def plan_budget(step: Entry, device: Device, asked_context: int | None, usual_context: int | None) -> Budget:
    """A context that was asked for must fit. The model's usual one shrinks until it does."""
    fixed, available = step.weight_bytes + step.arena_bytes, device.available_memory()
    room = device.largest_cache(available - fixed)
    pages = room // max(step.page_bytes, 1)
    if pages < 1:
        raise ConfigError(
            f"The model needs {show_bytes(fixed + step.page_bytes)} of memory, {show_bytes(step.weight_bytes)} of it "
            f"for weights, but {show_bytes(available)} is available. Free some memory, or use smaller weights "
            "(--weights q4_0) or a smaller model."
        )
    positions = pages * step.page_positions
    if asked_context and asked_context > positions:
        needed = asked_context * step.page_bytes // step.page_positions
        raise ConfigError(
            f"A context of {asked_context:,} needs {show_bytes(needed)} of cache, but {show_bytes(room)} "
            f"is available beside the model. Use a context of at most {positions:,}."
        )
    return Budget(asked_context or min(usual_context or positions, positions), pages)
