"""Finds the tensors of weights that name a file of their own."""

import os
from collections.abc import Mapping
from pathlib import Path

from vyrec.errors import CheckpointError
from vyrec.formats.checkpoint import Checkpoint, OtherFile, StoredTensor
from vyrec.formats.local_files import open_file
from vyrec.formats.peft.adapter import open_adapter
from vyrec.formats.safetensors.index import index_file


def tensors_in(checkpoint: Checkpoint, file: OtherFile | None) -> Mapping[str, StoredTensor]:
    """A file is indexed once, so all its tensors come from one version of it."""
    if file is None:
        return checkpoint.tensors
    if file not in checkpoint.others:
        checkpoint.others[file] = index_of(checkpoint.path.parent / file.path, file.adapter)
    return checkpoint.others[file]


def index_of(path: Path, digest: str) -> Mapping[str, StoredTensor]:
    if not os.path.exists(path):
        raise CheckpointError(f"The program takes weights from {path}, which is gone. Put it back, or compile again.")
    if not digest:
        return index_file(path) if path.suffix == ".safetensors" else open_file(path, weights=True).tensors
    if (adapter := open_adapter(path.parent)).digest != digest:
        raise CheckpointError(f"The adapter {path.parent} has changed since the program was compiled. Compile again.")
    return adapter.tensors
