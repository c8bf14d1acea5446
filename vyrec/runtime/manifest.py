"""All that the runtime must know about compiled programs, as plain data."""

import math
from collections.abc import Mapping
from itertools import count, takewhile
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from vyrec.formats.catalogue import FORMATS
from vyrec.formats.dtypes import dtype_of
from vyrec.formats.scaled import Scales
from vyrec.runtime.formula import Formula

ARRAY_FORMATS = {"f32", "f16", "bf16", "u32"}
"""Those in which a program can take and give arrays."""
STEP = "step"
"""The program that is a whole model."""

Region = Literal["arguments", "arena", "weights", "cache"]
Arithmetic = Literal["int8", "matrices", "bf16", "f32"]
Ranges = tuple[tuple[str, int, int], ...]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="constants")


class Buffer(Record):
    """An argument of a program. A size that is a name, such as "tokens", is set by each call."""

    name: str
    role: Literal["input", "output", "both"]
    """A GPU gets a copy of an input, and gives one of an output."""
    format: str
    shape: tuple[int | str, ...]

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(self.format)

    def size(self, sizes: Mapping[str, int]) -> int:
        """In bytes."""
        *outer, width = (size if isinstance(size, int) else sizes[size] for size in self.shape)
        return math.prod(outer) * FORMATS[self.format].row_bytes(width)


class Weight(Record):
    """A stack of `matrices` matrices of `rows` by `width`, cut from a checkpoint as `nn.WeightLike` describes."""

    source: str
    stored_format: str
    stored_row_bytes: int
    stored_shape: tuple[int, ...]
    first_row: int
    row_step: int
    transposed: bool
    matrices: int
    rows: int
    width: int
    offset: int
    """In the program's region of weights."""
    matrix_bytes: int
    panel_rows: int
    """1 for a matrix without panels."""
    panel_bytes: int
    loader: str | None
    """The program that repacks it. Without one, its bytes are copied."""
    below: int = 0
    """The bound of a table of integers."""
    scales: Scales | None = None
    layer: str = ""
    """Of its first reader."""
    mapped: bool = False
    """Kernels read it in the checkpoint, and a table of its matrices' addresses lies at `offset`."""
    streamed_for: tuple[int, ...] = ()
    """The dispatches before which it is loaded, if it lies in the arena."""

    @property
    def size(self) -> int:
        return self.matrices * self.matrix_bytes

    @property
    def layer_number(self) -> int | None:
        kind, number, *_ = *self.layer.split("."), ""
        return int(number) if kind == "layers" and number.isdecimal() else None

    @property
    def is_held(self) -> bool:
        return not (self.mapped or self.streamed_for)

    def tensor_name(self, matrix: int) -> str:
        return self.source.replace("{}", str(matrix))


class Constant(Record):
    offset: int
    values: tuple[float, ...]


class Trail(NamedTuple):
    """Rows that are needed only for a while. The program's input `name` lists their slots."""

    name: str
    span: int
    back: int
    page_slots: int

    def first_read(self, position: int) -> int:
        """The earliest position whose row the token at `position` reads."""
        return max(position - position % self.span - self.back, 0)

    @property
    def reach(self) -> int:
        """How far back any token reads."""
        return self.span - 1 + self.back


class CacheRead(NamedTuple):
    """A token reads a row for each `ratio` positions of its sequence, but no more than `most`."""

    row_bytes: int
    ratio: int
    most: int | None


class Condition(NamedTuple):
    """As in `exec.dispatch`: named sizes, each with its least and greatest value."""

    when: Ranges

    def holds(self, sizes: Mapping[str, int]) -> bool:
        return all(least <= sizes[name] <= greatest for name, least, greatest in self.when)


class WeightUse(NamedTuple):
    size: int
    share: float
    """Of it that one row reads: less than 1 for experts and embeddings."""


class History(NamedTuple):
    """Cached rows that a token reads, counted as in `CacheRead`."""

    row_bytes: int
    ratio: int
    most: int | None
    slides: bool
    """Whether those `most` are the latest."""
    operations: int
    """On each."""
    every: int = 1
    """Only the last token of so many reads them."""
    beyond: int = 0
    """Only a token that sees more rows reads them."""


