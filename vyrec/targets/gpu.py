"""GPUs, described by the few properties that change the generated code."""

from dataclasses import dataclass, replace
from typing import Literal

from vyrec.errors import ConfigError
from vyrec.targets.settings import read_settings
from vyrec.targets.target import Target

LANE_COUNTS = (4, 8, 16, 32, 64)
MATRIX_SIZES = (8, 16, 32)
USUAL_PROCESSORS = 128
SWITCHES = ("signed_dot", "f16_rte")
SETTINGS = ("lanes", "subgroups", "shared", "matrix_rows", "matrix_columns", "matrix_depth", "processors", *SWITCHES)
ARGUMENT_BYTES, MOST_ARGUMENTS = 8, 16
"""A kernel's arguments are push constants, of which every device takes 128 bytes."""
SLICE_BYTES, MOST_SLICES = 32 << 20, 16
"""A stack of experts is streamed in slices of that size, or in so many larger ones."""
SMALL_BATCH = 8
"""The most tokens that the kernels for decode take. Up to here a GPU is bound by latency, and computes each token as it
would alone. Artifacts were compiled for this number, so it may not change."""


@dataclass(frozen=True)
class Gpu(Target):
    """The defaults are the profile that is compiled for when no device is asked."""

    lanes: int = 32
    """Threads in a subgroup (warp)."""
    subgroups: int = 32
    """The most in a workgroup (CTA)."""
    shared: int = 32768
    """Bytes of memory that a workgroup can share."""
    matrix_rows: int = 0
    """With the next two, M, N and K of the tensor cores' product; 0 without any."""
    matrix_columns: int = 0
    matrix_depth: int = 0
    processors: int = USUAL_PROCESSORS
    """Streaming multiprocessors, or compute units: how many workgroups it takes to give each one some work."""
    family: str = "vulkan"
    """The API through which it is reached, as the table of back ends names it."""
    signed_dot: int = 0
    """1 if its dot product of four bytes is an instruction only where both sides are signed."""
    f16_rte: int = 0
    """1 if it can be told to round float16 to the nearest, ties to even."""

    has_costly_dispatches = True
    has_cheap_gathers = True
    has_exp = True
    widest_load = 16

    lanes_per_processor = 2048
    registers_per_processor = 65536
    """Of 32 bits, which its resident workgroups share."""
    operations_per_byte = 128
    """What its tensor cores do while a byte goes to memory or comes from it."""

    def __post_init__(self) -> None:
        if self.lanes not in LANE_COUNTS or self.subgroups < 1 or self.shared < 16384:
            raise ConfigError(
                f"cannot compile for '{self}'. It needs 4, 8, 16, 32 or 64 lanes, a subgroup, and 16384 bytes shared."
            )
        if any(self.matrix) and not all(size in MATRIX_SIZES for size in self.matrix):
            raise ConfigError(f"cannot compile for '{self}'. Give all three sizes of a matrix, each 8, 16 or 32.")
        if self.processors < 1:
            raise ConfigError(f"cannot compile for '{self}'. It needs one processor or more.")
        if any(getattr(self, name) > 1 for name in SWITCHES):
            raise ConfigError(f"cannot compile for '{self}'. Give 0 or 1 for {' and '.join(SWITCHES)}.")

    @property
    def byte_dot(self) -> Literal["dot4", "signed_dot4"]:
        return "signed_dot4" if self.signed_dot else "dot4"

    @property
    def shared_bytes(self) -> int:
        return self.shared

    @property
    def matrix(self) -> tuple[int, int, int]:
        return self.matrix_rows, self.matrix_columns, self.matrix_depth

    def with_matrices(self, size: int) -> "Gpu":
        return self if self.has_mma else replace(self, matrix_rows=size, matrix_columns=size, matrix_depth=size)

    def __str__(self) -> str:
        unsaid = dict.fromkeys(SETTINGS, 0) | {"processors": USUAL_PROCESSORS}
        words = (f"{name}={getattr(self, name)}" for name in SETTINGS if getattr(self, name) != unsaid[name])
        return " ".join([self.family, *words])


def read_gpu(family: str, *details: str) -> Gpu:
    settings = read_settings(details, SETTINGS, " ".join((family, *details)), example=str(Gpu(family=family)))
    return Gpu(**settings, family=family)
