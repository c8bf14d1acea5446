"""The options that the command line, `[compile]` in config.toml and `vyrec.load` share."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from numbers import Integral
from typing import Any, Self

from vyrec.driver.pipelines import name_of, single_passes
from vyrec.errors import ConfigError, did_you_mean
from vyrec.formats.hub.names import checked_revision
from vyrec.formats.kv_cache import KV_CACHES
from vyrec.targets import TARGET_NAMES, from_text, is_on_device
from vyrec.targets.table import DEFAULT_GPU, find_backend

PRECISIONS = ("fast", "exact")
CONVERSIONS = ("f32", "f16", "bf16", "q8_0", "q4_0")
SPECULATIONS = ("auto", "off", "lookup", "mtp", "dspark", "model")
EXPERT_CACHES = ("fixed", "adaptive")
LONGEST_CONTEXT = 1 << 24
"""Larger positions are not exact in float32."""
MOST_THREADS = 1024
SIZE = re.compile(r"(?P<number>\d{1,16}(\.\d{1,9})?) ?((?P<prefix>[kmgt])(?P<binary>i)?)?b?", re.IGNORECASE | re.ASCII)


class ConfigItem(str):
    """An item of a config file's list that only the compiler can check, with the place to report."""

    place: str


class Implied(str):
    """A target that nobody named: `device` or `gpu_memory` only asked for some GPU."""


@contextmanager
def pointing_at(item: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        if isinstance(item, ConfigItem):
            raise ConfigError(f"{item.place}: {error}") from None
        raise


@dataclass(frozen=True)
class Options:
    """None means that an option was not given, so that a config file, IR text or an artifact decides."""

    revision: str | None = None
    target: str | None = None
    """A name, or a description in full, such as a GPU's profile."""
    device: str | None = None
    precision: str | None = None
    weights: str | None = None
    kv_cache: str | None = None
    lora: str | None = None
    """An adapter's folder. Opening the source turns it into a pass."""
    context: int | None = None
    threads: int | None = None
    plugins: tuple[str, ...] = ()
    passes: tuple[str, ...] = ()
    """One pass each, with its options and its insertion point."""
    disable_passes: tuple[str, ...] = ()
    memory: int | None = None
    gpu_memory: int | None = None
    routing_counts: str | None = None
    """A file from `vyrec routing`, by which a GPU keeps the experts that are used most."""
    expert_cache: str | None = None
    speculate: str | None = None
    """One of `SPECULATIONS`, or the name of a plugin's drafter."""
    draft: str | None = None
    """The drafter's own file or model."""
    tuned: bool | None = None
    """With False, a compile leaves out the schedules that `vyrec tune` has stored."""

    @classmethod
    def checked(cls, /, **given: Any) -> Self:
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in given if name not in known]:
            hint = did_you_mean(unknown[0], known)
            raise ConfigError(f"{unknown[0]} is not an option. Use any of {', '.join(known)}.{hint}")
        target, device = target_name(given.get("target")), device_name(given.get("device"))
        if device is not None and target and not is_on_device(target):
            raise ConfigError(f"device picks a GPU, but the target is {target}. Leave one of the two out.")
        if (gpu_memory := size("gpu_memory", given.get("gpu_memory"))) and target and not is_on_device(target):
            raise ConfigError(
                f"gpu_memory is for a GPU, but the target is {target}. Use memory, or the target {DEFAULT_GPU.name}."
            )
        return cls(
            target=target or (None if device is None and gpu_memory is None else Implied(DEFAULT_GPU.name)),
            memory=size("memory", given.get("memory")),
            gpu_memory=gpu_memory,
            routing_counts=path("routing_counts", given.get("routing_counts"), "the path of a file"),
            expert_cache=choice("expert_cache", given.get("expert_cache"), EXPERT_CACHES),
            device=device,
            revision=checked_revision(given.get("revision")),
            precision=choice("precision", given.get("precision"), PRECISIONS),
            weights=choice("weights", given.get("weights"), CONVERSIONS),
            kv_cache=choice("kv_cache", given.get("kv_cache"), KV_CACHES),
            lora=path("lora", given.get("lora"), "the path of a folder"),
            speculate=drafter_name(given.get("speculate")),
            draft=path("draft", given.get("draft"), "the path or the hub id of a model"),
            tuned=switch("tuned", given.get("tuned")),
            context=count("context", given.get("context"), LONGEST_CONTEXT),
            threads=count("threads", given.get("threads"), MOST_THREADS),
            plugins=names("plugins", given.get("plugins"), "Python files or module names"),
            passes=tuple(
                each for text in names("passes", given.get("passes"), "passes' names") for each in single_passes(text)
            ),
            disable_passes=tuple(
                name.strip()
                for text in names("disable_passes", given.get("disable_passes"), "passes' names")
                for name in text.split(",")
            ),
        )

    def stated_in(self, file: str) -> "Options":
        """The same, but errors about their passes name the file and the key."""

        def items(key: str) -> Iterator[ConfigItem]:
            for item in map(ConfigItem, getattr(self, key)):
                item.place = f"{file}: {key}"
                yield item

        return replace(self, passes=tuple(items("passes")), disable_passes=tuple(items("disable_passes")))

    def preferring(self, target: str | None) -> "Options":
        """A GPU's target that a config file, IR text or an artifact states comes before an implied one."""
        return replace(self, target=target) if isinstance(self.target, Implied) and is_on_device(target) else self

    def over(self, defaults: "Options") -> "Options":
        """These options, and `defaults` for those not given. Plugins and passes add up."""
        given = {name: value for name, value in vars(self.preferring(defaults.target)).items() if value is not None}
        given |= {name: getattr(defaults, name) + getattr(self, name) for name in ("plugins", "disable_passes")}
        mine = set(map(name_of, self.passes))
        given["passes"] = (*(text for text in defaults.passes if name_of(text) not in mine), *self.passes)
        return replace(defaults, **given)


