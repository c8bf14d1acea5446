"""Chooses the experts that stay on a GPU, from how often each is used."""

from collections.abc import Mapping, Set
from typing import NamedTuple

import numpy as np

from vyrec.driver.placement.routing_counts import Counts

HANDOVER_BYTES = 2.5e6
"""About what a CPU reads in the time that a layer loses by calling it at all."""


class Layer(NamedTuple):
    """Its routed experts."""

    experts: int
    size: int
    read: float
    """The bytes of them that a token reads."""


class HotExperts(NamedTuple):
    """The options `host` and `hot` of `place-experts`."""

    host: tuple[int, ...]
    hot: tuple[int, ...]


def shares_of(experts: int, counts: Counts, number: int) -> np.ndarray:
    """Of the routes. Without counts, a cache that adapts is taken to find a usual skew."""
    uses = np.array(counts[number], float) if number in counts else 1 / np.sqrt(np.arange(experts) + 1)
    return uses / uses.sum() if uses.any() else np.full(experts, 1 / experts)


def hot_experts(
    layers: Mapping[int, Layer], counts: Counts, excess: int, largest_share: float, oversized: Set[int] = frozenset()
) -> HotExperts | None:
    """Frees `excess` bytes in the last layers, and in so many that the CPU has the least to read for a token.

    Each keeps equally many experts, which lets them share kernels, and at most `largest_share` of its own. The
    `oversized` layers are among them.
    """
    shares = {number: shares_of(layer.experts, counts, number) for number, layer in layers.items()}
    ranked = {number: np.argsort(-own, kind="stable") for number, own in shares.items()}
    fewest, options = min(layer.experts for layer in layers.values()), list[tuple[float, HotExperts]]()
    for first in range(len(layers)):
        host = {number: layers[number] for number in sorted(layers)[first:]}
        spare = sum(layer.size for layer in host.values()) - excess
        if spare >= 0 and oversized <= host.keys():
            count = spare / sum(layer.size / layer.experts for layer in host.values())
            count = int(min(count, fewest - 1, fewest * largest_share))
            read = sum(HANDOVER_BYTES + layer.read * shares[n][ranked[n][count:]].sum() for n, layer in host.items())
            hot = (expert for number in host for expert in sorted(ranked[number][:count].tolist()))
            options.append((read, HotExperts(tuple(host), tuple(hot))))
    return min(options)[1] if options else None
