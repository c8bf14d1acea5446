"""Seeded values from the domains that ops state for their operands."""

import numpy as np

from vyrec.dialects import nn
from vyrec.reference.numbers import Array
from vyrec.reference.ops.experts import pairs_by_expert


def concrete(shape: nn.Shape, sizes: dict[str, int]) -> tuple[int, ...]:
    return tuple(sizes.get(size, 1) if isinstance(size, str) else size for size in shape)


def distribution(domain: nn.Domain) -> tuple[float, float]:
    """The standard deviation and the mean of its numbers."""
    if isinstance(domain, nn.Positive):
        return 0.1, 1
    if isinstance(domain, nn.Fraction):
        return 0.1, 0.5
    if isinstance(domain, nn.LogDecay):
        return 0.01, -0.05
    return (domain.fan_in**-0.5 if isinstance(domain, nn.Normal) else 1), 0


def indices(domain: nn.Domain, shape: nn.Shape, sizes: dict[str, int], random: np.random.Generator) -> Array:
    """For a domain that does not depend on where tokens stand in their sequences. For any other, zeros."""
    match domain:
        case nn.Index():
            (limit,) = concrete((domain.below,), sizes)
            values = below(limit, shape, domain.distinct or domain.rising, random)
            return np.sort(values) if domain.rising else values
        case nn.SortedPairs():
            return sorted_pairs(shape, domain.experts)["result"]
        case nn.ExpertOffsets():
            return sorted_pairs(concrete((domain.tokens, domain.top_k), sizes), shape[0])["runs"]
    return np.zeros(shape, np.uint32)


def below(limit: int, shape: nn.Shape, distinct: bool, random: np.random.Generator) -> Array:
    if distinct:
        return np.argsort(random.random((*shape[:-1], max(limit, shape[-1]))))[..., : shape[-1]] % limit
    values = random.integers(0, limit, shape)
    if values.size > 1:
        values.flat[-1] = limit - 1  # The edge is where a kernel goes wrong.
    return values


def sorted_pairs(shape: nn.Shape, experts: int) -> dict[str, Array]:
    """Seeded by the shape, so that the pairs and their offsets agree."""
    return pairs_by_expert(below(experts, shape, True, np.random.default_rng(shape)), experts)
