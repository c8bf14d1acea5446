"""Finds the weights of a source: its own checkpoint's, or those of the one that its manifest names."""

import os

from vyrec.driver.digests import digest_config
from vyrec.driver.sources.kinds import CheckpointSource, SizesSource, Source
from vyrec.errors import ArtifactError, CheckpointError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.draft_tensors import KINDS
from vyrec.formats.other_files import tensors_in
from vyrec.formats.sources import open_checkpoint
from vyrec.runtime.manifest import Manifest
from vyrec.runtime.manifest.weights import stored_among
from vyrec.runtime.weights import StoredWeights, WeightSource

CANNOT_RUN = "has no weights, so it can be compiled and benchmarked, but not run"


def checkpoint_of(source: Source, manifest: Manifest | None) -> Checkpoint | None:
    if isinstance(source, CheckpointSource):
        return source.checkpoint
    if manifest is None or (place := manifest.checkpoint) is None:
        return None
    if os.path.isabs(place) and not os.path.exists(place):
        raise CheckpointError(
            f"{source.name} takes its weights from {place}, which is gone. Put it back, or compile from its new place."
        )
    check_same_config(source, manifest, checkpoint := open_checkpoint(place, drafts=has_drafter(manifest)))
    return checkpoint


def has_drafter(manifest: Manifest) -> bool:
    """Whether one was compiled in, for one process or for several ranks."""
    return any(name.partition(".")[0] in KINDS for name in manifest.programs)


def check_same_config(source: Source, manifest: Manifest, checkpoint: Checkpoint) -> None:
    if manifest.config_digest not in (None, digest_config(checkpoint)):
        raise ArtifactError(f"{checkpoint.path} has changed since {source.name} was compiled. Compile it again.")


def weights_of(
    source: Source, manifest: Manifest | None, stand_in: WeightSource | None = None, lack: str = CANNOT_RUN
) -> WeightSource:
    """`stand_in` serves a source that has none. Without one, `lack` says what is wrong with it."""
    if (checkpoint := checkpoint_of(source, manifest)) and checkpoint.tensors:
        entries = manifest.programs.values() if manifest else ()
        for file in {weight.file for entry in entries for weight in stored_among(entry.weights)}:
            tensors_in(checkpoint, file)  # From now on, digests of the checkpoint cover it.
        return StoredWeights(checkpoint)
    if stand_in is None:
        raise CheckpointError(
            f"{source.name} {lack}. "
            "Use a folder with safetensors files, a GGUF file or a hub id; in a config.toml, name it as source."
        )
    return stand_in


def check_has_weights(source: Source, lack: str = CANNOT_RUN) -> None:
    """As far as that is known before the wait for the compiler."""
    if isinstance(source, SizesSource | CheckpointSource):
        weights_of(source, None, lack=lack)
