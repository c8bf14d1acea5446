"""Passes from outside vyrec. A plugin is found and hashed without running it, so a cached load never does."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from vyrec.driver.digests import digest_files
from vyrec.errors import ConfigError

PassType = TypeVar("PassType", bound=type)
PLACEMENT = "vyrec_placement"
CURE = "Give a Python file, or the name of a module that can be imported."

imported_digests: dict[str, str] = {}
"""The sources that each plugin module had when it was imported."""


def register_pass(
    misplaced: None = None, /, *, level: str | None = None, before: str | None = None, after: str | None = None
) -> Callable[[PassType], PassType]:
    """Mark a `ModulePass` to run at `level`, or before or after a named pass, in the loads that name its plugin."""
    placement = {"level": level, "before": before, "after": after}
    if misplaced is not None or sum(place is not None for place in placement.values()) != 1:
        raise ConfigError('register_pass takes one of level, before and after, as in @register_pass(level="nn").')

    def mark(kind: PassType) -> PassType:
        from xdsl.passes import ModulePass

        if not (isinstance(kind, type) and issubclass(kind, ModulePass) and hasattr(kind, "name")):
            raise ConfigError(f"{kind!r} is not a pass. Derive it from xdsl.passes.ModulePass and give it a name.")
        setattr(kind, PLACEMENT, placement)
        return kind

    return mark


@dataclass(frozen=True)
class Plugin:
    name: str
    """A file's absolute path, or a module's name."""
    digest: str

    def passes(self) -> list[tuple[Any, dict[str, str | None]]]:
        """Run the plugin, and give each of its passes with the arguments of its `register_pass`."""
        try:
            modules = [self._run_file()] if is_file_name(self.name) else self._import()
            values = (value for module in modules for value in vars(module).values())
            kinds = dict.fromkeys(value for value in values if isinstance(value, type) and PLACEMENT in vars(value))
            passes = [(kind(), getattr(kind, PLACEMENT)) for kind in kinds]
        except (Exception, SystemExit) as error:  # A plugin can fail in any way that Python can.
            raise ConfigError(f"The plugin {self.name} failed{explain(error)}. Correct the plugin.") from error
        if not passes:
            raise ConfigError(f'The plugin {self.name} has no passes. Mark each with @vyrec.register_pass(level="nn").')
        return passes

    def _run_file(self) -> ModuleType:
        """From its text, because Python's cached bytecode can miss a quick edit."""
        module = ModuleType(f"vyrec_plugin_{self.digest[:16]}")
        module.__file__ = self.name
        sys.modules[module.__name__] = module  # Dataclasses look their module up.
        exec(compile(Path(self.name).read_bytes(), self.name, "exec"), vars(module))
        return module

    def _import(self) -> list[ModuleType]:
        def family() -> list[str]:
            return [name for name in sys.modules if f"{name}.".startswith(f"{self.name}.")]

        # Old passes under the digest of new sources would poison the compile cache.
        if imported_digests.get(self.name, self.digest) != self.digest:
            for name in family():
                del sys.modules[name]
        imported_digests[self.name] = self.digest
        importlib.import_module(self.name)
        return [sys.modules[name] for name in family()]


def explain(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    place = f" at line {frames[-1].lineno} of {Path(frames[-1].filename).name}" if frames else ""
    return f"{place}: {type(error).__name__}: {str(error).rstrip('.')}"


def is_file_name(name: str) -> bool:
    return name.endswith(".py") or not all(part.isidentifier() for part in name.split("."))


def find_plugins(names: Iterable[str]) -> list[Plugin]:
    return list(dict.fromkeys(map(find_plugin, names)))


def find_plugin(name: str) -> Plugin:
    if is_file_name(name):
        name = os.path.abspath(os.path.expanduser(name))
    try:
        return Plugin(name, digest_files([Path(name)] if is_file_name(name) else module_files(name)))
    except OSError as error:
        raise ConfigError(f"The plugin {name} cannot be read: {error.strerror}. {CURE}") from None


def module_files(name: str) -> list[Path]:
    try:
        spec = importlib.util.find_spec(name)
    except Exception as error:  # Finding a submodule runs its package.
        raise ConfigError(f"The plugin {name} cannot be found{explain(error)}. {CURE}") from error
    if spec and spec.submodule_search_locations:
        return sorted(path for folder in spec.submodule_search_locations for path in Path(folder).rglob("*.py"))
    if spec and spec.has_location and spec.origin:
        return [Path(spec.origin)]
    raise ConfigError(f"There is no plugin module {name}. {CURE}")
