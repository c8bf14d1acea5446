"""The order of the passes."""

import inspect

from xdsl.passes import ModulePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

from vyrec.passes.backend import Hook, lowering_of
from vyrec.passes.exec.choose_devices import ChooseDevices
from vyrec.passes.exec.choose_schedule import ChooseSchedule
from vyrec.passes.exec.fetch_experts import FetchExperts
from vyrec.passes.exec.fetch_rows import FetchRows
from vyrec.passes.exec.form_kernels import FormKernels
from vyrec.passes.exec.form_loaders import FormLoaders
from vyrec.passes.exec.fuse_kernels import FuseKernels
from vyrec.passes.exec.overlap_dispatches import OverlapDispatches
from vyrec.passes.exec.plan_memory import PlanMemory
from vyrec.passes.exec.skip_outputs import SkipOutputs
from vyrec.passes.exec.skip_prompt_layers import SkipPromptLayers
from vyrec.passes.exec.skip_sorting import SkipSorting
from vyrec.passes.exec.slice_experts import SliceExperts
from vyrec.passes.exec.split_attention import SplitAttention
from vyrec.passes.loop.tile import Tile
from vyrec.passes.nn.absorb_mla import AbsorbMla
from vyrec.passes.nn.choose_layouts import ChooseLayouts
from vyrec.passes.nn.convert_weights import ConvertWeights
from vyrec.passes.nn.decompose import Decompose
from vyrec.passes.nn.fold_convert import FoldConvert
from vyrec.passes.nn.hoist_into_loaders import HoistIntoLoaders, HoistIntoLoadersAgain
from vyrec.passes.nn.hoist_take_rows import HoistTakeRows
from vyrec.passes.nn.merge_lora import MergeLora
from vyrec.passes.nn.output_routing import OutputRouting
from vyrec.passes.nn.place_experts import PlaceExperts
from vyrec.passes.nn.place_tables import PlaceTables
from vyrec.passes.nn.quantise_activations import QuantiseActivations
from vyrec.passes.nn.sort_act_order import SortActOrder
from vyrec.passes.nn.split_layers import SplitLayers
from vyrec.passes.vec.canonicalize import Canonicalize
from vyrec.passes.vec.dce import Dce
from vyrec.passes.vec.legalise import Legalise
from vyrec.passes.vec.licm import Licm
from vyrec.passes.vec.vectorise import Vectorise
from vyrec.targets.table import BACKENDS

ORDER: dict[str, tuple[ModulePass | Hook, ...]] = {
    "nn": (),  # The model as it was built, one op a layer.
    "exec": (
        # A weight that is computed at load is then converted and packed as a stored one is.
        MergeLora(),
        HoistIntoLoaders(),
        # These two need whole layers: one to know a router, the other to move an MoE as one op.
        ConvertWeights(),
        HoistTakeRows(),
        PlaceExperts(),
        PlaceTables(),
        Decompose(),
        AbsorbMla(),
        HoistIntoLoadersAgain(),
        SortActOrder(),
        QuantiseActivations(),
        FoldConvert(),
        ChooseLayouts(),
        SplitLayers(),
        Hook.BEFORE_FORMING_KERNELS,
        # Equal kernels merge here, so from now on compile time follows kernels, not layers.
        FormKernels(),
        FormLoaders(),
        FetchExperts(),
        FetchRows(),
        Hook.AFTER_FORMING_KERNELS,
        ChooseDevices(),
        SplitAttention(),
        SkipSorting(),
        Hook.BEFORE_FUSION,
        # The passes above take a kernel for one op.
        FuseKernels(),
        Hook.AFTER_FUSION,
        SkipOutputs(),
        SkipPromptLayers(),
        SliceExperts(),
        # Lifetimes are counted in phases, so the phases come first.
        OverlapDispatches(),
        PlanMemory(),
        ChooseSchedule(),
    ),
    "loop": (Tile(), Hook.AFTER_TILING),
    "vec": (
        Vectorise(),
        Legalise(),
        Licm(),
        Dce(),
        Hook.AFTER_CLEAN_UP,
        Hook.LAST,
    ),
}
"""The shared passes that produce each level. A back end's `lowering.py` says which of its own run at each hook."""

LOWERINGS = [lowering_of(backend) for backend in BACKENDS]
HOOKED = {hook: {pass_.name: pass_ for own in LOWERINGS for pass_ in own.passes.get(hook, ())} for hook in Hook}

PIPELINE: dict[str, tuple[ModulePass, ...]] = {
    level: tuple(pass_ for step in steps for pass_ in (HOOKED[step].values() if isinstance(step, Hook) else [step]))
    for level, steps in ORDER.items()
}
"""With every back end's passes, each idle on other targets: a GPU's module may hold one for its host."""

LOWERING_PASSES = (
    MergeLora,
    HoistIntoLoaders,
    ConvertWeights,
    Decompose,
    AbsorbMla,
    HoistIntoLoadersAgain,
    SortActOrder,
    FormKernels,
    FormLoaders,
    ChooseDevices,
    PlanMemory,
    ChooseSchedule,
    Tile,
    Vectorise,
    Legalise,
)
REQUIRED = frozenset(
    {
        *(kind.name for kind in LOWERING_PASSES),
        *(name for passes in HOOKED.values() for name, pass_ in passes.items() if pass_.is_required),
        *(kind.name for own in LOWERINGS for kind in own.on_request),
    }
)
"""These lower the IR. Every other pass only makes it faster, and can be off."""

PLACING = (MergeLora.name, PlaceExperts.name, SplitLayers.name)
"""These do nothing until they are given options, which the driver works out. Their errors are for users."""

WITH_HOST = (*PLACING, PlaceTables.name, FormLoaders.name, FetchRows.name)
"""These get a GPU's module with its host's inside. Other passes get each by itself."""

ON_REQUEST: dict[type[ModulePass], str] = {
    CommonSubexpressionElimination: Dce.name,  # The emitters leave it nothing, but edited IR may need it.
    Canonicalize: Legalise.name,
    OutputRouting: Decompose.name,
    **{kind: after for own in LOWERINGS for kind, after in own.on_request.items()},
}
"""These run only when they are asked for, each after the pass that is named."""

PASSES: dict[str, type[ModulePass]] = {pass_.name: type(pass_) for passes in PIPELINE.values() for pass_ in passes}
PASSES |= {kind.name: kind for kind in ON_REQUEST}
XDSL_SUMMARIES = {"cse": "Compute equal values once."}


def level_of(name: str) -> str:
    """Of one that runs only on request, that of the pass which it follows."""
    name = ON_REQUEST.get(PASSES[name], name)
    return next(level for level, passes in PIPELINE.items() for pass_ in passes if pass_.name == name)


def summary_of(kind: type[ModulePass]) -> str:
    """The first paragraph of its docstring, or of its module's."""
    own = kind.__doc__ or ""
    text = inspect.getdoc(inspect.getmodule(kind)) if not own or own.startswith(f"{kind.__name__}(") else own
    return XDSL_SUMMARIES.get(kind.name) or " ".join((text or "").partition("\n\n")[0].split())
