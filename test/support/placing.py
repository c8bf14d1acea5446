"""For tests of models that do not stay whole."""

import numpy as np

from vyrec.driver.loading.artifacts import manifest_for
from vyrec.driver.options import Options
from vyrec.driver.placement.experts import Needs
from vyrec.driver.placement.moe_layers import expert_bytes
from vyrec.driver.sources.opening import open_source
from vyrec.runtime.step import step_of
from vyrec.targets.table import is_on_device

MOE_FAMILIES = ["granitemoe", "v2-lite", "v3", "kimi-k2", "v3.2", "v4"]


def in_pieces(model, tokens):
    """All logits, from steps of many, few and single tokens."""
    with model.sequence() as sequence:
        pieces = np.split(np.array(tokens), [len(tokens) - cut for cut in (27, 7, 2, 1)])
        return np.concatenate([sequence.feed(piece, all_logits=True) for piece in pieces])


def planned_step(source, **options):
    return step_of(manifest_for(*open_source(source, Options.checked(**options), download=False)))


def budget_for(source, layers, **options):
    """Bytes that are too few by a little less than the routed experts of so many layers."""
    step = planned_step(source, **options)
    whole = Needs(step, options["context"], is_on_device(options.get("target"))).whole(step.bounds["tokens"])
    return whole - int((layers - 0.5) * max(expert_bytes(step).values()))
