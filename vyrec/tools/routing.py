"""Counts how often each expert is chosen on some text."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vyrec.driver.options import Options
from vyrec.driver.placement.moe_layers import routed_layers
from vyrec.driver.placement.routing_counts import Counts
from vyrec.runtime.device import Progress
from vyrec.runtime.model import TokenModel
from vyrec.runtime.step import step_of

PASSAGE_TOKENS = 2048


def with_routing(options: Options) -> Options:
    """Those of a model that gives every token's experts, in its last layer too.

    They also override a config.toml, which may name the very file that is to be recorded.
    """
    passes, disabled = (*options.passes, "output-routing"), (*options.disable_passes, "hoist-take-rows")
    return replace(
        options, passes=passes, disable_passes=disabled, routing_counts="", expert_cache="fixed", speculate="off"
    )


def experts_in(model: TokenModel) -> dict[int, int]:
    """How many each layer has, wherever they are."""
    manifest, layers = model.manifest, dict[int, int]()
    for step in manifest.stages or [step_of(manifest)]:
        for entry in (step, *manifest.offloaded_by(step)):
            layers |= routed_layers(entry)
    return {layer: count for layer, count in layers.items() if label_of(layer) in model.outputs}


def label_of(layer: int) -> str:
    return f"layers.{layer}.moe"


def count_routing(model: TokenModel, tokens: Sequence[int], progress: Progress | None = None) -> Counts:
    """The model was loaded `with_routing`. Each passage of the tokens is a sequence of its own."""
    counts = {layer: np.zeros(experts, np.int64) for layer, experts in experts_in(model).items()}
    for start in range(0, len(tokens), length := min(PASSAGE_TOKENS, model.context)):
        with model.sequence() as sequence:
            chosen = sequence.feed(tokens[start : start + length], outputs=map(label_of, counts), progress=progress)
        for layer, own in counts.items():
            own += np.bincount(chosen[label_of(layer)].ravel(), minlength=len(own))
    return {layer: own.tolist() for layer, own in counts.items()}