class Cost(NamedTuple):
    """The work of a dispatch in a step of any size."""

    condition: Condition
    rows: str
    """The named size that counts its rows, or empty."""
    row_bytes: int
    """Of activations."""
    row_operations: int
    """On weights."""
    arithmetic: Arithmetic
    weights: tuple[WeightUse, ...]
    histories: tuple[History, ...]


class Dispatch(Record):
    kernel: str
    layer: str
    """As `layers.3.moe`, or empty."""
    weight_bytes: int
    """That a decoded token reads."""
    parameters: int
    """In those bytes."""
    operations: int
    """That a prefilled token spends on weights."""
    cache_reads: tuple[CacheRead, ...] = ()
    """Of a decoded token."""
    cost: Cost | None = None
    on_host: bool = False
    """Whether it is a call of one of the host's programs."""


class Kernel(Record):
    """A SPIR-V module in the artifact's code."""

    sizes: tuple[str, ...]
    """It takes their values after the addresses of its operands."""
    tasks: Formula
    code_offset: int
    code_bytes: int


class Operand(NamedTuple):
    region: Region
    start: int
    """Of its buffer in the region; for an argument, its number."""
    offset: int
    """In that buffer."""


class Launch(Record):
    """How the runtime starts a dispatch on a GPU."""

    kernel: str
    phase: int
    """The number of barriers before it."""
    operands: tuple[Operand, ...]
    condition: Condition
    on_host: bool = False


class Span(NamedTuple):
    """Bytes of a region that must stay together."""

    name: str
    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size


class Entry(Record):
    """One `exec.program`."""

    name: str
    number: int
    """Selects the program in the compiled code."""
    buffers: tuple[Buffer, ...]
    bounds: dict[str, int]
    """The largest value of each named size, in the order in which the code takes them."""
    index_limits: tuple[tuple[str, int], ...]
    at_most: tuple[tuple[int | str, int | str], ...]
    weights: tuple[Weight, ...]
    constants: tuple[Constant, ...]
    dispatches: tuple[Dispatch, ...]
    weight_bytes: int
    arena_bytes: int
    page_positions: int
    page_bytes: int
    """0 for a program without a cache."""
    trails: tuple[Trail, ...] = ()
    launches: tuple[Launch, ...] = ()
    """For a GPU, one for each dispatch."""
    scratch: tuple[Span, ...] = ()
    """For a GPU, the buffers of the arena."""

    def limit_of(self, name: str) -> int | None:
        """The values of that input must stay below it."""
        return min((limit for input, limit in self.index_limits if input == name), default=None)


class Manifest(Record):
    target: str
    precision: str
    weights: str | None
    """The format that weights are converted to while loading."""
    context: int | None
    checkpoint: str | None
    """An absolute path or a hub id."""
    config_digest: str | None = None
    """Of the checkpoint's config. IR text stands for itself, and has none."""
    programs: dict[str, Entry]
    kernels: dict[str, Kernel] = {}
    """For a GPU."""
    host: "Manifest | None" = None
    """Of the programs that a GPU's step calls on the CPU. Their object code follows the kernels."""

    @property
    def stages(self) -> list[Entry]:
        """The step of each rank, if it is split among several."""
        names = takewhile(self.programs.__contains__, (f"{STEP}.{rank}" for rank in count()))
        return [self.programs[name] for name in names]

    def hosted_by(self, entry: Entry) -> list[Entry]:
        names = dict.fromkeys(dispatch.kernel for dispatch in entry.dispatches if dispatch.on_host)
        return [self.host.programs[name] for name in names] if self.host else []

    @property
    def loaders(self) -> set[str]:
        return {weight.loader for entry in self.programs.values() for weight in entry.weights if weight.loader}


def __getattr__(name: str) -> object:
    """`DTYPES` gives NumPy's type for each of `ARRAY_FORMATS`. It is made on demand, since that imports ml_dtypes."""
    if name == "DTYPES":
        return {format: dtype_of(format).type for format in ARRAY_FORMATS}
    raise AttributeError(name)
