"""GPUs that run SPIR-V."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    lanes: int = 32
    """Invocations in a subgroup."""
    subgroups: int = 32
    """The most in a workgroup."""
    registers = 32
    byte_dot = "quads"
    has_bf16_dot = loads_unaligned = False

    def __str__(self) -> str:
        return f"vulkan lanes={self.lanes} subgroups={self.subgroups}"
