"""Loads a program: compiles its kernels, gives it memory and uploads its weights."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

from vyrec.runtime.artifact import Artifact
from vyrec.runtime.budget import check_host
from vyrec.runtime.cpu import CpuDevice
from vyrec.runtime.cpu.executable import CpuExecutable
from vyrec.runtime.device import Progress
from vyrec.runtime.gpu.context import Context, GpuAdapter
from vyrec.runtime.gpu.executable import GpuExecutable
from vyrec.runtime.gpu.offloading import Offloading, streamed_by
from vyrec.runtime.gpu.plan import Plan
from vyrec.runtime.gpu.regions import place_regions, split_overhead
from vyrec.runtime.gpu.upload import Upload, upload_constants
from vyrec.runtime.manifest import Entry
from vyrec.runtime.weights import WeightSource
from vyrec.targets import Cpu, from_text

DRIVER_BYTES = 512 << 20
"""Left out of a budget for the driver, for loading and for arguments."""
MOST_OUTPUT_BYTES = 512 << 20
"""Of one step. The logits of every token of a large one would take several GB, on the device and again on the host."""


@dataclass(frozen=True)
class GpuDevice:
    adapter: GpuAdapter
    open: Callable[[], Context]
    host: CpuDevice = CpuDevice(1)
    budget: int | None = None
    """The bytes of the GPU's memory that this process may take."""
    dedicated: int = 0
    """Of an integrated GPU's memory, the bytes that are set aside for it. The rest is the host's too."""
    adapts: bool = False
    """Whether the hot experts follow the routing."""

    @property
    def name(self) -> str:
        return self.adapter.name

    @property
    def threads(self) -> int:
        return 1

    @property
    def is_accelerator(self) -> bool:
        return self.adapter.kind != "software"

    @property
    def largest_output(self) -> int:
        return min(self._quarter_of_reserve, MOST_OUTPUT_BYTES, self.largest_buffer)

    @property
    def largest_buffer(self) -> int:
        return self.adapter.largest_buffer

    @property
    def _shares_memory(self) -> bool:
        return self.adapter.kind in ("integrated", "software")

    @property
    def _reserve(self) -> int:
        return min((self.budget or 0) // 8, DRIVER_BYTES)

    @property
    def _quarter_of_reserve(self) -> int:
        """For a batch of weights, and for logits. Their staging buffers take an integrated GPU's memory too."""
        return self._reserve // 4 or sys.maxsize

    def available_memory(self) -> int:
        free = self.adapter.free_memory()
        if self.budget:
            free = min(free, self.budget - self._reserve)
        return min(free, self.dedicated + self.host.free_memory()) if self._shares_memory else free

    def memory_for(self, entry: Entry) -> int:
        return entry.weight_bytes + entry.arena_bytes + split_overhead(entry, self.largest_buffer)

    def taken_from_host(self, size: int) -> int:
        return max(size - self.dedicated, 0) if self._shares_memory else 0

    def largest_cache(self, spare: int) -> int:
        """It is one buffer, and there are two while it grows."""
        return min(spare // 2, self.largest_buffer)

    def load(
        self, artifact: Artifact, program: str, weights: WeightSource | None = None, progress: Progress | None = None
    ) -> GpuExecutable:
        programs = artifact.manifest.programs
        entry = programs[program]
        entries = [entry, *artifact.manifest.sharing(entry)]
        held = [weight for weight in entry.weights if weight.is_held and not weight.picks]
        needed = [*entry.weights, *streamed_by(entries)]
        if weights:
            weights.check(needed)
        loaders = {weight.loader: programs[weight.loader] for weight in needed if weights and weight.loader}
        most_cache = self.largest_cache(self.available_memory() - self.memory_for(entry))
        with ExitStack() as owned:
            context = owned.enter_context(closing(self.open()))
            context.kernels.load(artifact, [*entries, *loaders.values()])
            plan = prepare(context, artifact, entry)
            plans = {name: prepare(context, artifact, loader) for name, loader in loaders.items()}
            uploader = partial(Upload, context, plans, plan.regions, self._quarter_of_reserve)
            if weights:
                with closing(uploader(held, weights)) as upload:
                    upload.run(upload.batches_of(held), progress)
            offloaded = self._load_offloaded(artifact, entry, weights, progress)
            for executable in offloaded.values():
                owned.callback(executable.close)
            offloading = owned.enter_context(
                closing(Offloading(context, entries, offloaded, artifact.manifest.kernels))
            )
            if weights:
                offloading.load_experts(uploader, weights, plan.regions["weights"], self.adapts, progress)
            return GpuExecutable(context, entry, plan, most_cache, offloading, owned)

    def _load_offloaded(
        self, artifact: Artifact, entry: Entry, weights: WeightSource | None, progress: Progress | None
    ) -> dict[str, CpuExecutable]:
        if not (host := artifact.host) or not (programs := artifact.manifest.offloaded_by(entry)):
            return {}
        cpu = from_text(host.manifest.target)
        assert isinstance(cpu, Cpu)
        self.host.check_runs(cpu)
        check_host(programs, self.host)
        return self.host.load_together(host, [program.name for program in programs], weights, progress)


def prepare(context: Context, artifact: Artifact, entry: Entry) -> Plan:
    regions = place_regions(context, entry)
    upload_constants(context, entry, regions["weights"])
    return Plan(entry, artifact.manifest.kernels, regions)
