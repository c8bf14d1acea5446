"""What a program loads before it runs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from vyrec.formats.checkpoint import OtherFile
from vyrec.formats.packings import PackedScales
from vyrec.formats.scaled import Scales
from vyrec.runtime.manifest.record import Record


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
    argsort: bool = False
    scales: PackedScales | Scales | None = None
    layer: str = ""
    """Of its first reader."""
    mapped: bool = False
    """Kernels read it in the checkpoint, and a table of its matrices' addresses lies at `offset`."""
    streamed_for: tuple[int, ...] = ()
    """The dispatches before which it is loaded, if it lies in the arena."""
    numbers: tuple[int, ...] = ()
    file: OtherFile | None = None
    inputs: "tuple[Weight, ...] | None" = None
    """What its loader computes it from. Without them, it is stored."""
    piece_rows: int = 0
    """The most that a call of its loader computes."""
    part: Literal["all", "matrix", "rows"] = "all"
    """Of an input: how much a call of the loader gets, as in `#exec.input`."""
    picks: tuple[int, ...] = ()
    """The matrices that it holds, if they are only some of a larger stack's."""
    twin: str = ""
    """As `experts.3.gate`: a program of the host, and a name that its weight and the GPU's have in common."""
    from_twin: bool = False
    """Whether it is filled from the host's memory, and not from the checkpoint."""

    @property
    def host_program(self) -> str:
        """That which has its twin."""
        return self.twin.rpartition(".")[0]

    @property
    def held_matrices(self) -> Sequence[int]:
        """Their numbers in the checkpoint."""
        return self.picks or range(self.matrices)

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

    @property
    def is_table(self) -> bool:
        """Whether it stays in the checkpoint however much memory there is, since a token reads only a few rows."""
        return self.mapped and self.matrices == 1

    def tensor_name(self, matrix: int) -> str:
        return self.source.replace("{}", str(self.numbers[matrix] if self.numbers else matrix))


def stored_among(weights: Iterable[Weight]) -> Iterator[Weight]:
    """Those that are read from a file, and the inputs of those that are computed."""
    for weight in (weight for weight in weights if not weight.from_twin):
        yield from (weight,) if weight.inputs is None else weight.inputs


class Constant(Record):
    offset: int
    values: tuple[float, ...]
    ranks_of: str = ""
    """The program of the host whose experts these are the ranks of, as in `nn.split_experts`."""
