"""A physical device: the profile that suits it, and whether it can run another."""

from dataclasses import dataclass

from vyrec.errors import DeviceError
from vyrec.runtime.gpu.memory import ALIGNMENT, OVERREAD
from vyrec.runtime.vulkan.api import open_api
from vyrec.runtime.vulkan.heaps import BUDGET_EXTENSION, budget_left
from vyrec.targets import Gpu

Shape = tuple[int, int, int]

PREFERRED_LANES = 32
PREFERRED_MATRIX = (16, 16, 16)
SLACK = 2 * ALIGNMENT + OVERREAD
"""The most that an allocation holds beyond what was asked for."""


@dataclass(frozen=True)
class VulkanAdapter:
    handle: int
    number: int
    name: str
    kind: str
    memory: int
    """Bytes in the heap that holds weights."""
    lacks: tuple[str, ...]
    """Features that all kernels need. With any here, the fields below mean nothing."""
    lacks_for_matrices: tuple[str, ...] = ()
    extensions: frozenset[str] = frozenset()
    lane_counts: tuple[int, ...] = ()
    """The sizes of subgroup that a kernel can count on."""
    most_invocations: int = 0
    most_subgroups: int | None = None
    """In a workgroup whose size of subgroup is pinned; None where there is only one size."""
    shared: int = 0
    matrices: tuple[Shape, ...] = ()
    has_only_signed_dot: bool = False
    """Whether its hardware multiplies packed bytes only if both sides are signed. The driver emulates other forms."""
    has_f16_rte: bool = False
    most_workgroups: int = 0
    """Along a dispatch's first axis."""
    push_bytes: int = 0
    allocation_limit: int = 0
    import_alignment: int = 0
    """Of host memory that it can import, if it can."""
    imports_weights: bool = False
    """Whether it can keep many GB imported. Linux's amdgpu walks all their pages again for each submission."""
    queue_family: int = 0
    timestamp_bits: int = 0
    timestamp_period: float = 0
    """In nanoseconds."""
    dedicated: int = 0
    """Bytes of its memory that are surely not the host's."""
    driver_version: int = 0

    @property
    def profile(self) -> Gpu:
        self._check_usable()
        lanes = min(self.lane_counts, key=lambda count: abs(count - PREFERRED_LANES))
        matrix = max(self.matrices, key=lambda shape: (shape == PREFERRED_MATRIX, shape), default=(0, 0, 0))
        signed_dot, f16_rte = int(self.has_only_signed_dot), int(self.has_f16_rte)
        return Gpu(lanes, self._subgroups_of(lanes), self.shared, *matrix, signed_dot=signed_dot, f16_rte=f16_rte)

    @property
    def largest_buffer(self) -> int:
        return (self.allocation_limit - SLACK) // ALIGNMENT * ALIGNMENT

    def free_memory(self) -> int:
        """A driver that keeps no budget is taken to have all of its heap free."""
        return budget_left(open_api(), self.handle) if BUDGET_EXTENSION in self.extensions else self.memory

    def check_runs(self, gpu: Gpu) -> None:
        self._check_usable()
        if lack := self._lack_for(gpu):
            raise DeviceError(
                f"{self.name} cannot run code for '{gpu}': it lacks {lack}. "
                f"Compile with --target vulkan, which here means '{self.profile}'."
            )

    def _lack_for(self, gpu: Gpu) -> str | None:
        if gpu.lanes not in self.lane_counts:
            return f"subgroups of {gpu.lanes} lanes"
        if gpu.subgroups > self._subgroups_of(gpu.lanes):
            return f"workgroups of {gpu.subgroups} subgroups"
        if gpu.shared > self.shared:
            return f"{gpu.shared:,} bytes of shared memory"
        if any(gpu.matrix) and gpu.matrix not in self.matrices:
            return ", ".join(self.lacks_for_matrices) or f"cooperative matrices of {'x'.join(map(str, gpu.matrix))}"
        if gpu.f16_rte and not self.has_f16_rte:
            return "float16 that rounds to the nearest"
        return None

    def _subgroups_of(self, lanes: int) -> int:
        fitting = self.most_invocations // lanes
        return min(fitting, self.most_subgroups or fitting)

    def _check_usable(self) -> None:
        if self.lacks:
            raise DeviceError(
                f"{self.name} lacks {', '.join(self.lacks)}, which vyrec needs. "
                "Update its driver, choose another with --device (see `vyrec devices`), or use --target cpu."
            )
