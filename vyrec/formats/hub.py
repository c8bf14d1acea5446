"""Fetching a model from the Hugging Face hub: its data, and nothing that is run or unpickled."""

import glob
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from vyrec.errors import CheckpointError, Error
from vyrec.formats.files import read_config
from vyrec.formats.safetensors_files import SHARD_INDEX, SINGLE_FILE, needed_homes

TOKENIZER_FILES = ["tokenizer.json", "tiktoken.model"]
SMALL_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    "encoding/*.py",  # Read as data, for the passage that introduces tools to DeepSeek V3.2 and V4.
    *TOKENIZER_FILES,
]
WEIGHT_FILES = ["*.safetensors"]
# Subfolders and Mistral's consolidated files hold further copies of the weights.
OTHER_COPIES = ["*/*", "consolidated*"]


def cached_snapshot(model_id: str, *, weights: bool) -> Path | None:
    """The model's folder in the hub cache, unless it is known to lack something. Never uses the network."""
    try:
        folder = snapshot(model_id, weights=weights, offline=True)
    except (OSError, ValueError):
        return None
    # Other programs fill the cache too, each with only the files that it needs.
    complete = (folder / "config.json").exists() and any((folder / name).exists() for name in TOKENIZER_FILES)
    return folder if complete else None


def download_snapshot(model_id: str, *, weights: bool) -> Path:
    with explaining_failures(model_id):
        return snapshot(model_id, weights=weights, offline=False)


@contextmanager
def explaining_failures(model_id: str) -> Iterator[None]:
    unknown = f"{model_id} is not a file or folder here"
    try:
        yield
    except Error:
        raise
    except GatedRepoError as error:
        raise CheckpointError(
            f"{model_id} is gated. Accept its terms on huggingface.co, then run `hf auth login`."
        ) from error
    except RepositoryNotFoundError as error:
        raise CheckpointError(
            f"{unknown}, nor a model on the Hugging Face hub. Check the spelling; for a private model, "
            "run `hf auth login`."
        ) from error
    except Exception as error:  # The hub's HTTP and Xet clients share no narrower base.
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise CheckpointError(
            f"{unknown}, and fetching it from the Hugging Face hub failed: {cause}. "
            "Check the spelling, the connection and the free disk space."
        ) from error


def snapshot(model_id: str, *, weights: bool, offline: bool) -> Path:
    def fetch(wanted: list[str], unwanted: list[str] | None = None) -> Path:
        with expecting_absences():
            folder = snapshot_download(
                model_id, allow_patterns=wanted, ignore_patterns=unwanted, local_files_only=offline
            )
        return Path(folder).absolute()

    folder = fetch([*SMALL_FILES, SHARD_INDEX] if weights else SMALL_FILES)
    return fetch(weight_files(folder), OTHER_COPIES) if weights and (folder / "config.json").exists() else folder


@contextmanager
def expecting_absences() -> Iterator[None]:
    """The client warns if no file matches, where vyrec goes on to say which one is missing."""

    def is_news(record: logging.LogRecord) -> bool:
        return not record.getMessage().startswith("No files matched")

    logger = logging.getLogger(snapshot_download.__module__)
    logger.addFilter(is_news)
    try:
        yield
    finally:
        logger.removeFilter(is_news)


def weight_files(folder: Path) -> list[str]:
    """Patterns for the files with weights that the model in `folder` uses."""
    if not (folder / SHARD_INDEX).exists():
        return WEIGHT_FILES
    homes = needed_homes(folder / SHARD_INDEX, read_config(folder / "config.json"))
    shards = {SINGLE_FILE, *homes.values()}  # An index may be left over from before the shards were merged.
    return sorted(glob.escape(shard) for shard in shards if shard.endswith(".safetensors"))
