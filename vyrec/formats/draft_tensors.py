"""Tells from the names of its tensors which drafter a checkpoint brings along. Configs often claim another."""

import re

from vyrec.formats.checkpoint import Checkpoint

KINDS = MTP, DSPARK = "mtp", "dspark"
"""Each is also the name of its program."""
MARKS = {
    DSPARK: re.compile(r"(^|\.)(main_proj|markov_head|markov_w[12])\."),
    MTP: re.compile(r"\.(eh_proj|h_proj|enorm|hnorm|pre_fc_norm_hidden)\.|(^|\.)mtp\.fc\."),
}
FIRST_LAYER = re.compile(r"(?<!mtp\.)\b(layers|blk)\.0\.")


def drafter_in(checkpoint: Checkpoint) -> str | None:
    """Some of its tensors may be missing."""
    names = [name for name in checkpoint.tensors if ".experts." not in name]
    return next((kind for kind, mark in MARKS.items() if any(map(mark.search, names))), None)


def is_drafter_for(checkpoint: Checkpoint, target: Checkpoint | None) -> bool:
    """Rather than a smaller model, which may have an MTP layer for itself."""
    is_as_wide = target is not None and width_of(checkpoint) == width_of(target)
    is_whole = any(FIRST_LAYER.search(name) for name in checkpoint.tensors)
    return (kind := drafter_in(checkpoint)) is not None and (is_as_wide or not is_whole or kind == DSPARK)


def width_of(checkpoint: Checkpoint) -> object:
    """Of the residual stream, as far as the config says."""
    metadata = checkpoint.metadata
    return metadata.get(f"{metadata.get('general.architecture')}.embedding_length", metadata.get("hidden_size"))
