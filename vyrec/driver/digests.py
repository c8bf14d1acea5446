"""Short names for the things that decide what gets compiled."""

import hashlib
import json
import math
from collections.abc import Iterable, Sized
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vyrec.driver.plugins.dependencies import LIBRARIES
from vyrec.formats.catalogue import FORMATS
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.token_map import token_map_checksum

SAMPLED_TENSORS, SAMPLED_BYTES = 1024, 64 << 20


def digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True, default=summarise).encode()).hexdigest()


def summarise(value: Any) -> Any:
    """For what JSON lacks: a GGUF vocabulary, of which only the size matters, or a date in TOML."""
    return len(value) if isinstance(value, Sized) else repr(value)


def digest_files(paths: Iterable[Path]) -> str:
    return digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in paths])


@cache
def compiler_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest([digest_files(sources), *map(version, LIBRARIES)])


def digest_config(checkpoint: Checkpoint) -> str:
    return digest([checkpoint.kind, dict(checkpoint.metadata), *filter(None, [token_map_checksum(checkpoint)])])


def digest_sample(checkpoint: Checkpoint) -> str:
    """Of the first bytes of tensors from all over it, and of all of a small model. Reading all could take an hour."""
    indices = [checkpoint.tensors, *(checkpoint.others[file] for file in sorted(checkpoint.others))]
    tensors = [entry for index in indices for entry in sorted(index.items())[:: len(index) // SAMPLED_TENSORS + 1]]
    sample = hashlib.sha256()
    for _, tensor in tensors:
        format = FORMATS.get(tensor.encoding)
        size = format.row_bytes(math.prod(tensor.shape)) if format else math.prod(tensor.shape)
        sample.update(tensor.read(0, min(size, SAMPLED_BYTES // len(tensors))).data)
    return sample.hexdigest()


def digest_index(checkpoint: Checkpoint) -> str:
    return digest({name: (tensor.encoding, tensor.shape) for name, tensor in checkpoint.tensors.items()})
