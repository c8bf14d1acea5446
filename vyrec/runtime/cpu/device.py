"""Loads a program: links its code, starts its workers and packs its weights."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from vyrec.errors import ArtifactError
from vyrec.runtime import machine
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.cpu.code import Code
from vyrec.runtime.cpu.executable import CpuExecutable
from vyrec.runtime.cpu.workers import Workers
from vyrec.runtime.device import Progress
from vyrec.runtime.manifest import Entry
from vyrec.runtime.weights import WeightSource
from vyrec.targets import Cpu, describe_cpu
from vyrec.targets.cpu import AMX


@dataclass(frozen=True)
class CpuDevice:
    threads: int
    """At most. No more start than there are usable cores, since each would only keep another waiting."""
    budget: int | None = None
    """The bytes that it may hold."""
    quota: int | None = None
    """Of the memory that was free, where several ranks divide it."""
    name = "cpu"
    is_accelerator = False
    largest_output = largest_buffer = sys.maxsize

    @property
    def host(self) -> "CpuDevice":
        return self

    @staticmethod
    def check_runs(target: Cpu) -> None:
        host, cure = describe_cpu("cpu"), "Compile for this machine, with --target cpu."
        if target.architecture != host.architecture:
            raise ArtifactError(f"The target is {target.architecture}, but this CPU is {host.architecture}. {cure}")
        if (missing := target.features - host.features) and missing <= AMX:
            raise ArtifactError(
                "The target needs AMX, which this CPU lacks or the system refuses. Linux grants it from 5.16 on, "
                f"unless a thread has too small a signal stack. {cure}"
            )
        if missing:
            raise ArtifactError(f"The target needs {', '.join(sorted(missing))}, which this CPU lacks. {cure}")

    def free_memory(self) -> int:
        return machine.available_memory()

    def available_memory(self) -> int:
        return min(self.free_memory(), self.budget or sys.maxsize, self.quota or sys.maxsize)

    def memory_for(self, entry: Entry) -> int:
        return entry.weight_bytes + entry.arena_bytes

    def taken_from_host(self, size: int) -> int:
        return 0

    def largest_cache(self, spare: int) -> int:
        return spare

    def load(
        self, artifact: Artifact, program: str, weights: WeightSource | None = None, progress: Progress | None = None
    ) -> CpuExecutable:
        return self.load_together(artifact, [program], weights, progress)[program]

    def load_together(
        self, artifact: Artifact, names: Sequence[str], weights: WeightSource | None, progress: Progress | None
    ) -> dict[str, CpuExecutable]:
        """Programs that take turns share their workers and their arena."""
        programs = artifact.manifest.programs
        workers = Workers(Code(artifact.code), min(self.threads, machine.usable_cores()))
        loaded: dict[str, CpuExecutable] = {}
        try:
            for name in sorted(names, key=lambda name: -programs[name].arena_bytes):
                loaded[name] = CpuExecutable(programs[name], workers, next(iter(loaded.values()), None))
                if weights:
                    loaded[name].load_weights(weights, programs, progress)
        except BaseException:
            workers.close()
            raise
        return loaded
