"""From what a user names (a folder, a config, a GGUF file or a hub id) to a checkpoint."""

import os
import re
from contextlib import suppress
from pathlib import Path

from vyrec.errors import CheckpointError, ConfigError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.files import mapped, read_json
from vyrec.formats.safetensors_files import index_folder

CONFIG = "config.json"
SOURCES = "Give a Hugging Face folder, its config.json, a .gguf file, or a hub id of the form owner/model."
HUB_ID = re.compile(r"(?P<owner>\w[\w.-]*)/\w[\w.-]*", re.ASCII)
FILE_SUFFIXES = (".json", ".toml", ".gguf", ".safetensors", ".mlir")
PICKLES = ("pytorch_model*.bin", "model*.bin", "*.pth", "model*.pt")


def open_checkpoint(source: str | Path, *, weights: bool = True) -> Checkpoint:
    """Read the metadata and tensor index of `source`, but none of its weights.

    With `weights=False` a hub model's weights are not downloaded; they are still indexed if the cache has them all.
    """
    # Unlike Path's methods, these answer for any text: an unknown ~user, a name that is too long.
    path = Path(os.path.expanduser(source))
    if source and os.path.isdir(path):
        return open_folder(path.resolve(), weights=weights)
    if os.path.isfile(path):
        # In the hub cache a file is a link to a nameless blob, so only its folder is resolved.
        return open_file(path.parent.resolve() / path.name, weights=weights)
    if isinstance(source, str) and is_hub_id(source):
        return open_hub_model(source, weights=weights)
    raise CheckpointError(f"There is no file or folder {str(source)!r}. {SOURCES}")


def is_hub_id(source: str) -> bool:
    """Whether `source` is more likely a model's name than a mistyped path."""
    name = HUB_ID.fullmatch(source)
    return name is not None and not source.endswith(FILE_SUFFIXES) and not os.path.isdir(name["owner"])


def open_file(path: Path, *, weights: bool) -> Checkpoint:
    if path.name == CONFIG:
        return open_folder(path.parent, weights=weights)
    with mapped(path) as data:
        start = data[:64]
    if path.suffix.lower() == ".gguf" or start.startswith(b"GGUF"):
        from vyrec.formats.gguf_files import read_gguf  # The gguf library is slow to import.

        return read_gguf(path)
    if path.suffix == ".safetensors":
        raise CheckpointError(f"{path} holds weights but no config. Give the folder that has it and {CONFIG}.")
    if path.suffix.lower() == ".json" or start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        return open_config(path)
    raise CheckpointError(f"{path} is neither a JSON config nor a GGUF file. {SOURCES}")


def open_config(path: Path) -> Checkpoint:
    return Checkpoint("hub", path, read_json(path, ConfigError), tensors={})


def open_folder(folder: Path, *, weights: bool) -> Checkpoint:
    config = folder / CONFIG
    if not os.path.lexists(config):
        gguf_file = min(folder.glob("*.gguf"), default=None)
        cure = f"To use a GGUF file, name the file itself: {gguf_file}" if gguf_file else SOURCES
        raise ConfigError(f"{folder} has no {CONFIG}. {cure}")
    checkpoint = Checkpoint("hub", config, read_json(config, ConfigError), index_folder(folder))
    if weights and not checkpoint.tensors:
        refuse_pickles(folder)
    return checkpoint


def refuse_pickles(folder: Path) -> None:
    if pickle := min((path for pattern in PICKLES for path in folder.glob(pattern)), default=None):
        raise CheckpointError(
            f"{folder} has only pickled weights ({pickle.name}), which vyrec does not load because a pickle can run "
            "code. Convert them to safetensors, or use a GGUF file."
        )


def open_hub_model(model_id: str, *, weights: bool) -> Checkpoint:
    from vyrec.formats.hub import cached_snapshot, download_snapshot  # huggingface_hub is slow to import.

    if folder := cached_snapshot(model_id, weights=True):
        with suppress(CheckpointError):  # An interrupted download goes on below.
            if (checkpoint := open_folder(folder, weights=False)).tensors:
                return checkpoint

    folder = None if weights else cached_snapshot(model_id, weights=False)
    folder = folder or download_snapshot(model_id, weights=weights)
    if not (folder / CONFIG).exists():
        raise ConfigError(f"{model_id} has no {CONFIG}. If it holds GGUF files, download one and give its path.")
    if not weights:
        return open_config(folder / CONFIG)
    checkpoint = open_folder(folder, weights=True)
    if not checkpoint.tensors:
        raise CheckpointError(
            f"{model_id} has no safetensors weights, and vyrec does not fetch pickled (.bin) ones. "
            "Use a copy of the model in safetensors or GGUF."
        )
    return checkpoint
