"""A PEFT adapter's folder: its config, and the index of its tensors."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from vyrec.errors import CheckpointError
from vyrec.formats.checkpoint import OtherFile, StoredTensor
from vyrec.formats.files import read_config
from vyrec.formats.peft.config import AdapterConfig
from vyrec.formats.safetensors.index import index_file

CONFIG, WEIGHTS, PICKLE = "adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"


@dataclass(frozen=True)
class Adapter:
    config: AdapterConfig
    path: Path
    """Of the file that holds the tensors."""
    tensors: Mapping[str, StoredTensor]

    @cached_property
    def digest(self) -> str:
        """Of all that decides the code. The values of the tensors do not."""
        index = {name: (tensor.encoding, tensor.shape) for name, tensor in self.tensors.items()}
        return hashlib.sha256(json.dumps([self.config.entries, index], sort_keys=True).encode()).hexdigest()[:16]

    @property
    def file(self) -> OtherFile:
        return OtherFile(str(self.path), self.digest)


def open_adapter(folder: Path) -> Adapter:
    folder = Path(os.path.abspath(folder))
    if not os.path.isfile(folder / CONFIG):
        problem = f"has no {CONFIG}" if os.path.isdir(folder) else "is not a folder"
        raise CheckpointError(f"The adapter {folder} {problem}. Give the folder that holds {CONFIG} and {WEIGHTS}.")
    config = AdapterConfig(folder / CONFIG, read_config(folder / CONFIG))
    if not os.path.isfile(path := folder / WEIGHTS):
        if os.path.exists(folder / PICKLE):
            raise CheckpointError(
                f"{folder / PICKLE} is a pickle, which can run code as it loads, so vyrec does not read it. "
                f"Save the adapter as {WEIGHTS}."
            )
        raise CheckpointError(f"The adapter {folder} has no {WEIGHTS}. Download it too.")
    if not (tensors := index_file(path)):
        raise CheckpointError(f"{path} holds no tensors. Save the adapter again.")
    return Adapter(config, path, tensors)
