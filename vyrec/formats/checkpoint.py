"""A checkpoint: its metadata, and an index of where each tensor's bytes lie."""

import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from vyrec.errors import CheckpointError
from vyrec.formats.catalogue import E2M1, E8M0, WEIGHT_FORMATS
from vyrec.formats.encoding import Format
from vyrec.formats.files import LONGEST_TEXT, check_within_file
from vyrec.formats.gguf.tensor_types import origin_of
from vyrec.formats.model_folders import CONFIG, GENERATION_CONFIG
from vyrec.formats.open_files import OpenFile, Version, changed
from vyrec.formats.scaled import QUANT_FORMATS

COMPANIONS = (
    CONFIG,
    GENERATION_CONFIG,
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "tiktoken.model",
    "tokenizer.model",
    "tekken.json",
    "added_tokens.json",
    "chat_template.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    "encoding/*.py",  # Read as data, for the passage that introduces tools to DeepSeek V3.2 and V4.
)
"""The files of a Hugging Face folder that say what its weights mean. Most are read long after its index."""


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
    version: Version | None = field(default=None, compare=False)
    """Of `file` when its header was read. `offset` holds for no other."""

    def read(self, first: int, size: int) -> np.ndarray:
        """A copy of some of its bytes."""
        with OpenFile(self.file, self.version) as file:
            file.read_into((data := np.empty(size, np.uint8)).data, self.start_in(file, first, size))
        return data

    def start_in(self, file: OpenFile, first: int, size: int) -> int:
        check_within_file(self.file, self.name, self.offset + first + size, len(file))
        return self.offset + first

    def seen_as(self, encoding: str) -> "StoredTensor":
        """The same bytes in `encoding`, if they are plain bytes that may stand for it. Otherwise the tensor itself."""
        if encoding == E2M1.name and self.encoding in ("i8", "u8") and self.shape:
            return replace(self, encoding=encoding, shape=(*self.shape[:-1], self.shape[-1] * E2M1.weights))
        return replace(self, encoding=encoding) if (encoding, self.encoding) == (E8M0.name, "u8") else self

    def holds(self, encoding: str, shape: tuple[int, ...]) -> bool:
        """Matrices of one number each, as GGUF's scales are, may lie in a vector."""
        seen, as_vector = self.seen_as(encoding), (shape[:-2] or (1,)) if shape[-2:] == (1, 1) else shape
        return seen.encoding == encoding and seen.shape in (shape, as_vector)

    @property
    def format(self) -> Format:
        if self.encoding in QUANT_FORMATS:
            return QUANT_FORMATS[self.encoding]
        if self.encoding not in WEIGHT_FORMATS:
            stored = ", ".join(filter(None, (self.encoding.upper(), origin_of(self.encoding))))
            raise CheckpointError(
                f"{self.file}: {self.name} is stored as {stored}, which vyrec cannot read. "
                f"Use a checkpoint in {', '.join(name.upper() for name in (*WEIGHT_FORMATS, *QUANT_FORMATS))}."
            )
        return WEIGHT_FORMATS[self.encoding]


class OtherFile(NamedTuple):
    """A file of tensors that is no part of the checkpoint."""

    path: str
    adapter: str = ""
    """The digest of the PEFT adapter that it belongs to, if any."""


@dataclass(frozen=True)
class Checkpoint:
    kind: Literal["hub", "gguf"]
    path: Path
    """The file that `metadata` came from: config.json or the GGUF file."""
    metadata: Mapping[str, Any]
    tensors: Mapping[str, StoredTensor]
    """Empty for a config that has no weights beside it."""
    generation_config: Path | None = field(default=None, compare=False)
    """For a GGUF model from the hub, its repository's. Beside a file on this machine, it could be any model's."""
    companions: dict[Path, int] = field(default_factory=dict, compare=False, repr=False)
    """A checksum of each, from when the checkpoint was opened."""
    others: dict[OtherFile, Mapping[str, StoredTensor]] = field(default_factory=dict, compare=False, repr=False)
    """The index of each other file that weights have been taken from. `other_files.tensors_in` fills it."""

    def __post_init__(self) -> None:
        self.companions.update(self.companions or self._checksums())

    def check_companions(self) -> None:
        """Raise unless the config and the tokenizer are still those that came with the weights."""
        if differing := self._checksums().items() ^ self.companions.items():
            raise changed(min(differing)[0])

    def _checksums(self) -> dict[Path, int]:
        checksums: dict[Path, int] = {}
        if self.kind == "hub" and self.path.name == CONFIG:
            for path in (path for pattern in COMPANIONS for path in self.path.parent.glob(pattern)):
                with suppress(CheckpointError), OpenFile(path) as file:  # Its reader reports what is wrong with it.
                    checksums[path] = zlib.crc32(file[:]) if len(file) <= LONGEST_TEXT else 0
        return checksums
