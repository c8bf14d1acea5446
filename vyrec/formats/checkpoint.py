"""A checkpoint: its metadata, and an index of where each tensor's bytes lie."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from vyrec.errors import CheckpointError
from vyrec.formats.catalogue import WEIGHT_FORMATS
from vyrec.formats.encoding import Format


@dataclass(frozen=True)
class StoredTensor:
    name: str
    file: Path
    offset: int
    """Of the first byte, from the start of `file`."""
    shape: tuple[int, ...]
    """In values, outermost axis first."""
    encoding: str
    """In lower case. It may be one that vyrec cannot read, which matters only if the model uses the tensor."""

    @property
    def format(self) -> Format:
        if self.encoding not in WEIGHT_FORMATS:
            raise CheckpointError(
                f"{self.file}: {self.name} is stored as {self.encoding.upper()}, which vyrec cannot read. "
                f"Use a checkpoint in {', '.join(name.upper() for name in WEIGHT_FORMATS)}."
            )
        return WEIGHT_FORMATS[self.encoding]


@dataclass(frozen=True)
class Checkpoint:
    kind: Literal["hub", "gguf"]
    path: Path
    """The file that `metadata` came from: config.json or the GGUF file."""
    metadata: Mapping[str, Any]
    tensors: Mapping[str, StoredTensor]
    """Empty for a config that has no weights beside it."""
