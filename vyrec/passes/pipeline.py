"""The order of the passes, and the runner that takes a module from the level it is at to a later one."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.transforms.dead_code_elimination import DeadCodeElimination
from xdsl.transforms.loop_invariant_code_motion import LoopInvariantCodeMotionPass

from vyrec.dialects import exec, nn
from vyrec.dialects.module import LEVELS, configure, setting
from vyrec.dialects.text import new_context, verify
from vyrec.errors import CompileError, ConfigError
from vyrec.passes.absorb_mla import AbsorbMla
from vyrec.passes.choose_layouts import ChooseLayouts
from vyrec.passes.choose_schedule import ChooseSchedule
from vyrec.passes.convert_weights import ConvertWeights
from vyrec.passes.decompose import Decompose
from vyrec.passes.form_kernels import FormKernels
from vyrec.passes.form_loaders import FormLoaders
from vyrec.passes.fuse_combine import FuseCombine
from vyrec.passes.fuse_convert import FuseConvert
from vyrec.passes.fuse_prologues import FusePrologues
from vyrec.passes.fuse_residual import FuseResidual
from vyrec.passes.fuse_rope import FuseRope
from vyrec.passes.fuse_routing import FuseRouting
from vyrec.passes.fuse_swiglu import FuseSwiglu
from vyrec.passes.generate_workers import GenerateWorkers
from vyrec.passes.halve_activations import HalveActivations
from vyrec.passes.hoist_loads import HoistLoads
from vyrec.passes.hoist_take_rows import HoistTakeRows
from vyrec.passes.insert_barriers import InsertBarriers
from vyrec.passes.legalise import Legalise
from vyrec.passes.overlap_dispatches import OverlapDispatches
from vyrec.passes.pipeline_loads import PipelineLoads
from vyrec.passes.plan_memory import PlanMemory
from vyrec.passes.quantise_activations import QuantiseActivations
from vyrec.passes.skip_sorting import SkipSorting
from vyrec.passes.specialise_for_few import SpecialiseForFew
from vyrec.passes.split_attention import SplitAttention
from vyrec.passes.tile import Tile
from vyrec.passes.vectorise import Vectorise

PIPELINE: dict[str, tuple[ModulePass, ...]] = {
    "nn": (),  # The model as it was built, one op a layer.
    "exec": (
        # These two need whole layers: one to know a router, the other to move an MoE as one op.
        ConvertWeights(),
        HoistTakeRows(),
        Decompose(),
        AbsorbMla(),
        FuseSwiglu(),
        FuseResidual(),
        FuseRope(),
        QuantiseActivations(),
        FuseConvert(),
        ChooseLayouts(),
        # Equal kernels merge here, so from now on compile time follows kernels, not layers.
        FormKernels(),
        FormLoaders(),
        # These seven give a GPU one list of dispatches for decoding and another for prefill.
        SpecialiseForFew(),
        SplitAttention(),
        FusePrologues(),
        SkipSorting(),
        FuseCombine(),
        FuseRouting(),
        HalveActivations(),
        # Lifetimes are counted in phases, so the phases come first.
        OverlapDispatches(),
        PlanMemory(),
        ChooseSchedule(),
    ),
    "loop": (Tile(),),
    "vec": (
        Vectorise(),
        Legalise(),
        LoopInvariantCodeMotionPass(),
        DeadCodeElimination(),
        InsertBarriers(),
        HoistLoads(),
        PipelineLoads(),
        GenerateWorkers(),
    ),
}
"""The passes that produce each level."""

PASSES: dict[str, type[ModulePass]] = {pass_.name: type(pass_) for passes in PIPELINE.values() for pass_ in passes}


@dataclass(frozen=True)
class Placed:
    """An extra pass. It runs next to the pass that `before` or `after` names, or else at the end of `level`."""

    pass_: ModulePass
    level: str | None = None
    before: str | None = None
    after: str | None = None

    @property
    def name(self) -> str:
        return getattr(self.pass_, "name", type(self.pass_).__name__)

    def apply(self, ctx: Context, module: ModuleOp) -> None:
        """Run the pass, and blame it for whatever goes wrong."""
        try:
            self.pass_.apply(ctx, module)
        except Exception as error:
            raise CompileError(f"the pass '{self.name}' failed: {type(error).__name__}: {error}") from error
        verify(module, f"the pass '{self.name}' left invalid IR")


def lower(module: ModuleOp, until: str = "vec", extra: Sequence[Placed] = ()) -> None:
    """Take `module`, in place, through the levels that it has not finished, up to and including `until`."""
    plan, ctx = plan_with(extra), new_context()
    first, last = first_unfinished(module), rank(until, "cannot lower the module")
    if first > last + 1:
        raise ConfigError(f"the module is already past the {until} level. Ask for {LEVELS[first - 1]} or later.")
    for level in LEVELS[first : last + 1]:
        for step in plan[level]:
            step.apply(ctx, module)
        verify(module, f"invalid IR at the {level} level")
        if plan[level]:  # Layers that no pass has touched stay open to a later compile's plugins.
            configure(module, stage=level)


def rank(level: str, place: str) -> int:
    if level not in LEVELS:
        raise ConfigError(f"{place}: unknown level '{level}'. Use one of {', '.join(LEVELS)}.")
    return LEVELS.index(level)


def first_unfinished(module: ModuleOp) -> int:
    """The rank of the first level whose passes must still run. Without `vyrec.stage`, the ops tell."""
    if stage := setting(module, "stage"):
        return rank(stage, "the module's vyrec.stage") + 1
    if any(isinstance(op, nn.ProgramOp) for op in module.ops):
        return 0
    dialects = {op.dialect_name() for op in module.walk()}
    is_scheduled = all(op.schedule is not None for op in module.ops if isinstance(op, exec.KernelOp))
    finished = "vec" if "vec" in dialects else "loop" if "loop" in dialects else "exec" if is_scheduled else "nn"
    return LEVELS.index(finished) + 1


def plan_with(extra: Sequence[Placed]) -> dict[str, list[ModulePass | Placed]]:
    """The pipeline with the extra passes in it. Those that ask for the same place keep their order."""
    plan = {level: list[ModulePass | Placed](passes) for level, passes in PIPELINE.items()}
    for placed in extra:
        place, neighbour = f"cannot place the pass '{placed.name}'", placed.before or placed.after
        level = LEVELS[rank(placed.level or "nn", place)]
        if placed.before and placed.after:
            raise ConfigError(f"{place} both before and after another. Give only one of the two.")
        if not neighbour:
            plan[level].append(placed)
            continue
        known = {step.name: (steps, position) for steps in plan.values() for position, step in enumerate(steps)}
        if neighbour not in known:
            raise ConfigError(f"{place}: unknown pass '{neighbour}'. Use one of {', '.join(known)}.")
        steps, position = known[neighbour]
        if placed.after:
            followers = (at for at, step in enumerate(steps) if isinstance(step, Placed) and step.after == neighbour)
            position = max([position, *followers]) + 1
        steps.insert(position, placed)
    return plan
