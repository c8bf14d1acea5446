"""Loads a program: links its code, starts its workers and packs its weights."""

from dataclasses import dataclass

from vyrec.errors import ArtifactError
from vyrec.runtime import machine
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.cpu.code import Code
from vyrec.runtime.cpu.executable import CpuExecutable
from vyrec.runtime.cpu.workers import Workers
from vyrec.runtime.device import Progress
from vyrec.runtime.weights import WeightSource
from vyrec.targets import Cpu, describe_cpu


@dataclass(frozen=True)
class CpuDevice:
    threads: int
    """At most. No more start than there are usable cores, since each would only keep another waiting."""
    name = "cpu"

    @staticmethod
    def check_runs(target: Cpu) -> None:
        host, cure = describe_cpu("cpu"), "Compile for this machine, with --target cpu."
        if target.architecture != host.architecture:
            raise ArtifactError(f"The target is {target.architecture}, but this CPU is {host.architecture}. {cure}")
        if missing := target.features - host.features:
            raise ArtifactError(f"The target needs {', '.join(sorted(missing))}, which this CPU lacks. {cure}")

    def available_memory(self) -> int:
        return machine.available_memory()

    def largest_cache(self, spare: int) -> int:
        return spare

    def load(
        self, artifact: Artifact, program: str, weights: WeightSource | None = None, progress: Progress | None = None
    ) -> CpuExecutable:
        workers = Workers(Code(artifact.code), min(self.threads, machine.usable_cores()))
        try:
            executable = CpuExecutable(artifact.manifest.programs[program], workers)
            if weights:
                executable.load_weights(weights, artifact.manifest.programs, progress)
        except BaseException:
            workers.close()
            raise
        return executable
