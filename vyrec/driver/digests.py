"""Short names for the things that decide what gets compiled."""

import hashlib
import json
from collections.abc import Iterable, Sized
from pathlib import Path
from typing import Any

from vyrec.formats.checkpoint import Checkpoint


def digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True, default=summarise).encode()).hexdigest()


def summarise(value: Any) -> Any:
    """For what JSON lacks: a GGUF vocabulary, of which only the size matters, or a date in TOML."""
    return len(value) if isinstance(value, Sized) else repr(value)


def digest_files(paths: Iterable[Path]) -> str:
    return digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in paths])


def digest_config(checkpoint: Checkpoint) -> str:
    return digest([checkpoint.kind, dict(checkpoint.metadata)])


def digest_index(checkpoint: Checkpoint) -> str:
    return digest({name: (tensor.encoding, tensor.shape) for name, tensor in checkpoint.tensors.items()})
