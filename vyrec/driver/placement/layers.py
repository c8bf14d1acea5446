"""Decides where each rank's layers start."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from vyrec.driver.options import Options
from vyrec.errors import ConfigError
from vyrec.runtime.manifest import Entry


def starts_for(step: Entry, memories: Sequence[int]) -> tuple[int, ...]:
    """Those that leave the fullest rank least full. The embedding goes with the first layer, the head with the last.

    So does a drafter's layer, which the step holds but never runs.
    """
    run = {dispatch.layer for dispatch in step.dispatches}
    layers = sorted({w.layer_number for w in step.weights if w.layer_number is not None and w.layer in run})
    if len(layers) < len(memories):
        raise ConfigError(f"The model has {len(layers)} layers, too few for {len(memories)} ranks. Start fewer ranks.")
    by_layer = Counter[int]()
    for weight in (weight for weight in step.weights if weight.layer != "head" and not weight.is_table):
        by_layer[layers[max(bisect_right(layers, weight.layer_number or 0) - 1, 0)]] += weight.size
    # Counted by what it reads, since a head that is tied to the embedding needs its own copy.
    by_layer[layers[-1]] += sum(dispatch.weight_bytes for dispatch in step.dispatches if dispatch.layer == "head")
    sizes = [by_layer[layer] for layer in layers]

    @cache
    def best(rank: int, first: int) -> tuple[list[float], tuple[int, ...]]:
        """How full this rank and the later ones are, the fullest first, and where the later ones start."""
        memory = max(memories[rank], 1)
        if rank == len(memories) - 1:
            return [sum(sizes[first:]) / memory], ()
        later = {end: best(rank + 1, end) for end in range(first + 1, len(layers) - len(memories) + rank + 2)}
        return min(
            (sorted([sum(sizes[first:end]) / memory, *loads], reverse=True), (layers[end], *starts))
            for end, (loads, starts) in later.items()
        )

    return best(0, 0)[1]


def split(options: Options, starts: Sequence[int]) -> Options:
    return replace(options, passes=(*options.passes, f"split-layers{{starts={','.join(map(str, starts))}}}"))
