"""GPUs that run SPIR-V, described by the few properties that change the generated code."""

from dataclasses import asdict, dataclass

from vyrec.errors import ConfigError

LANE_COUNTS = (4, 8, 16, 32, 64)
MATRIX_SIZES = (8, 16, 32)
ARGUMENT_BYTES, MOST_ARGUMENTS = 8, 16
"""A kernel's arguments are push constants, of which every device takes 128 bytes."""


@dataclass(frozen=True)
class Gpu:
    """The defaults are the profile that is compiled for when no device is asked."""

    lanes: int = 32
    """Invocations in a subgroup."""
    subgroups: int = 32
    """The most in a workgroup."""
    shared: int = 32768
    """Bytes of memory that a workgroup can share."""
    matrix_rows: int = 0
    """With the next two, the shape of a cooperative product of float16 matrices into float32 sums; 0 without one."""
    matrix_columns: int = 0
    matrix_depth: int = 0

    byte_dot = "quads"
    has_bf16_dot = loads_unaligned = False
    widest_load = 16

    def __post_init__(self) -> None:
        if self.lanes not in LANE_COUNTS or self.subgroups < 1 or self.shared < 16384:
            raise ConfigError(
                f"cannot compile for '{self}'. It needs 4, 8, 16, 32 or 64 lanes, a subgroup, and 16384 bytes shared."
            )
        if any(self.matrix) and not all(size in MATRIX_SIZES for size in self.matrix):
            raise ConfigError(f"cannot compile for '{self}'. Give all three sizes of a matrix, each 8, 16 or 32.")

    @property
    def matrix(self) -> tuple[int, int, int]:
        return self.matrix_rows, self.matrix_columns, self.matrix_depth

    def __str__(self) -> str:
        return " ".join(["vulkan", *(f"{name}={value}" for name, value in asdict(self).items() if value)])
