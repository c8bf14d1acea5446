"""Watches passes run: prints the IR around them, dumps it to a folder, and times them."""

import re
import sys
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects.text import show
from vyrec.errors import ConfigError

EVERY_PASS = "all"
DUMP_NAME = re.compile(r"\d{3,}-[\w.-]+\.(mlir|ll|s|spvasm)")


@dataclass
class Instruments:
    """All reports go to standard error. The default watches nothing."""

    before: Collection[str] = ()
    after: Collection[str] = ()
    folder: Path | None = None
    times: Counter[str] | None = None
    later: Collection[str] = ()
    """Passes that run after the pipeline."""
    dumps: int = field(default=0, init=False)

    def check_names(self, known: Collection[str]) -> None:
        known = (*known, *self.later)
        if unknown := [name for name in (*self.before, *self.after) if name not in (EVERY_PASS, *known)]:
            raise ConfigError(
                f"cannot print the IR around '{unknown[0]}', which does not run. Use one of {', '.join(known)}."
            )

    @contextmanager
    def watching(self, name: str, module: ModuleOp) -> Iterator[None]:
        if self.folder and not self.dumps:
            self.dump("input.mlir", show(module))
        self.print_if(self.before, "Before", name, module)
        with self.timing(name):
            yield
        self.print_if(self.after, "After", name, module)
        if self.folder:
            self.dump(f"{name}.mlir", show(module))

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        started = time.perf_counter_ns()
        yield
        if self.times is not None:
            self.times[name] += time.perf_counter_ns() - started

    def print_if(self, names: Collection[str], moment: str, name: str, module: ModuleOp) -> None:
        if name in names or EVERY_PASS in names:
            print(f"// -----// IR Dump {moment} {name} //----- //\n{show(module)}", file=sys.stderr)

    def dump(self, name: str, text: str) -> None:
        """Files are numbered in order. The first replaces those of an earlier run, which would pass for this one's."""
        if self.folder is None:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        if not self.dumps and (self.folder / "000-input.mlir").exists():
            for old in [path for path in self.folder.iterdir() if DUMP_NAME.fullmatch(path.name)]:
                old.unlink()
        safe_name = re.sub(r"[^\w.-]", "_", name)
        (self.folder / f"{self.dumps:03}-{safe_name}").write_text(text, "utf-8")
        self.dumps += 1

    def report_times(self) -> None:
        if self.times is not None:
            total = max(self.times.total(), 1)
            for name, spent in (*self.times.items(), ("total", total)):
                print(f"{spent / 1e9:9.3f} s {spent / total:6.1%}  {name}", file=sys.stderr)
