"""Tells the folders that hold a model. It imports only what Python has built in, as `python -m vyrec` asks it first."""

import os

CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"
WEIGHTS = (".safetensors", ".safetensors.index.json", ".gguf")


def is_model_file(name: str) -> bool:
    is_pickle = name.startswith(("pytorch_model", "model")) and name.endswith((".bin", ".pt")) or name.endswith(".pth")
    return name == CONFIG or name.lower().endswith(WEIGHTS) or is_pickle


def model_file_in(folder: str | os.PathLike[str]) -> str | None:
    """A config or a file of weights, at any depth: repositories keep each quantisation in a subfolder."""
    for place, _, names in os.walk(folder):
        if found := sorted(filter(is_model_file, names)):
            return os.path.join(place, found[0])
    return None


def checkpoint_around(folder: str | os.PathLike[str]) -> str | None:
    """The Hugging Face folder or the downloaded repository that is `folder`, or that it lies in.

    A GGUF file alone does not make one: people keep such a file in a project of their own.
    """
    found, place = None, os.path.realpath(folder)
    while place != os.path.dirname(place):
        found, place = place if is_checkpoint(place) else found, os.path.dirname(place)
    return found


def is_checkpoint(folder: str) -> bool:
    names = names_in(folder)
    if os.path.basename(folder).startswith("models--") and "snapshots" in names:
        return True
    if CONFIG in names and any(is_model_file(name) for name in names if name != CONFIG):
        return True
    # What `hf download --local-dir` and `git clone` leave of a repository.
    is_download = os.path.isdir(os.path.join(folder, ".cache", "huggingface", "download")) or has_hub_attributes(folder)
    inner = (name for entry in names for name in (entry, *names_in(os.path.join(folder, entry))))
    return is_download and any(map(is_model_file, inner))


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def has_hub_attributes(folder: str) -> bool:
    path = os.path.join(folder, ".gitattributes")
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return b"*.safetensors filter=lfs" in file.read(1 << 16)
