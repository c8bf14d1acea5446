"""Watches a check's compile."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects.module import setting
from vyrec.dialects.text import show
from vyrec.passes.instruments import Instruments
from vyrec.tools.check.paths import Thresholds, add_thresholds


@dataclass
class Observer(Instruments):
    """Reads the thresholds of `programs` once they are tiled, and notes which passes change nothing."""

    programs: dict[str, Thresholds] = field(default_factory=dict)
    idle: set[str] = field(default_factory=set)
    """At first, the passes to watch."""
    has_read: bool = False

    @contextmanager
    def watching(self, name: str, module: ModuleOp) -> Iterator[None]:
        if not self.has_read and setting(module, "stage") == "loop":
            add_thresholds(module, self.programs)
            self.has_read = True
        before = show(module) if name in self.idle else None
        with super().watching(name, module):
            yield
        if before is not None and before != show(module):
            self.idle.remove(name)
