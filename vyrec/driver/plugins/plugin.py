"""Finds and runs plugins. One is found and hashed without running it, so a cached load never does."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.metadata import entry_points
from importlib.util import module_from_spec
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Any

from vyrec.driver.digests import digest, digest_files
from vyrec.driver.plugins.dependencies import Dependencies, fingerprint
from vyrec.driver.plugins.imports import Imports, imported_as, imports_of, watched
from vyrec.driver.plugins.registration import Mark, marks_of
from vyrec.errors import CompileError, ConfigError, Error, account_of

ENTRY_POINTS = "vyrec.plugins"
CURE = "Give a Python file, or the name of a module or of an installed plugin."


@dataclass(frozen=True)
class Plugin:
    name: str
    """A file's absolute path, or a module's name."""
    digest: str
    is_named: bool = True
    """If it is merely installed, its passes and schedules wait to be asked for."""

    def extensions(self) -> list[tuple[Any, Mark]]:
        """Run the plugin, once for its sources, and give all that it has marked."""
        try:
            modules = self._modules
        except (Exception, SystemExit) as error:  # A plugin can fail in any way that Python can.
            cure = "Correct the plugin" if self.is_named else "Correct or uninstall it"
            raise ConfigError(f"The plugin {self.name} failed{explain(error)}. {cure}.") from error
        values = {id(value): value for module in modules for value in vars(module).values()}.values()
        if not (marked := [(value, mark) for value in values for mark in marks_of(value)]):
            raise ConfigError(
                f"The plugin {self.name} has no passes, ops, formats, families, schedules or drafters. "
                'Mark each, as with @vyrec.register_pass(level="nn").'
            )
        return marked

    @cached_property
    def _modules(self) -> list[ModuleType]:
        self.imports.refresh(sources := self._sources())
        with watched([self.imports]):
            modules = [self._run_file()] if is_file_name(self.name) else self._import()
        self.imports.settle(sources)
        return modules

    @property
    def imports(self) -> Imports:
        return imports_of(self.name)

    def dependencies(self) -> Dependencies | None:
        return self.imports.dependencies(self._sources())

    def _sources(self) -> dict[str, str]:
        """Its files, each with the name under which it is imported, if any."""
        if is_file_name(self.name):
            return {self.name: ""}
        return {os.path.abspath(path): name for path, name in module_files(self.name).items()}

    @property
    def files(self) -> set[str]:
        return {self.name} if is_file_name(self.name) else set(map(str, module_files(self.name)))

    @contextmanager
    def blamed(self, extension: str = "") -> Iterator[None]:
        """Turns a failure into an error that names the plugin, and its line. It also serves as a decorator.

        What fails in a named `extension` is always the plugin's fault; else only a crash that passed through its code.
        """
        try:
            yield
        except Exception as error:
            files, frames = self.files, extract_tb(error.__traceback__)
            if not extension and (isinstance(error, Error) or files.isdisjoint(frame.filename for frame in frames)):
                raise
            account = account_of(error, lambda frame: frame.filename in files)
            raise CompileError(
                f"{extension}{' in ' * bool(extension)}the plugin {self.name} failed{account}"
            ) from error

    def _run_file(self) -> ModuleType:
        """From its text, because Python's cached bytecode can miss a quick edit."""
        name = f"vyrec_plugin_{digest([self.name, self.digest])[:16]}"
        if name not in sys.modules:
            spec = ModuleSpec(name, SourceFileLoader(name, self.name), origin=self.name)
            sys.modules[name] = module = module_from_spec(spec)  # Dataclasses look their module up.
            module.__file__, imported_as[self.name] = self.name, fingerprint(self.name)
            try:
                exec(compile(Path(self.name).read_bytes(), self.name, "exec"), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]

    def _import(self) -> list[ModuleType]:
        importlib.import_module(self.name)
        return [module for name, module in sys.modules.copy().items() if f"{name}.".startswith(f"{self.name}.")]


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


def module_files(name: str) -> dict[Path, str]:
    """Each with its module's name."""
    try:
        spec = importlib.util.find_spec(name)
    except Exception as error:  # Finding a submodule runs its package.
        raise ConfigError(f"The plugin {name} cannot be found{explain(error)}. {CURE}") from error
    if spec and spec.submodule_search_locations:
        return {
            path: ".".join([name, *path.relative_to(folder).with_suffix("").parts]).removesuffix(".__init__")
            for folder in spec.submodule_search_locations
            for path in sorted(Path(folder).rglob("*.py"))
        }
    if spec and spec.has_location and spec.origin:
        return {Path(spec.origin): name}
    raise ConfigError(f"There is no plugin module {name}. {CURE}")
