"""One quantisation out of a hub repository of GGUF files: `owner/model:Q4_K_M`."""

import glob
from contextlib import suppress
from functools import partial
from pathlib import Path

from huggingface_hub import HfApi, constants, get_session, hf_hub_url, snapshot_download
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from vyrec.errors import CheckpointError, ConfigError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.gguf_files import LONGEST_HEADER, EndsEarly, read_gguf, read_header
from vyrec.formats.gguf_names import GgufModel, labels, matching, models_among
from vyrec.formats.gguf_shards import join_shards
from vyrec.formats.hub import explaining_failures

# A later shard's index takes a few kilobytes, and a vocabulary some megabytes.
HEADER_GUESSES = (2**16, 2**20, 2**23, 2**25, LONGEST_HEADER)


def open_tagged(model_id: str, tag: str, *, weights: bool) -> Checkpoint:
    """Without `weights`, files that the cache lacks have only their headers read, and their paths lead nowhere."""
    current, older = cached_snapshots(model_id)
    # A tag that merely starts like a cached model's may be the whole tag of one that is not here.
    if path := find_cached(model_id, tag, current, exact=True):
        return read_gguf(path)
    try:
        files = files_in(model_id)
    except CheckpointError:
        if path := find_cached(model_id, tag, current + older, exact=False):
            return read_gguf(path)
        raise

    model = choose(model_id, tag, files)
    if path := find_cached(model_id, model.files[0], current, exact=True):
        return read_gguf(path)
    if not weights:
        read = partial(read_remote_header, model_id)
        return join_shards(read(Path(model_id, model.files[0])), read, exists=lambda _: True)
    with explaining_failures(model_id):
        folder = snapshot_download(model_id, allow_patterns=[glob.escape(file) for file in model.files])
    return read_gguf(Path(folder).absolute() / model.files[0])


def refuse_untagged(model_id: str) -> None:
    """If the repository's only weights are GGUF files, say which."""
    try:
        files = files_in(model_id)
    except CheckpointError:
        files = [file for folders in cached_snapshots(model_id) for folder in folders for file in files_under(folder)]
    tags = labels(models_among(files, model_id))
    if tags and not any(file.endswith(".safetensors") and "/" not in file for file in files):
        raise ConfigError(
            f"{model_id} holds GGUF files. Add a tag, as in {model_id}:{tags[0]}. It has {', '.join(tags)}."
        )


def choose(model_id: str, tag: str, files: list[str]) -> GgufModel:
    if not (models := models_among(files, model_id)):
        raise ConfigError(f"{model_id} holds no GGUF model. Leave out ':{tag}', or name a repository of GGUF files.")
    if not (found := matching(models, tag)):
        raise ConfigError(f"{model_id} has no GGUF model tagged {tag!r}. Use one of {', '.join(labels(models))}.")
    if len(found) > 1:
        raise ConfigError(
            f"{model_id} has {len(found)} GGUF models tagged {tag!r}. "
            f"After the colon, put one of {', '.join(labels(found))}."
        )
    if missing := sorted(set(found[0].files) - set(files)):
        raise CheckpointError(f"{model_id} lacks the shard {missing[0]}. Use another tag, or another repository.")
    return found[0]


def files_in(model_id: str) -> list[str]:
    with explaining_failures(model_id):
        return HfApi().list_repo_files(model_id)


def cached_snapshots(model_id: str) -> tuple[list[Path], list[Path]]:
    """The folder of the main branch's last known commit, if any, and those of other commits, the newest first."""
    home = Path(constants.HF_HUB_CACHE).expanduser().absolute() / f"models--{model_id.replace('/', '--')}"
    folders, commit = [], None
    with suppress(OSError):
        folders = sorted((home / "snapshots").iterdir(), key=lambda folder: -folder.stat().st_mtime)
        commit = (home / "refs" / "main").read_text().strip()
    return [f for f in folders if f.name == commit], [f for f in folders if f.name != commit]


def files_under(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def find_cached(model_id: str, tag: str, folders: list[Path], *, exact: bool) -> Path | None:
    """The first file of the one model that matches `tag` in a folder, unless its download was interrupted."""
    for folder in folders:
        files = files_under(folder)
        match matching(models_among(files, model_id), tag):
            case [model] if set(model.files) <= set(files) and (model.is_called(tag) or not exact):
                return folder / model.files[0]
    return None


def read_remote_header(model_id: str, path: Path) -> Checkpoint:
    """`path` starts with `model_id`. A header does not state its length, so ever more of the file is tried."""
    for guess in HEADER_GUESSES:
        with explaining_failures(model_id):
            start, file_size = fetch_start(hf_hub_url(model_id, path.relative_to(model_id).as_posix()), guess)
        try:
            return read_header(path, start, file_size)
        except EndsEarly:
            if len(start) == file_size:
                raise
    raise CheckpointError(f"{path} has a header of over {guess:,} bytes, so it is damaged. Use another file.")


def fetch_start(url: str, size: int) -> tuple[bytes, int]:
    """A file's first `size` bytes, and its whole size."""
    headers = build_hf_headers() | {"Range": f"bytes=0-{size - 1}", "Accept-Encoding": "identity"}
    timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
    with get_session().stream("GET", url, headers=headers, follow_redirects=True, timeout=timeout) as response:
        hf_raise_for_status(response)
        start = bytearray()
        for chunk in response.iter_bytes():
            start += chunk
            if len(start) > size:  # A mirror may ignore the range.
                break
        whole = response.headers.get("Content-Range") or response.headers["Content-Length"]
        return bytes(start), int(whole.rpartition("/")[2])
