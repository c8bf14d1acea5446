"""A hub repository of safetensors files. Only its data is fetched, and nothing that is run or unpickled."""

from dataclasses import replace
from fnmatch import fnmatchcase

from huggingface_hub import constants

from vyrec.errors import CheckpointError, ConfigError
from vyrec.formats.checkpoint import COMPANIONS, Checkpoint, StoredTensor
from vyrec.formats.files import read_config
from vyrec.formats.gguf.tags import labels, models_among
from vyrec.formats.hub.model import HubModel
from vyrec.formats.hub.repository import each_at_once
from vyrec.formats.local_files import open_config, open_folder
from vyrec.formats.model_folders import CONFIG, GENERATION_CONFIG
from vyrec.formats.multimodal import unwrapped
from vyrec.formats.safetensors.index import (
    LENGTH_BYTES,
    SHARD_INDEX,
    SINGLE_FILE,
    header_end,
    homes_in,
    index_file,
    index_header,
)
from vyrec.formats.safetensors.quantisation import SETTINGS_FILES, refuse_stored_quantisation

SMALL_FILES = (*COMPANIONS, SHARD_INDEX, *SETTINGS_FILES)


class HubFolder(HubModel):
    def metadata(self) -> Checkpoint:
        snapshot = self.snapshot
        if CONFIG not in snapshot.files:
            self.refuse_untagged()
            raise ConfigError(f"{snapshot.name} has no {CONFIG} and no GGUF model. Use a repository that has either.")
        snapshot.fetch(self.small_files() if snapshot.is_online else [])
        snapshot.remember(is_whole=False)
        checkpoint = open_config(snapshot.folder / CONFIG)
        if "hidden_size" not in checkpoint.metadata:  # Beside GGUF files, a config is often a stub.
            self.refuse_untagged()
        return checkpoint

    def headers(self) -> Checkpoint:
        checkpoint, snapshot = self.metadata(), self.snapshot
        if not snapshot.is_online and self.missing(weights=True):
            homes = {} if snapshot.missing([SHARD_INDEX]) else self.homes()
            named = {name: StoredTensor(name, snapshot.folder / file, 0, (), "") for name, file in homes.items()}
            refuse_stored_quantisation(replace(checkpoint, tensors=named))  # Their names may tell enough.
            return checkpoint
        if not snapshot.missing(files := self.weight_files()):
            return self.open() if files else checkpoint
        if absent := [file for file in files if file not in snapshot.files]:
            raise CheckpointError(
                f"{snapshot.name} lacks {absent[0]}, which {SHARD_INDEX} names. Use another revision."
            )
        homes = self.homes()
        tensors = {
            name: tensor
            for file, shard in zip(files, each_at_once(self.index_of, files), strict=True)
            for name, tensor in shard.items()
            if not homes or homes.get(name) == file
        }
        checkpoint = Checkpoint("hub", checkpoint.path, checkpoint.metadata, tensors)
        refuse_stored_quantisation(checkpoint)
        return checkpoint

    def open(self) -> Checkpoint:
        return open_folder(self.snapshot.folder, weights=True)

    def small_files(self) -> list[str]:
        return [file for file in self.snapshot.files if any(fnmatchcase(file, pattern) for pattern in SMALL_FILES)]

    def homes(self) -> dict[str, str]:
        """The shard of each tensor. An index may be left over from before the shards were merged."""
        files, folder = self.snapshot.files, self.snapshot.folder
        if SINGLE_FILE in files or SHARD_INDEX not in files:
            return {}
        needed, drafts = homes_in(folder / SHARD_INDEX, unwrapped(read_config(folder / CONFIG)))
        return needed | drafts if self.has_drafts else needed

    def with_drafts(self, *, needed: bool = False) -> "HubFolder":
        snapshot, whole = self.snapshot, replace(self, has_drafts=True)
        self.metadata()
        if snapshot.missing([SHARD_INDEX]):
            return self
        shards = set(whole.homes().values()) - set(self.homes().values())
        if not snapshot.missing(shards):
            return whole
        can_fetch = snapshot.is_online or needed and snapshot.listing is not None and not constants.HF_HUB_OFFLINE
        if can_fetch and shards <= set(snapshot.files):
            return replace(whole, snapshot=replace(snapshot, is_online=True))
        return self

    def weight_files(self) -> list[str]:
        if SINGLE_FILE in self.snapshot.files:
            return [SINGLE_FILE]
        files = set(self.homes().values() or self.snapshot.files)
        # Subfolders and Mistral's consolidated files hold further copies of the weights.
        return sorted(
            f for f in files if f.endswith(".safetensors") and "/" not in f and not f.startswith("consolidated")
        )

    def missing(self, *, weights: bool) -> list[str]:
        snapshot = self.snapshot
        small = [file for file in self.small_files() if weights or file != SHARD_INDEX]
        if (missing := snapshot.missing(dict.fromkeys([CONFIG, *small]))) or not weights:
            return missing
        if snapshot.listing is not None:
            return snapshot.missing(self.weight_files())
        expected = [file for file in self.usual_files() if not snapshot.is_known_to_lack(file)]
        return snapshot.missing([*(self.weight_files() or [SINGLE_FILE]), *expected])

    def usual_files(self) -> list[str]:
        """What a repository of unknown contents all but surely has, and a run would not miss but answer otherwise."""
        folder = self.snapshot.folder
        is_saved_by_transformers = "transformers_version" in read_config(folder / CONFIG)
        has_tokenizer = any((folder / file).exists() for file in ("tokenizer.json", "tiktoken.model"))
        return [GENERATION_CONFIG] * is_saved_by_transformers + ["tokenizer_config.json"] * has_tokenizer

    def prepare(self) -> None:
        self.metadata()
        if not self.weight_files():
            self.refuse_untagged()
            raise CheckpointError(
                f"{self.snapshot.name} has no safetensors weights, and vyrec does not fetch pickled (.bin) ones. "
                "Use a copy of the model in safetensors or GGUF."
            )

    def refuse_untagged(self) -> None:
        """If the repository's only weights are GGUF files, say which."""
        name, files = self.snapshot.name, self.snapshot.files
        tags = labels(models_among(files, name.repository))
        if tags and not any(file.endswith(".safetensors") and "/" not in file for file in files):
            raise ConfigError(f"{name} holds GGUF files. Add a tag, as in {name}:{tags[0]}. It has {', '.join(tags)}.")

    def index_of(self, file: str) -> dict[str, StoredTensor]:
        """Of a file that the cache lacks, no byte past its header is asked for."""
        if (path := self.snapshot.folder / file).is_file():
            return index_file(path)
        data, file_size = self.snapshot.start_of(file, LENGTH_BYTES)
        if len(data) < (end := header_end(path, data, file_size)):
            data = self.snapshot.start_of(file, end)[0]
        return index_header(path, data[LENGTH_BYTES:end], file_size)
