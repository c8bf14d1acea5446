"""GPUs that run SPIR-V."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    lanes: int = 32
    """Invocations in a subgroup."""

    def __str__(self) -> str:
        return f"vulkan lanes={self.lanes}"
