"""Reads config.toml."""

import os
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vyrec.driver.options import Options
from vyrec.driver.plugins.plugin import is_file_name, is_installed
from vyrec.errors import CheckpointError, ConfigError, did_you_mean, nearest
from vyrec.formats.files import check_depth, read_text
from vyrec.formats.hub.names import HubName, is_hub_id
from vyrec.formats.local_files import SOURCES

TABLES = ("model", "compile")
LONGEST_FILE = 64 << 10
LONGEST_LINE = 2000
"""The memory that tomllib takes grows with the square of a dotted key's length."""


@dataclass(frozen=True)
class ConfigFile:
    source: str | None
    """An absolute path or a hub id."""
    sizes: dict[str, Any]
    """In place of a source: fields of `Ds4FlashConfig`, not yet checked."""
    options: Options


def read_config_file(path: Path) -> ConfigFile:
    if path.stat().st_size == 0:
        raise ConfigError(f"{path} is empty. Give it a [model] table with a source, or with the model's sizes.")
    try:
        text = read_text(path, ConfigError, LONGEST_FILE)
    except CheckpointError as error:
        raise ConfigError(str(error)) from None
    for number, line in enumerate(text.split("\n"), start=1):
        if len(line) > LONGEST_LINE:
            raise ConfigError(f"{path}: line {number} has over {LONGEST_LINE:,} characters. Shorten it.")
    try:
        return interpret(tomllib.loads(text), path.parent.absolute())
    except (ValueError, RecursionError) as error:
        hint = "Write a path with backslashes in 'single quotes'." if "\\" in text else "Correct it."
        raise ConfigError(f"{path} is not valid TOML: {error}. {hint}") from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def interpret(tables: dict[str, Any], folder: Path) -> ConfigFile:
    check_depth(tables, "it", ConfigError)
    for name, table in tables.items():
        if name not in TABLES or not isinstance(table, dict):
            hint = did_you_mean(name, TABLES) if isinstance(table, dict) else ""
            raise ConfigError(f"{name} is not expected at the top. Put each key under [model] or [compile].{hint}")
    if "model" not in tables:
        raise ConfigError("there is no [model] table. Add one with a source, or with the model's sizes.")
    options = Options.checked(**tables.get("compile", {}))
    plugins = tuple(
        beside(folder, name) if is_file_name(name) and not is_installed(name) else name for name in options.plugins
    )
    sizes = tables["model"]
    source = sizes.pop("source", None)
    for key in sizes:
        if key in vars(options):
            raise ConfigError(f"[model] has the option {key}. Move it to [compile].")
        if nearest(key, ["source"], 0.75):
            raise ConfigError(f"{key} is not a key of the model. Did you mean source?")
        if source is not None:
            raise ConfigError(f"[model] has {key} beside source. Give a source or sizes, not both.")
    options = replace(options, plugins=plugins, lora=options.lora and beside(folder, options.lora))
    options = replace(options, routing_counts=options.routing_counts and beside(folder, options.routing_counts))
    if options.draft and (os.path.exists(draft := beside(folder, options.draft)) or not is_hub_id(options.draft)):
        options = replace(options, draft=draft)
    return ConfigFile(None if source is None else locate(source, folder), sizes, options)


def beside(folder: Path, name: str) -> str:
    return os.path.join(folder, os.path.expanduser(name))


def locate(source: Any, folder: Path) -> str:
    if not isinstance(source, str) or not source or source.lower().endswith(".toml"):
        raise ConfigError(f"source is {source!r:.60}. {SOURCES}")
    if os.path.exists(path := beside(folder, source)):
        return path
    if is_hub_id(source):
        HubName.of(source)  # So that an error names the config.
        return source
    raise ConfigError(f"source is {source!r}, but there is no {path}. A path is relative to the config file.")
