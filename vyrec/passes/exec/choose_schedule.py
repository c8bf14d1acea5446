"""Choose each kernel's tile sizes from the target's description and the kernel's shapes. A given schedule stays.

A compile takes those that `vyrec tune` has stored for the device, where there are any.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import layout_of
from vyrec.dialects.exec.sizes import UNBOUNDED, all_dispatches, ranges_of
from vyrec.dialects.locations import layer_number
from vyrec.dialects.module import Names
from vyrec.dialects.syntax import Items
from vyrec.dialects.traversal import children
from vyrec.errors import CompileError
from vyrec.passes.backend import Schedules, Variant, schedules_of
from vyrec.passes.exec.predicates import is_small_batch, narrowed
from vyrec.passes.exec.tuning import TUNER, overridden, tunables
from vyrec.targets.gpu import SMALL_BATCH


def check_row_offsets(kernel: exec.KernelOp, own: list[exec.DispatchOp]) -> None:
    """On tensor cores, each lane finds its row of an input by an offset of 32 bits."""
    rows = nn.shape_of(kernel.root.results[0])[0]
    for dispatch in {dispatch.when.data: dispatch for dispatch in own}.values():
        if ranges := ranges_of(dispatch, dispatch.program.largest):
            sizes = {name: values[-1] for name, values in ranges.items()}
            inputs = (layout for layout in map(layout_of, dispatch.reads) if layout.shape[0] == rows)
            if sizes.get(rows, 0) < UNBOUNDED and any(layout.size(sizes) >= 2**31 for layout in inputs):
                raise CompileError(
                    f"in steps of {sizes.get(rows, rows):,} rows, an input of @{kernel.sym_name.data} takes 2 GiB or "
                    "more, which tensor cores cannot address. Use smaller steps."
                )


def is_in_layer_of_step(dispatch: exec.DispatchOp) -> bool:
    return "tokens" in dispatch.program.largest and layer_number(dispatch) is not None


def size_to_suit(kernel: exec.KernelOp, own: list[exec.DispatchOp]) -> Any:
    """Its rows. But a layer that `hoist-take-rows` has narrowed goes by the step's tokens, as it would otherwise.

    Variants sum in different orders, and the logits must not depend on whether a drafter reads that layer's other rows.
    """
    rows = nn.shape_of(kernel.root.results[0])[0]
    return "tokens" if rows == "outputs" and all(map(is_in_layer_of_step, own)) else rows


def predicate_within(dispatch: exec.DispatchOp, size: str, least: int, most: int) -> Items | None:
    """Its predicate for a variant that takes this range of the size, or None if that variant never runs it."""
    if is_small_batch(dispatch.when):  # Then its other sizes are small too.
        if least == 1 and most >= SMALL_BATCH:
            return dispatch.when
        if least > SMALL_BATCH:
            return None
    return narrowed(dispatch.when, size, least, most)


def add_variants(
    kernel: exec.KernelOp, variants: list[Variant], own: list[exec.DispatchOp], names: Names
) -> list[exec.KernelOp | None]:
    """Give a kernel's `own` dispatches twins with other schedules, which take over for fewer rows.

    Gives each variant's kernel and then the usual one, or None where nothing dispatches it.
    """
    size, kernels = size_to_suit(kernel, own), list[exec.KernelOp | None]()
    starts = [1, *(variant.most_rows + 1 for variant in variants)]
    for least, variant in reversed(list(zip_longest(starts, variants))):
        most = variant.most_rows if variant else UNBOUNDED
        runs = {dispatch: when for dispatch in own if (when := predicate_within(dispatch, size, least, most))}
        twin = rescheduled(kernel, variant, names) if variant and runs else kernel
        kernels.insert(0, twin if runs else None)
        for dispatch, when in runs.items():
            Rewriter.insert_op(dispatch.but(callee=twin.sym_name, when=when), InsertPoint.before(dispatch))
    for dispatch in own:
        Rewriter.erase_op(dispatch)
    if own and kernels[-1] is None:
        Rewriter.erase_op(kernel)
    return kernels


def rescheduled(kernel: exec.KernelOp, variant: Variant, names: Names) -> exec.KernelOp:
    twin = kernel.clone()
    twin.sym_name = StringAttr(names.fresh(f"{kernel.sym_name.data}_{variant.suffix}"))
    twin.schedule = exec.Schedule(variant.tiling)
    Rewriter.insert_op(twin, InsertPoint.after(kernel))
    return twin


def schedule(kernel: exec.KernelOp, own: list[exec.DispatchOp], schedules: Schedules, names: Names) -> None:
    root, target = kernel.root, schedules.target
    usual = Variant(UNBOUNDED, "", overridden(root, target, schedules.tiling(root)))
    kernel.schedule = exec.Schedule(usual.tiling)
    if usual.tiling.staged:
        check_row_offsets(kernel, own)
    variants = [each._replace(tiling=overridden(root, target, each.tiling)) for each in schedules.variants(root)]
    while variants and variants[-1].tiling == usual.tiling:
        variants.pop()
    if variants and isinstance(nn.shape_of(root.results[0])[0], int):
        variants = []  # No predicate can tell fixed rows apart.
    kernels = add_variants(kernel, variants, own, names) if variants else [kernel]
    if tuner := TUNER.get():
        for tunable in tunables(schedules, [*variants, usual], kernels):
            tuner(tunable)


@dataclass(frozen=True)
class ChooseSchedule(ModulePass):
    name = "choose-schedule"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        schedules, names = schedules_of(op), Names(op)
        dispatches = defaultdict[str, list[exec.DispatchOp]](list)
        for dispatch in all_dispatches(op):
            dispatches[dispatch.callee.data].append(dispatch)
        for kernel in children(op, exec.KernelOp):
            if kernel.schedule is None and kernel.grid is None:
                schedule(kernel, dispatches[kernel.sym_name.data], schedules, names)
