"""Watches passes run: prints the IR around them, dumps it to a folder, and times them."""

import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from vyrec.dialects.text import show
from vyrec.dialects.upgrade import pass_name
from vyrec.errors import ConfigError
from vyrec.passes.dumps import Dump

EVERY_PASS = "all"


@dataclass
class Instruments:
    """All reports go to standard error. The default watches nothing."""

    before: Collection[str] = ()
    after: Collection[str] = ()
    folder: Path | None = None
    times: Counter[str] | None = None
    later: Collection[str] = ()
    """Passes that run after the pipeline."""
    verify_each: bool = False
    verify_levels: bool = False
    """Whether each level is verified in full, as parsed text is."""
    locations: bool = False
    """Whether the IR is printed with them."""
    on_failure: Callable[[ModulePass, str], None] | None = None
    """Gets a pass that has failed, and the text of its input."""
    _dump: Dump | None = field(init=False)

    def __post_init__(self) -> None:
        self.before, self.after = (list(map(pass_name, names)) for names in (self.before, self.after))
        self._dump = Dump(self.folder) if self.folder else None

    def spare(self, *inputs: Path | int) -> None:
        """No dump replaces these files or descriptors."""
        if self._dump:
            self._dump.inputs += [os.stat(each) for each in inputs if os.path.exists(each)]

    def check_names(self, known: Collection[str]) -> None:
        known = (*known, *self.later)
        if unknown := [name for name in (*self.before, *self.after) if name not in (EVERY_PASS, *known)]:
            raise ConfigError(
                f"cannot print the IR around '{unknown[0]}', which does not run. Use one of {', '.join(known)}."
            )

    def show(self, module: ModuleOp) -> str:
        return show(module, locations=self.locations)

    @contextmanager
    def guarding(self, pass_: ModulePass, module: ModuleOp) -> Iterator[None]:
        """A pass works in place, so its input is copied first."""
        before = module.clone() if self.on_failure else module
        try:
            yield
        except Exception:
            if self.on_failure:
                self.on_failure(pass_, self.show(before))
            raise

    @contextmanager
    def watching(self, name: str, module: ModuleOp) -> Iterator[None]:
        if self._dump and not self._dump.count:
            self.dump("input.mlir", self.show(module))
        self.print_if(self.before, "Before", name, module)
        with self.timing(name):
            yield
        self.print_if(self.after, "After", name, module)
        if self.folder:
            self.dump(f"{name}.mlir", self.show(module))

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        started = time.perf_counter_ns()
        yield
        if self.times is not None:
            self.times[name] += time.perf_counter_ns() - started

    def print_if(self, names: Collection[str], moment: str, name: str, module: ModuleOp) -> None:
        if name in names or EVERY_PASS in names:
            print(f"// -----// IR Dump {moment} {name} //----- //\n{self.show(module)}", file=sys.stderr)

    def dump(self, name: str, text: str) -> None:
        if self._dump:
            self._dump.add(name, text)

    def report_times(self) -> None:
        if self.times is not None:
            total = max(self.times.total(), 1)
            for name, spent in (*self.times.items(), ("total", total)):
                print(f"{spent / 1e9:9.3f} s {spent / total:6.1%}  {name}", file=sys.stderr)
