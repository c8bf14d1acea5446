"""A checkpoint: its metadata, and an index of where each tensor's bytes lie."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from vyrec.errors import CheckpointError
from vyrec.formats.catalogue import E2M1, E8M0, WEIGHT_FORMATS
from vyrec.formats.encoding import Format
from vyrec.formats.scaled import CODE_FORMATS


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

    def seen_as(self, encoding: str) -> "StoredTensor":
        """The same bytes in `encoding`, if they are plain bytes that may stand for it. Otherwise the tensor itself."""
        if encoding == E2M1.name and self.encoding in ("i8", "u8") and self.shape:
            return replace(self, encoding=encoding, shape=(*self.shape[:-1], self.shape[-1] * E2M1.weights))
        return replace(self, encoding=encoding) if (encoding, self.encoding) == (E8M0.name, "u8") else self

    def holds(self, encoding: str, shape: tuple[int, ...]) -> bool:
        seen = self.seen_as(encoding)
        return (seen.encoding, seen.shape) == (encoding, shape)

    @property
    def format(self) -> Format:
        if self.encoding in CODE_FORMATS:
            return CODE_FORMATS[self.encoding]
        if self.encoding not in WEIGHT_FORMATS:
            raise CheckpointError(
                f"{self.file}: {self.name} is stored as {self.encoding.upper()}, which vyrec cannot read. "
                f"Use a checkpoint in {', '.join(name.upper() for name in (*WEIGHT_FORMATS, *CODE_FORMATS))}."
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
