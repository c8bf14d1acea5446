"""The routed experts of a step, read off its manifest."""

from collections import Counter
from collections.abc import Iterator

from vyrec.runtime.manifest import Dispatch, Entry, Weight

PART = ".moe"
"""Ends the label that `Builder.enter` gives a mixture of experts."""


def expert_stacks(step: Entry) -> Iterator[tuple[int, Weight]]:
    """Each stack of routed experts, after its layer."""
    for weight in step.weights:
        if weight.matrices > 1 and weight.layer.endswith(PART) and weight.layer_number is not None:
            yield weight.layer_number, weight


def held_experts(step: Entry) -> Iterator[tuple[int, Weight]]:
    return ((layer, weight) for layer, weight in expert_stacks(step) if weight.is_held)


def expert_bytes(step: Entry) -> Counter[int]:
    """Of the routed experts that it holds, by layer."""
    sizes = Counter[int]()
    for layer, weight in held_experts(step):
        sizes[layer] += weight.size
    return sizes


def routed_layers(step: Entry) -> dict[int, int]:
    """How many experts each has, of those that the step itself runs and holds or maps."""
    own = {dispatch.layer for dispatch in step.dispatches}
    return {layer: weight.matrices for layer, weight in expert_stacks(step) if weight.layer in own}


def moe_dispatches(step: Entry) -> Iterator[Dispatch]:
    return (dispatch for dispatch in step.dispatches if dispatch.layer.endswith(PART))


def routed_fraction(step: Entry) -> float:
    """Of a layer's experts, that which one token reads."""
    return max(use for dispatch in moe_dispatches(step) for use in dispatch.cost.weights).fraction
