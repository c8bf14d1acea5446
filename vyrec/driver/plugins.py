"""Finds and runs plugins. One is found and hashed without running it, so a cached load never does."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import entry_points
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Any

from vyrec.driver.digests import digest, digest_files
from vyrec.driver.registration import Mark, mark_of
from vyrec.errors import CompileError, ConfigError, Error, account_of

ENTRY_POINTS = "vyrec.plugins"
CURE = "Give a Python file, or the name of a module or of an installed plugin."

imported_digests: dict[str, str] = {}
"""The sources that each plugin module had when it was imported."""


@dataclass(frozen=True)
class Plugin:
    name: str
    """A file's absolute path, or a module's name."""
    digest: str
    is_named: bool = True
    """If it is merely installed, its passes and schedules wait to be asked for."""

    def parts(self) -> list[tuple[Any, Mark]]:
        """Run the plugin, once for its sources, and give all that it has marked."""
        try:
            modules = [self._run_file()] if is_file_name(self.name) else self._import()
        except (Exception, SystemExit) as error:  # A plugin can fail in any way that Python can.
            cure = "Correct the plugin" if self.is_named else "Correct or uninstall it"
            raise ConfigError(f"The plugin {self.name} failed{explain(error)}. {cure}.") from error
        values = {id(value): value for module in modules for value in vars(module).values()}.values()
        if not (parts := [(value, mark) for value in values if (mark := mark_of(value))]):
            raise ConfigError(
                f"The plugin {self.name} has no passes, ops, formats, families or schedules. "
                'Mark each, as with @vyrec.register_pass(level="nn").'
            )
        return parts

    @property
    def files(self) -> set[str]:
        return {self.name} if is_file_name(self.name) else set(map(str, module_files(self.name)))

    @contextmanager
    def blamed(self, part: str = "") -> Iterator[None]:
        """Turns a failure into an error that names the plugin, and its line. It also serves as a decorator.

        What fails in a named `part` is always the plugin's fault; else only a crash that passed through its code.
        """
        try:
            yield
        except Exception as error:
            files, frames = self.files, extract_tb(error.__traceback__)
            if not part and (isinstance(error, Error) or files.isdisjoint(frame.filename for frame in frames)):
                raise
            account = account_of(error, lambda frame: frame.filename in files)
            raise CompileError(f"{part}{' in ' * bool(part)}the plugin {self.name} failed{account}") from error

    def _run_file(self) -> ModuleType:
        """From its text, because Python's cached bytecode can miss a quick edit."""
        name = f"vyrec_plugin_{digest([self.name, self.digest])[:16]}"
        if name not in sys.modules:
            sys.modules[name] = module = ModuleType(name)  # Dataclasses look their module up.
            module.__file__ = self.name
            try:
                exec(compile(Path(self.name).read_bytes(), self.name, "exec"), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]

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
    return account_of(error, lambda frame: frame.name == "<module>").rstrip(".")


def is_file_name(name: str) -> bool:
    return name.endswith(".py") or not all(part.isidentifier() for part in name.split("."))


def plugins_for(names: Iterable[str]) -> list[Plugin]:
    """Those named, then the other installed ones."""
    installed = {point.name: point.module for point in entry_points(group=ENTRY_POINTS)}
    try:
        named = list(dict.fromkeys(find_plugin(installed.get(name, name)) for name in names))
    except ConfigError as error:
        raise ConfigError(f"{error} Installed: {', '.join(sorted(installed)) or 'none'}.") from error.__cause__
    others = sorted(set(installed.values()) - {plugin.name for plugin in named})
    return named + [replace(find_plugin(module), is_named=False) for module in others]


def is_installed(name: str) -> bool:
    return name in entry_points(group=ENTRY_POINTS).names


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
