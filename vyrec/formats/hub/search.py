"""Finds the commit that a hub id stands for: the hub's current one, or else the latest that the cache holds whole."""

from collections.abc import Callable
from contextlib import suppress

from huggingface_hub import constants

from vyrec.errors import CheckpointError, Error
from vyrec.formats.hub.folder import HubFolder
from vyrec.formats.hub.model import HubModel
from vyrec.formats.hub.names import HubName
from vyrec.formats.hub.repository import HubError, Snapshot, cached_snapshots, current_snapshot

CACHED_SECONDS, UNCACHED_SECONDS = 3.0, 60.0
"""How long the hub may take to name a commit, with and without a cached model to fall back on."""


def find_model(name: HubName, *, weights: bool, notify: Callable[[str], None] = lambda _: None) -> HubModel:
    """Without `weights`, a cached config will do for a fallback."""
    cached = cached_model(name, weights=True)
    if cached and name.is_pinned and cached.snapshot.listing is not None:
        return cached
    fallback = cached or (None if weights else cached_model(name, weights=False))
    try:
        current = model_in(current_snapshot(name, CACHED_SECONDS if fallback else UNCACHED_SECONDS))
        if cached and (missing := [file for file in current.missing(weights=True) if file in current.snapshot.files]):
            current.snapshot.check_serves(missing[-1], CACHED_SECONDS)
            current.metadata()
    except HubError as error:
        if fallback is None:
            raise incomplete(name, error, weights) or error from error.__cause__
        if not constants.HF_HUB_OFFLINE:
            notify(
                f"the hub did not answer for {name} ({error.reason}), so the cached {fallback.snapshot.pinned} is used."
            )
        if weights and name.tag is None and fallback.snapshot.listing is None:
            notify(f"the cached copy of {name} may be incomplete. Use it once online to be sure.")
        return fallback
    if weights and cached and cached.snapshot.commit != current.snapshot.commit:
        notify(f"{name} has a newer commit on the hub. To keep to the cached one, name {cached.snapshot.pinned}.")
    return current


def cached_model(name: HubName, *, weights: bool) -> HubModel | None:
    for model in map(model_in, cached_snapshots(name)):
        with suppress(Error):  # That commit may not have the tag.
            if not model.missing(weights=weights) and (not weights or model.weight_files()):
                return model
    return None


def model_in(snapshot: Snapshot) -> HubModel:
    if snapshot.name.tag is None:
        return HubFolder(snapshot)
    from vyrec.formats.hub.gguf_model import HubGguf  # The gguf library is slow to import.

    return HubGguf(snapshot)


def incomplete(name: HubName, failure: HubError, weights: bool) -> CheckpointError | None:
    """What the cache lacks, if it has a part of the model."""
    for model in map(model_in, cached_snapshots(name)):
        if isinstance(model, HubFolder):
            model.refuse_untagged()
        with suppress(Error):
            if missing := model.missing(weights=weights):
                others = f" and {len(missing) - 4} more" if missing[4:] else ""
                as_it_is = " To use what is there, name that folder." * (model.snapshot.listing is None)
                return CheckpointError(
                    f"The cached copy of {name} is incomplete: {model.snapshot.folder} lacks "
                    f"{', '.join(missing[:4])}{others}, and fetching from the Hugging Face hub failed: "
                    f"{failure.reason}. {failure.cure}{as_it_is}"
                )
    return None
