"""From what a user names (a folder, a config, a GGUF file or a hub id) to a checkpoint."""

import os
from pathlib import Path

from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.hub.names import HubName, is_hub_id
from vyrec.formats.local_files import open_path


def open_checkpoint(source: str | Path, *, weights: bool = True, drafts: bool = False) -> Checkpoint:
    """Read the metadata and tensor index of `source`, but none of its weights.

    With `weights=False` a hub model's weights are not downloaded: their headers are read, and their paths lead nowhere.
    `drafts` adds the shards that hold only its drafter.
    """
    if (name := hub_name_of(source)) is None:
        return open_path(source, weights=weights)
    from vyrec.formats.hub.search import find_model  # Slow to import.

    model = find_model(name, weights=weights)
    model = model.with_drafts(needed=True) if drafts else model
    return model.fetch() if weights else model.headers()


def hub_name_of(source: str | os.PathLike[str]) -> HubName | None:
    """A file or a folder of that very name comes first."""
    return HubName.of(source) if isinstance(source, str) and is_hub_id(source) and not os.path.exists(source) else None
