"""The placement that a run would choose on a machine."""

from dataclasses import dataclass, replace
from functools import partial

from vyrec.driver.loading.artifacts import manifest_for
from vyrec.driver.loading.fitting import fitted
from vyrec.driver.options import Options
from vyrec.driver.placement.experts import LEAST_CONTEXT, counts_for
from vyrec.driver.placement.layers import split, starts_for
from vyrec.driver.placement.residency import Residency
from vyrec.driver.sources.kinds import Source
from vyrec.runtime.budget import check_host, check_pieces, plan_budget
from vyrec.runtime.manifest import Entry, Manifest
from vyrec.runtime.step import step_of
from vyrec.tools.plan.figures import Machine
from vyrec.tools.plan.step_time import Batch, Stage


@dataclass(frozen=True)
class Placement:
    """Speeds are roofline bounds in tokens a second, at the start of the context."""

    shares: list[Residency]
    """One for each rank."""
    context: int
    decode: float
    prefill: float
    """With full steps, and all ranks at work."""
    disk_bytes_per_token: int
    """The fraction of the mapped experts that the memory cannot cache, if all are chosen equally often."""


def step_at(rank: int, manifest: Manifest) -> Entry:
    return manifest.stages[rank] if manifest.stages else step_of(manifest)


def stages_for(source: Source, options: Options, whole: Manifest, machine: Machine, ranks: int) -> list[Stage]:
    """As a run would compile them. Each of several `ranks` has such a machine."""
    if ranks > 1:
        options = split(options, starts_for(step_of(whole), [machine.device.available_memory()] * ranks))
    parted, stages = manifest_for(source, replace(options, context=None)), []
    for rank in range(len(parted.stages) or 1):
        manifest = manifest_for(
            source, fitted(source, options, parted, machine.device, own_step=partial(step_at, rank))
        )
        counts = counts_for(options, (parted, step_at(rank, parted)))
        stages.append(Stage(manifest, step_at(rank, manifest), machine, counts))
    return stages


def placement_of(stages: list[Stage], context: int | None) -> Placement:
    """It refuses what loading would."""

    def seconds(stage: Stage, tokens: int) -> float:
        return sum(stage.seconds(Batch([range(tokens)]), is_ideal=True).values()) / tokens

    device = stages[0].machine.device
    for stage in stages:
        check_host(stage.manifest.offloaded_by(stage.step), device.host)
    return Placement(
        shares=[stage.residency for stage in stages],
        context=(
            context := min(plan_budget(each.step, device, context, each.manifest.context).context for each in stages)
        ),
        decode=1 / sum(seconds(stage, 1) for stage in stages),
        prefill=1 / max(seconds(stage, min(stage.residency.batch, context)) for stage in stages),
        disk_bytes_per_token=sum(round(stage.disk_bytes(1)) for stage in stages),
    )


def as_placed(
    source: Source, options: Options, whole: Manifest, machine: Machine, ranks: int, largest: int, context: int
) -> tuple[list[Stage], Placement | None]:
    """There are no stages if the model cannot run. `largest` is the context that fits without a placement."""
    stages = [Stage(whole, step_of(whole), machine)]
    if ranks > 1 or largest < (options.context or LEAST_CONTEXT) or machine.device.is_accelerator:
        stages = stages_for(source, options, whole, machine, ranks)
    if len(stages) > 1 or stages[0].residency.remarks():
        return stages, placement_of(stages, options.context)
    if context <= largest:
        return stages, None
    check_pieces(step_of(whole), machine.device, None)
    return [], None
