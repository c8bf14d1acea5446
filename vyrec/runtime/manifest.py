"""All that the runtime must know about compiled programs, as plain data."""

from typing import Literal

import ml_dtypes
import numpy as np
from pydantic import BaseModel, ConfigDict

from vyrec.formats.catalogue import FORMATS

DTYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "u32": np.uint32}
STEP = "step"
"""The program that is a whole model."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="constants")


class Buffer(Record):
    """An argument of a program. A size that is a name, such as "tokens", is set by each call."""

    name: str
    role: Literal["input", "output"]
    format: str
    shape: tuple[int | str, ...]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(DTYPES[self.format])


class Weight(Record):
    """A stack of `matrices` matrices of `rows` by `width`, cut from a checkpoint as `nn.WeightLike` describes."""

    source: str
    stored_format: str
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

    @property
    def stored_row_bytes(self) -> int:
        return FORMATS[self.stored_format].row_bytes(self.stored_shape[-1])

    def tensor_name(self, matrix: int) -> str:
        return self.source.replace("{}", str(matrix))


class Constant(Record):
    offset: int
    values: tuple[float, ...]


class Dispatch(Record):
    kernel: str
    weight_bytes: int
    """That a decoded token reads."""
    operations: int
    """That a prefilled token spends on weights."""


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

    @property
    def loaders(self) -> set[str]:
        return {weight.loader for entry in self.programs.values() for weight in entry.weights if weight.loader}
