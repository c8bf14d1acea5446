"""One compile of a module, run beside the reference."""

from collections import deque
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects import exec, nn, vec
from vyrec.dialects.buffer import layout_of
from vyrec.dialects.exec.sizes import UNBOUNDED, predicate_edges
from vyrec.dialects.locations import layer_of
from vyrec.dialects.module import symbols
from vyrec.dialects.syntax import Items
from vyrec.dialects.violation import Violation
from vyrec.driver.compiler import compile_module
from vyrec.driver.compiler.manifest.programs import context_of
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.terminal import progress_bar
from vyrec.errors import CompileError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.passes.insertion import ExtraPass
from vyrec.passes.target import target_of
from vyrec.reference.weights import TensorsOnDisk
from vyrec.runtime.abi import INPUTS
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.device import Device
from vyrec.runtime.devices import open_device
from vyrec.runtime.garbage import without_collection
from vyrec.runtime.manifest import STEP, Manifest
from vyrec.runtime.step import step_of
from vyrec.runtime.weights import StoredWeights, WeightSource
from vyrec.tools.check.calls import Inputs
from vyrec.tools.check.difference import VERIFICATION, Accepted, Difference, error_of, tolerance_of
from vyrec.tools.check.isolation import Crash, isolated
from vyrec.tools.check.layers import Depths
from vyrec.tools.check.lock_step import compare
from vyrec.tools.check.memory import values_in, zeros
from vyrec.tools.check.observer import Observer
from vyrec.tools.check.paths import Thresholds, add_thresholds
from vyrec.tools.check.reduction import size_of
from vyrec.tools.check.reference_ir import (
    fit_sliding_caches,
    fit_states,
    plugin_steps,
    programs_of,
    reference_primitives,
)
from vyrec.tools.check.steps import Planner, forms_of
from vyrec.tools.check.tracing import STAGE_BYTES, Tracer
from vyrec.tools.seeded_weights import SeededWeights

AFFORDABLE = 10**10
"""Tokens of a step times parameters."""
ORDINARY_PREFILL = 137


@dataclass(frozen=True)
class Outcome:
    difference: Difference | None
    largest: Accepted | None = None
    kernels: int = 0
    tokens: int = 0
    positions: int = 0
    """The most of each in any step."""
    skipped: int | None = None
    """A threshold of tokens that was too costly to cross."""
    idle: frozenset[str] = frozenset()
    """The plugins' passes that changed nothing."""


