"""One compile of a module, run beside the reference."""

from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects import exec
from vyrec.dialects.buffer import layout_of
from vyrec.dialects.module import symbols
from vyrec.dialects.syntax import Items
from vyrec.driver.compiler import compile_module
from vyrec.driver.terminal import progress_bar
from vyrec.driver.toolchain import Toolchain
from vyrec.formats.checkpoint import Checkpoint
from vyrec.passes.target import target_of
from vyrec.reference.weights import TensorsOnDisk
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.device import Device
from vyrec.runtime.devices import open_device
from vyrec.runtime.garbage import without_collection
from vyrec.runtime.weights import StoredWeights, WeightSource
from vyrec.targets import Cpu
from vyrec.tools.check.calls import calls_for
from vyrec.tools.check.difference import Accepted, Difference, error_of, tolerance_of
from vyrec.tools.check.hazards import hazards
from vyrec.tools.check.isolation import Crash, isolated
from vyrec.tools.check.layers import Depths
from vyrec.tools.check.meaning import fit_trails, primitives_meant, programs_of
from vyrec.tools.check.memory import values_in, zeros
from vyrec.tools.check.seeded_weights import SeededWeights
from vyrec.tools.check.shadow import compare
from vyrec.tools.check.tracing import STAGE_BYTES, Tracer


@dataclass(frozen=True)
class Outcome:
    difference: Difference | None
    largest: Accepted | None = None
    kernels: int = 0


@dataclass(frozen=True)
class Subject:
    module: ModuleOp
    """At the `nn` level. Trials lower copies of it."""
    checkpoint: Checkpoint | None
    seed: int

    def trial(self, toolchain: Toolchain, only: Collection[str] = ()) -> Outcome:
        """Check every program, or `only` those named, up to the first difference."""
        if not isinstance(target_of(self.module), Cpu):  # A GPU's driver does not survive a fork.
            return self.compare(toolchain, only)
        try:
            return isolated(lambda: self.compare(toolchain, only))
        except Crash as crash:
            *_, program = only or programs_of(self.module)
            return Outcome(Difference(program, "a run", None, None, f"the compiled code crashed with {crash}"))

    @without_collection()
    def compare(self, toolchain: Toolchain, only: Collection[str]) -> Outcome:
        device = open_device(target_of(self.module), toolchain.options.threads, toolchain.options.device)
        meant, lowered = programs_of(primitives_meant(self.module, toolchain)), self.module.clone()
        toolchain.lower(lowered)
        tracers = dict[str, Tracer]()
        for name in only or meant:
            if not isinstance(program := symbols(lowered).get(name), exec.ProgramOp):
                return Outcome(Difference(name, "prefill", None, None, "the program is gone"))
            fit_trails(meant[name], {trail: slots for trail, _, _, slots in program.trails.data})
            # A placement may have made the batch smaller, and the arena holds no more.
            sizes = meant[name].largest.items()
            meant[name].bounds = Items(
                tuple((size, min(most, program.largest.get(size, most))) for size, most in sizes)
            )
            tracers[name] = Tracer(program, Depths(meant[name]), calls_for(meant[name], self.seed))
            tracers[name].add_stages(lowered)
        with toolchain.translating():
            artifact = compile_module(lowered)
        tolerance = tolerance_of(self.module)
        largest = Accepted(0.0, tolerance)
        seeded = SeededWeights(self.seed)
        tensors = TensorsOnDisk(self.checkpoint) if self.checkpoint else seeded
        weights = StoredWeights(self.checkpoint) if self.checkpoint else seeded
        for name, tracer in tracers.items():
            stages = tracer.run(artifact, device, weights)
            with progress_bar(f"checking @{name}", iterable=stages, total=len(tracer.stages)) as bar:
                difference, accepted = compare(
                    meant[name], Depths(meant[name]), tracer.calls, tensors, iter(bar), tolerance
                )
            difference = difference or next(
                (found for call in tracer.calls for found in hazards(tracer.program, call)), None
            )
            if not difference and artifact.manifest.programs[name].weight_bytes <= STAGE_BYTES:
                difference = run_whole(tracer, artifact, device, weights, tolerance)
            if difference:
                return Outcome(difference)
            largest = max(largest, accepted)
        return Outcome(None, largest, len({op.callee.data for tracer in tracers.values() for op in tracer.ran}))


def run_whole(
    tracer: Tracer, artifact: Artifact, device: Device, weights: WeightSource, tolerance: float
) -> Difference | None:
    """The program as the passes left it must give what its stages did."""
    name = tracer.program.sym_name.data
    with closing(device.load(artifact, name, weights)) as executable:
        for call, outputs in zip(tracer.calls, tracer.outputs, strict=True):
            sizes = dict.fromkeys(tracer.sizes, 1) | call.sizes
            memories = {name: zeros(layout_of(buffer).size(sizes)) for buffer, name in tracer.names.items()}
            for key, content in call.stored.items():
                memories[key][: len(content)] = content
            executable.grow_cache(call.cache_pages)
            executable.run(list(memories.values()), [sizes[size] for size in tracer.sizes])
            for output, staged in outputs.items():
                found = values_in(memories[output], staged.layout, sizes)
                if error_of(found, staged.values, staged.layout.format) > tolerance:
                    problem = f"each kernel is right when run alone, but the whole program's {output} is not"
                    return Difference(name, call.name, None, None, problem)
    return None
