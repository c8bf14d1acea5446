"""The adapter_config.json of a PEFT LoRA adapter. Each key is obeyed, has no effect on a merge, or is refused."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic_core import SchemaError

from vyrec.errors import ConfigError
from vyrec.formats.patterns import matcher

MERGE_FIRST = "Merge the adapter with PEFT's merge_and_unload, and use the model that it saves."
MOST_PATTERNS = 256
BACKTRACKING = re.compile(r"\(\?(<?[=!]|P=)|\\[1-9]")
"""Look-around and back-references, which `matcher` lacks."""

WITHOUT_EFFECT = {
    *("auto_mapping", "base_model_name_or_path", "revision", "peft_version", "inference_mode", "runtime_config"),
    *("lora_dropout", "megatron_core", "qalora_group_size", "velora_config"),
    *("loftq_config", "eva_config", "corda_config", "astra_config", "lora_ga_config"),
}
"""They describe training, or go with a key that is checked."""
UNSUPPORTED = {
    "fan_in_fan_out": "is for layers that store their matrix transposed, which these models lack",
    "lora_bias": "gives layers a bias that they do not have",
    "alora_invocation_tokens": "applies the adapter to some tokens only",
    "layer_replication": "adds layers",
    "trainable_token_indices": "trains single rows of the embedding",
    "use_qalora": "pools the inputs of each layer",
    "use_bdlora": "stores block-diagonal factors",
    "arrow_config": "routes each token among adapters",
    "kasa_config": "changes the base weights",
    "monteclora_config": "samples the factors",
    "megatron_config": "is for Megatron's parallel layers",
}
KEEPING_BASE = ("gaussian", "eva", "orthogonal", "mica", "nora")
"""The other ways to initialise, such as PiSSA, OLoRA and LoftQ, also change the weights that the adapter adds to."""


def is_rank(value: Any) -> bool:
    return type(value) is int and 0 < value < 1 << 24


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e30


def one_or_list(kind: type) -> Callable[[Any], bool]:
    return lambda value: all(type(item) is kind for item in (value if isinstance(value, list) else [value]))


def table_of(fits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(fits, value.values()))


FLAG = (lambda value: isinstance(value, bool), "true or false")
NAMES = (one_or_list(str), "a list of names")
OBEYED: dict[str, tuple[Callable[[Any], bool], str]] = {
    "peft_type": (lambda value: value == "LORA", "an adapter whose peft_type is LORA"),
    "task_type": (lambda value: value == "CAUSAL_LM", "an adapter whose task_type is CAUSAL_LM"),
    "r": (is_rank, "a positive integer"),
    "lora_alpha": (is_number, "a finite number"),
    "rank_pattern": (table_of(is_rank), "a table of positive integers"),
    "alpha_pattern": (table_of(is_number), "a table of finite numbers"),
    "bias": (lambda value: value in ("none", "all", "lora_only"), "none, all or lora_only"),
    "init_lora_weights": (
        lambda value: isinstance(value, bool) or (isinstance(value, str) and value.lower() in KEEPING_BASE),
        "an adapter that was trained on the unchanged base weights, or that PEFT converted to plain LoRA as it saved",
    ),
    "layers_to_transform": (one_or_list(int), "a list of layers' numbers"),
    **dict.fromkeys(("use_rslora", "use_dora", "ensure_weight_tying"), FLAG),
    **dict.fromkeys(("target_modules", "exclude_modules", "target_parameters", "modules_to_save"), NAMES),
    "layers_pattern": NAMES,
}


def suffixes(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]


@dataclass(frozen=True)
class AdapterConfig:
    path: Path
    entries: Mapping[str, Any]

    def __post_init__(self) -> None:
        if "peft_type" not in self.entries:
            raise ConfigError(f"{self.path} has no peft_type. Use the folder that PEFT's save_pretrained wrote.")
        for key, value in sorted(self.entries.items(), key=lambda entry: entry[0] != "peft_type"):
            if key in OBEYED:
                fits, wanted = OBEYED[key]
                if not fits(value) and (value is not None or key in ("peft_type", "r", "lora_alpha")):
                    raise ConfigError(f"{self.path}: {key} is {value!r:.60}. Use {wanted}.")
            elif key not in WITHOUT_EFFECT and value not in (None, False, {}, []):
                reason = UNSUPPORTED.get(key, "is a key that vyrec does not know")
                raise ConfigError(f"{self.path}: {key:.60} {reason}, so vyrec cannot merge it. {MERGE_FIRST}")

    def has(self, key: str) -> bool:
        return bool(self.entries.get(key))

    def listed(self, key: str) -> list[Any]:
        value = self.entries.get(key)
        return value if isinstance(value, list) else [] if value is None else [value]

    def rank(self, module: str) -> int:
        return self._patterned("rank_pattern", module, self.entries.get("r", 8))

    def scale(self, module: str) -> float:
        alpha, rank = self._patterned("alpha_pattern", module, self.entries.get("lora_alpha", 8)), self.rank(module)
        return alpha / (math.sqrt(rank) if self.has("use_rslora") else rank)

    def names(self, key: str, name: str) -> bool:
        """Whether that key's list has the end of `name`."""
        return not self._sets[key].isdisjoint(suffixes(name))

    def targets(self, module: str) -> bool:
        """Whether PEFT would give the module an adapter. Without `target_modules`, it chooses by the architecture."""
        if self._selects("exclude_modules", module):
            return False
        targets, layers = self.entries.get("target_modules"), self.listed("layers_to_transform")
        if targets in (None, "all-linear") or module in self._sets["target_modules"]:
            return True
        number = re.search(r"\.(\d{1,9})\.", module)
        in_layers = isinstance(targets, str) or not layers or (number is not None and int(number[1]) in layers)
        return in_layers and self._selects("target_modules", module)

    @cached_property
    def _sets(self) -> dict[str, set[str]]:
        return {key: set(self.listed(key)) for key, kind in OBEYED.items() if kind is NAMES}

    @cached_property
    def _tables(self) -> dict[str, tuple[dict[str, int], list[str]]]:
        """The place of each pattern, and those that are more than a name. There may be a name for every module."""
        tables = {}
        for key in ("rank_pattern", "alpha_pattern"):
            places = {pattern: place for place, pattern in enumerate(self.entries.get(key) or ())}
            if len(general := [each for each in places if not re.fullmatch(r"[\w.]+", each)]) > MOST_PATTERNS:
                raise ConfigError(f"{self.path}: {key} has over {MOST_PATTERNS} regular expressions. Use plain names.")
            tables[key] = places, general
        return tables

    def _patterned(self, key: str, module: str, default: Any) -> Any:
        """The value of the first pattern that matches the end of the module's name."""
        places, general = self._tables[key]
        found: Iterable[str] = [
            *(name for name in suffixes(module) if name in places),
            *(pattern for pattern in general if self._matches(key, rf"(.*\.)?({pattern})", module)),
        ]
        return self.entries[key][min(found, key=places.__getitem__)] if found else default

    def _selects(self, key: str, module: str) -> bool:
        value = self.entries.get(key)
        if isinstance(value, str) and BACKTRACKING.search(value):
            return key == "target_modules"  # The adapter's tensors say what it selected.
        return self._matches(key, value, module) if isinstance(value, str) else self.names(key, module)

    def _matches(self, key: str, pattern: str, name: str) -> bool:
        try:
            return matcher(pattern)(name)
        except (SchemaError, UnicodeError):
            raise ConfigError(
                f"{self.path}: {key} has the pattern {pattern!r:.80}, which is invalid or needs backtracking. "
                "List the modules by name."
            ) from None