@dataclass(frozen=True)
class Subject:
    module: ModuleOp
    """At the `nn` level. Trials lower copies of it."""
    checkpoint: Checkpoint | None
    seed: int
    text: ModuleOp | None = None
    """Lowered text that is compiled in its place."""
    full_size: bool = False

    def trial(self, toolchain: Toolchain, only: Collection[str] = (), *, compares: bool = True) -> Outcome:
        """Check every program, or `only` those named, up to the first difference.

        Unless it `compares`, the code need only load, run and give finite results.
        """
        if not target_of(self.module).is_host:  # A GPU's driver does not survive a fork.
            return self.run(toolchain, only, compares)
        try:
            return isolated(lambda: self.run(toolchain, only, compares))
        except Crash as crash:
            *_, program = only or programs_of(self.module)
            return Outcome(Difference(program, "a run", None, None, f"the compiled code crashed with {crash}"))

    def lower(self, toolchain: Toolchain, observer: Observer) -> ModuleOp:
        if self.text:  # An edit may have removed a path that the model needs.
            Toolchain(toolchain.options).lower(usual := self.module.clone(), "loop")
            add_thresholds(usual, observer.programs)
        Toolchain(toolchain.options, observer).lower(lowered := (self.text or self.module).clone())
        if self.text or any(isinstance(step, ExtraPass) for step in toolchain.plan["vec"]):  # These may add paths.
            add_thresholds(lowered, observer.programs)
        return lowered

    def planner_for(
        self, reference: nn.ProgramOp, program: exec.ProgramOp, found: Thresholds
    ) -> tuple[Inputs, Planner]:
        fit_sliding_caches(reference, {sliding: slots for sliding, _, _, slots in program.sliding_caches.data})
        fit_states(reference, program.state_pages.data or 1)
        # A placement may have made the batch smaller, and the arena holds no more.
        bounds = ((size, min(most, program.largest.get(size, most))) for size, most in reference.largest.items())
        reference.bounds = Items(tuple(bounds))
        inputs = Inputs(reference, context_of(self.module) or 0)
        affordable = UNBOUNDED if self.full_size else max(AFFORDABLE // max(size_of(reference), 1), ORDINARY_PREFILL)
        planner = inputs.planner(found, predicate_edges(program), affordable)
        planner.paths.forms = forms_of(program)
        return inputs, planner

    @without_collection()
    def run(self, toolchain: Toolchain, only: Collection[str], compares: bool) -> Outcome:
        device = open_device(target_of(self.module), toolchain.options.threads, toolchain.options.device)
        reference = programs_of(reference_primitives(self.module, toolchain))
        thresholds = {name: Thresholds() for name in only or reference}
        watched = {step.name for step in plugin_steps(self.text or self.module, toolchain)}
        try:
            lowered = self.lower(toolchain, observer := Observer(verify_levels=True, programs=thresholds, idle=watched))
        except CompileError as error:
            if difference := violation_behind(error, list(thresholds)):
                return Outcome(difference)
            raise
        tracers, skipped = dict[str, Tracer](), list[int | None]()
        for name in thresholds:
            if not isinstance(program := symbols(lowered).get(name), exec.ProgramOp):
                return Outcome(Difference(name, "prefill", None, None, "the program is gone"))
            inputs, planner = self.planner_for(reference[name], program, thresholds[name])
            skipped.append(planner.skipped(steps := planner.steps()))
            tracers[name] = Tracer(program, Depths(reference[name]), inputs.calls(steps, self.seed))
            tracers[name].add_stages(lowered)
        with toolchain.translating():
            artifact = compile_module(lowered)
            self.check_loads(artifact.manifest)
        largest = Accepted(0.0, tolerance_of(self.module))
        for name, tracer in tracers.items():
            difference, accepted = self.follow(reference[name] if compares else None, tracer, artifact, device)
            if difference:
                return Outcome(difference)
            largest = max(largest, accepted)
        calls = [call for tracer in tracers.values() for call in tracer.calls]
        return Outcome(
            None,
            largest,
            kernels=len({op.callee.data for tracer in tracers.values() for op in tracer.ran}),
            tokens=max(call.tokens for call in calls),
            positions=max(call.positions for call in calls),
            skipped=min(filter(None, skipped), default=None),
            idle=frozenset(observer.idle),
        )

    def check_loads(self, manifest: Manifest) -> None:
        """A whole model must still be one that `vyrec.load` accepts."""
        if (step := programs_of(self.module).get(STEP)) and INPUTS.keys() <= set(step.inputs.data):
            step_of(manifest)

    def follow(
        self, reference: nn.ProgramOp | None, tracer: Tracer, artifact: Artifact, device: Device
    ) -> tuple[Difference | None, Accepted]:
        name, tolerance, seeded = tracer.program.sym_name.data, tolerance_of(self.module), SeededWeights(self.seed)
        tensors = TensorsOnDisk(self.checkpoint) if self.checkpoint else seeded
        weights = StoredWeights(self.checkpoint) if self.checkpoint else seeded
        weights.check((entry := artifact.manifest.programs[name]).weights)
        stages = tracer.run(artifact, device, weights)
        with progress_bar(f"checking @{name}", iterable=stages, total=len(tracer.stages)) as bar:
            if reference:
                difference, accepted = compare(
                    reference, Depths(reference), tracer.calls, tensors, iter(bar), tolerance
                )
            else:
                deque(bar, maxlen=0)
                difference, accepted = not_finite(tracer), Accepted(0.0, tolerance)
        if not difference and entry.weight_bytes <= STAGE_BYTES:
            difference = run_whole(tracer, artifact, device, weights, tolerance)
        return difference, accepted


def violation_behind(error: BaseException | None, programs: Sequence[str]) -> Difference | None:
    """A race or an access out of bounds need not show in a run, so the verifier's finding counts as a difference."""
    while error is not None and not isinstance(error, Violation):
        error = error.__context__
    if error is None:
        return None
    op = holder = error.op
    while not isinstance(holder, exec.ProgramOp | exec.KernelOp | vec.FunctionOp) and (parent := holder.parent_op()):
        holder = parent
    name = holder.sym_name.data if isinstance(holder, exec.ProgramOp | exec.KernelOp | vec.FunctionOp) else None
    if isinstance(holder, exec.ProgramOp):
        kernel = op.callee.data if isinstance(op, exec.DispatchOp) else None
    else:
        kernel = name
    program = name if name and name in programs else programs[-1]
    return Difference(program, VERIFICATION, kernel, layer_of(op) or None, error.problem)


def not_finite(tracer: Tracer) -> Difference | None:
    for call, outputs in zip(tracer.calls, tracer.outputs, strict=True):
        for name in tracer.program.outputs.data:
            if name not in outputs or not np.isfinite(outputs[name].values).all():
                problem = f"{name} is not finite" if name in outputs else f"no kernel writes {name}"
                return Difference(tracer.program.sym_name.data, call.name, None, None, problem)
    return None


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