def target_name(value: Any) -> str | None:
    if isinstance(value, str) and value.split()[1:] and find_backend(value.lower()):
        return str(from_text(value.lower()))
    return choice("target", value, TARGET_NAMES)


def device_name(value: Any) -> str | None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, str | Integral) or value == ""):
        raise ConfigError(f"device is {value!r:.60}. Use a number or a part of a name from `vyrec devices`.")
    return None if value is None else str(value)


def choice(option: str, value: Any, allowed: Collection[str]) -> str | None:
    if value is not None and not (isinstance(value, str) and value.lower() in allowed):
        raise ConfigError(f"{option} is {value!r:.60}. Use one of {', '.join(allowed)}.")
    return value and value.lower()


def switch(option: str, value: Any) -> bool | None:
    if value is not None and not isinstance(value, bool):
        raise ConfigError(f"{option} is {value!r:.60}. Use true or false.")
    return value


def drafter_name(value: Any) -> str | None:
    """Only loading can tell whether a plugin has a drafter of that name."""
    return value.lower() if isinstance(value, str) and value else choice("speculate", value, SPECULATIONS)


def path(option: str, value: Any, expected: str) -> str | None:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if text is not None and not (isinstance(text, str) and text):
        raise ConfigError(f"{option} is {value!r:.60}. Use {expected}.")
    return text


def count(option: str, value: Any, largest: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= largest:
        raise ConfigError(f"{option} is {value!r:.60}. Use an integer from 1 to {largest:,}.")
    return int(value)


def size(option: str, value: Any) -> int | None:
    """Bytes, from a number of them or from text such as `6GB` or `1.5 GiB`."""
    if value is None:
        return None
    found = SIZE.fullmatch(str(value).strip()) if isinstance(value, str | Integral) else None
    if found:
        base, power = 1024 if found["binary"] else 1000, " kmgt".index((found["prefix"] or " ").lower())
    if not found or (count := int(Decimal(found["number"]) * base**power)) < 1:
        raise ConfigError(f"{option} is {value!r:.60}. Use a size such as 6GB, 1.5GiB or 512MB.")
    return count


def names(option: str, value: Any, kinds: str) -> tuple[str, ...]:
    values = value if isinstance(value, list | tuple) else [] if value is None else [value]
    if not all(isinstance(name, str | os.PathLike) and name for name in values):
        raise ConfigError(f"{option} is {value!r:.60}. Use a list of {kinds}.")
    return tuple(map(os.fspath, values))
