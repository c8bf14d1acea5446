"""How a GPU runs a program's dispatches."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from vyrec.runtime.manifest.record import Record
from vyrec.runtime.size_expressions import SizeExpression

Region = Literal["arguments", "arena", "weights", "cache"]
Ranges = tuple[tuple[str, int, int], ...]


class Condition(NamedTuple):
    """As in `exec.dispatch`: named sizes, each with its least and greatest value."""

    when: Ranges

    def holds(self, sizes: Mapping[str, int]) -> bool:
        return all(least <= sizes[name] <= greatest for name, least, greatest in self.when)


class Kernel(Record):
    """A module of SPIR-V or PTX in the artifact's code."""

    sizes: tuple[str, ...]
    """It takes their values after the addresses of its operands."""
    tasks: SizeExpression
    code_offset: int
    code_bytes: int
    subgroups: int = 0
    shared: int = 0
    """Those of a workgroup, and its bytes of shared memory."""
    awaits_inputs: bool = False
    """Whether it may start before the dispatches that it follows have ended."""
    early_inputs: tuple[int, ...] = ()
    """The operands that it waits for ahead of the others, to know which weights to load."""
    runs: tuple[tuple[str, int], ...] = ()
    """Of a persistent one: the kernels whose tasks it runs, each with how many a workgroup runs at once."""


class Operand(NamedTuple):
    region: Region
    start: int
    """Of its buffer in the region; for an argument, its number."""
    offset: int
    """In that buffer."""
    size: int = 0
    """Of that buffer in the arena, where buffers share memory."""


class Launch(Record):
    """How the runtime starts a dispatch on a GPU."""

    kernel: str
    phase: int
    """The number of barriers before it."""
    operands: tuple[Operand, ...]
    condition: Condition
    on_host: bool = False
    written: int = 0
    """How many of the last operands it writes."""


class Allocation(NamedTuple):
    """Bytes of a region that must stay together."""

    name: str
    offset: int
    size: int
    is_fixed: bool = False
    """Whether large steps use it, and need the same whatever their bound."""

    @property
    def end(self) -> int:
        return self.offset + self.size
