"""The sampling options that a checkpoint's publisher recommends."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vyrec.errors import CheckpointError, ConfigError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.files import read_json
from vyrec.text.sampling import Sampling

GGUF_KEYS = {
    "temperature": "general.sampling.temp",
    "top_k": "general.sampling.top_k",
    "top_p": "general.sampling.top_p",
    "min_p": "general.sampling.min_p",
    "repetition_penalty": "general.sampling.penalty_repeat",
}
HUB_KEYS = (*GGUF_KEYS, "presence_penalty", "frequency_penalty")


@dataclass(frozen=True)
class SamplingDefaults:
    stated: Mapping[str, Any] = field(default_factory=dict)
    path: Path = Path()

    def sampling(self, given: Mapping[str, Any], otherwise: Sampling) -> Sampling:
        """Each option as it is `given`, else as the checkpoint states it, else as in `otherwise`. None is not given."""
        given = {name: value for name, value in given.items() if value is not None}
        stated = {name: value for name, value in self.stated.items() if name not in given}
        try:
            Sampling(**stated)
        except ConfigError as error:
            raise CheckpointError(f"{self.path}: {error} Correct it there, or give that option yourself.") from error
        return Sampling(**vars(otherwise) | stated | given)


def read_sampling_defaults(checkpoint: Checkpoint) -> SamplingDefaults:
    """A GGUF file's own come before its repository's."""
    if checkpoint.kind != "gguf":
        return from_generation_config(checkpoint.path.parent / "generation_config.json")
    stated = {name: checkpoint.metadata.get(key) for name, key in GGUF_KEYS.items()}
    # A file has float32, in which a top_p of 0.9 is a little less.
    stated |= {name: float(f"{value:.7g}") for name, value in stated.items() if isinstance(value, float)}
    own = defaults_of(stated, checkpoint.path)
    if own.stated or checkpoint.generation_config is None:
        return own
    return from_generation_config(checkpoint.generation_config)


def from_generation_config(path: Path) -> SamplingDefaults:
    config = read_json(path) if path.exists() else {}
    stated = {name: config.get(name) for name in HUB_KEYS}
    if config.get("do_sample") is False:
        stated["temperature"] = 0
    return defaults_of(stated, path)


def defaults_of(stated: dict[str, Any], path: Path) -> SamplingDefaults:
    if stated["top_k"] == -1:  # As vLLM and llama.cpp spell "all".
        stated["top_k"] = 0
    return SamplingDefaults({name: value for name, value in stated.items() if value is not None}, path)
