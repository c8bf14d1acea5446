"""From what a user names (a folder, a config, a GGUF file or a hub id) to a checkpoint."""

import os
import re
from contextlib import suppress
from pathlib import Path

from vyrec.errors import CheckpointError, ConfigError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.files import mapped, read_config
from vyrec.formats.gguf_names import GgufModel, models_among
from vyrec.formats.safetensors_files import index_folder

CONFIG = "config.json"
SOURCES = "Give a Hugging Face folder, its config.json, a .gguf file, or a hub id: owner/model or owner/model:Q4_K_M."
HUB_ID = re.compile(r"(?P<model>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(:(?P<tag>.*))?", re.ASCII)
FILE_SUFFIXES = (".json", ".toml", ".gguf", ".safetensors", ".mlir")
PICKLES = ("pytorch_model*.bin", "model*.bin", "*.pth", "model*.pt")


def open_checkpoint(source: str | Path, *, weights: bool = True) -> Checkpoint:
    """Read the metadata and tensor index of `source`, but none of its weights.

    With `weights=False` a hub model's weights are not downloaded; they are still indexed if the cache has them all.
    GGUF files on the hub always are, from their headers.
    """
    # Unlike Path's methods, these answer for any text: an unknown ~user, a name that is too long.
    path = Path(os.path.expanduser(source))
    if source and os.path.isdir(path):
        return open_any_folder(path.resolve(), weights=weights)
    if os.path.isfile(path):
        # In the hub cache a file is a link to a nameless blob, so only its folder is resolved.
        return open_file(path.parent.resolve() / path.name, weights=weights)
    if isinstance(source, str) and is_hub_id(source):
        return open_hub_model(source, weights=weights)
    raise CheckpointError(f"There is no file or folder {str(source)!r}. {SOURCES}")


def is_hub_id(source: str) -> bool:
    """Whether `source` is more likely a model's name than a mistyped path."""
    name = HUB_ID.fullmatch(source)
    return name is not None and not name["model"].endswith(FILE_SUFFIXES) and not os.path.isdir(name["owner"])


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
    return Checkpoint("hub", path, read_config(path), tensors={})


def open_any_folder(folder: Path, *, weights: bool) -> Checkpoint:
    """A Hugging Face folder, or one that holds a GGUF model. That may have a config.json beside it."""
    has_config = os.path.lexists(folder / CONFIG)
    models = [] if has_config and any(folder.glob("*.safetensors")) else gguf_models_in(folder)
    if len(models) == 1:
        first_present = next(path for file in models[0].files if os.path.lexists(path := folder / file))
        return open_file(first_present, weights=weights)
    if models and (weights or not has_config):
        files = ", ".join(model.files[0] for model in models)
        raise ConfigError(f"{folder} holds {len(models)} GGUF models. Name the file of one: {files}.")
    return open_folder(folder, weights=weights)


def gguf_models_in(folder: Path) -> list[GgufModel]:
    return models_among((path.name for path in folder.glob("*") if not os.path.isdir(path)), folder.name)


def open_folder(folder: Path, *, weights: bool) -> Checkpoint:
    config = folder / CONFIG
    if not os.path.lexists(config):
        gguf_file = min(folder.glob("*.gguf"), default=None) or min(folder.glob("*/*.gguf"), default=None)
        cure = f"To use a GGUF file, name the file itself: {gguf_file}" if gguf_file else SOURCES
        raise ConfigError(f"{folder} has no {CONFIG}. {cure}")
    metadata = read_config(config)
    checkpoint = Checkpoint("hub", config, metadata, index_folder(folder, metadata))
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
    from vyrec.formats.hub import cached_snapshot, download_snapshot  # Slow to import.

    if ":" in model_id:
        from vyrec.formats.hub_gguf import open_tagged

        return open_tagged(*model_id.split(":", 1), weights=weights)
    if folder := cached_snapshot(model_id, weights=True):
        with suppress(CheckpointError):  # An interrupted download goes on below.
            if (checkpoint := open_folder(folder, weights=False)).tensors:
                return checkpoint

    folder = None if weights else cached_snapshot(model_id, weights=False)
    folder = folder or download_snapshot(model_id, weights=weights)
    if not any(folder.glob("*.safetensors")) and (weights or not states_sizes(folder / CONFIG)):
        from vyrec.formats.hub_gguf import refuse_untagged

        refuse_untagged(model_id)
    if not (folder / CONFIG).exists():
        raise ConfigError(f"{model_id} has no {CONFIG} and no GGUF model. Use a repository that has either.")
    if not weights:
        return open_config(folder / CONFIG)
    checkpoint = open_folder(folder, weights=True)
    if not checkpoint.tensors:
        raise CheckpointError(
            f"{model_id} has no safetensors weights, and vyrec does not fetch pickled (.bin) ones. "
            "Use a copy of the model in safetensors or GGUF."
        )
    return checkpoint


def states_sizes(config: Path) -> bool:
    """Beside GGUF files, a config is often a stub with only a `model_type`."""
    return config.exists() and "hidden_size" in read_config(config)
