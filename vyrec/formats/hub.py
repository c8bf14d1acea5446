"""Fetching a model from the Hugging Face hub: its data, never its code or pickles."""

from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from vyrec.errors import CheckpointError

TOKENIZER_FILES = ["tokenizer.json", "tiktoken.model"]
SMALL_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    *TOKENIZER_FILES,
]
WEIGHT_FILES = ["*.safetensors", "model.safetensors.index.json"]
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
    unknown = f"{model_id} is not a file or folder here"
    try:
        return snapshot(model_id, weights=weights, offline=False)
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
    wanted = SMALL_FILES + WEIGHT_FILES if weights else SMALL_FILES
    folder = snapshot_download(model_id, allow_patterns=wanted, ignore_patterns=OTHER_COPIES, local_files_only=offline)
    return Path(folder).absolute()
