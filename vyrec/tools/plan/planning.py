"""What a model would need, and how fast it would run on some machine, without touching its weights."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from vyrec.driver.loading.artifacts import DEFAULTS, artifact_for, manifest_for
from vyrec.driver.loading.drafters import remark_on_smaller_model
from vyrec.driver.loading.own_drafter import has_room_for_drafter, with_own_drafter
from vyrec.driver.options import Options
from vyrec.driver.sources.kinds import ArtifactSource, CheckpointSource, Compilable, IrSource, Source
from vyrec.driver.sources.weights import has_drafter
from vyrec.errors import ArtifactError, ConfigError, DeviceError
from vyrec.runtime.budget import largest_context, tokens_in
from vyrec.runtime.device import Device
from vyrec.runtime.machine import show_bytes
from vyrec.runtime.manifest import Entry, Manifest
from vyrec.runtime.step import step_of
from vyrec.targets import Target, from_text, is_on_device
from vyrec.tools.bench.workload import Workload
from vyrec.tools.plan.devices import Given, planned_device, with_profile
from vyrec.tools.plan.footprint import Memory, Traffic, count_parameters, memory_of, tables_of, traffic_of
from vyrec.tools.plan.process_memory import ProcessMemory

if TYPE_CHECKING:
    from vyrec.tools.plan.figures import Figure
    from vyrec.tools.plan.forecast import Forecast
    from vyrec.tools.plan.placement import Placement
    from vyrec.tools.roofline import Peaks

DRAFT_LAYERS = "nextn_predict_layers", "mtp_num_hidden_layers"
NOTHING_GIVEN, USUAL_WORKLOAD = Given(), Workload()


@dataclass(frozen=True)
class Speed:
    """Roofline bounds. A run reaches a fraction of them, which `vyrec bench` measures."""

    bytes_per_second: float
    decode: float
    """Tokens a second, with an empty cache."""
    decode_at_context: float
    prefill: float


@dataclass(frozen=True)
class Plan:
    """What depends on the device is None if none here runs the target, and none is described."""

    target: str
    device: str | None
    precision: str
    weights: str | None
    kv_cache: str
    context: int
    parameters: int
    active_parameters: int
    """That one token reads: its own experts, and one row of the embedding."""
    memory: Memory
    fits: bool | None
    largest_context: int | None
    """That fits beside the weights."""
    bytes_per_token: Traffic
    speed: Speed | None
    notes: list[str]
    cache_per_token: float = 0.0
    """In bytes, without sliding-window caches and their state checkpoints."""
    compiled_context: int | None = None
    """The most that its indexer takes, if it has one."""
    placement: "Placement | None" = None
    """How a run would make it fit. All else describes the model as it is compiled without that."""
    step_tokens: int = 0
    """The most that a step of a run takes."""
    machine: "dict[str, Figure]" = field(default_factory=dict)
    """The figures that it rests on."""
    forecast: "Forecast | None" = None
    """None too if the model cannot run there."""


def plan_for(
    source: Source, options: Options, ranks: int = 1, given: Given = NOTHING_GIVEN, workload: Workload = USUAL_WORKLOAD
) -> Plan:
    process, remarks = ProcessMemory(source), list[str]()
    if isinstance(source, ArtifactSource):
        manifest = artifact_for(source, options).manifest
    else:
        with process.counting("compiler"):
            source, options, manifest = as_compiled(source, options, ranks, given, remarks.append)
    remark_on_smaller_model(options, remarks.append)
    step, target, notes = step_of(manifest), from_text(manifest.target), notes_on(source, manifest, remarks)
    device = device_noted(target, options, given, notes.append)
    largest = largest_context(step, device, isinstance(source, ArtifactSource | IrSource)) if device else None
    context = options.context or min(filter(None, (manifest.context, largest)), default=step.page_positions)
    notes += notes_on_context(manifest, device, options.context, context)
    traffic, tables = traffic_of(step, context), tables_of(manifest, step)
    # The measurement makes machine code, and so brings in the rest of the compiler.
    with nullcontext() if isinstance(source, ArtifactSource) else process.counting("compiler"):
        from vyrec.tools.plan.figures import Machine
        from vyrec.tools.plan.forecast import forecast_for
        from vyrec.tools.plan.placement import as_placed
        from vyrec.tools.plan.step_time import Stage

        machine = Machine(target, device, options, given, traffic.weights) if device else None
        speed = speed_of(step, traffic, machine.peaks) if machine else None
    fits, placement, stages = None if largest is None else context <= largest, None, list[Stage]()
    if machine:
        try:
            stages, placement = as_placed(source, options, manifest, machine, ranks, largest or 0, context)
        except ConfigError as error:
            notes.append(f"It cannot be placed. {error}")
    step = stages[0].step if stages and not placement else step
    forecast = forecast_for(stages, workload, placement.context if placement else context) if stages else None
    memory = memory_of(step, context, process if target.is_host else None, device)
    return Plan(
        target=manifest.target,
        device=device.name if device else None,
        precision=manifest.precision,
        weights=manifest.weights,
        kv_cache=manifest.kv_cache,
        context=context,
        parameters=(parameters := count_parameters(step, *manifest.offloaded_by(step))),
        # A tied embedding's row is read twice.
        active_parameters=min(sum(dispatch.parameters for dispatch in step.dispatches), parameters),
        memory=replace(memory, tables_on_disk=sum(table.size for table in tables)),
        fits=fits,
        largest_context=largest,
        bytes_per_token=traffic,
        speed=speed,
        placement=placement,
        notes=notes,
        cache_per_token=step.page_bytes * step.pages_a_position,
        compiled_context=step.limit_of("positions"),
        step_tokens=min(share.batch for share in placement.shares) if placement else step.bounds["tokens"],
        machine=machine.figures if machine else {},
        forecast=forecast,
    )


def device_noted(target: Target, options: Options, given: Given, note: Callable[[str], None]) -> Device | None:
    try:
        device = planned_device(target, options, given)
    except (ArtifactError, DeviceError) as error:
        cure = f"To plan for another machine, give its --{'gpu-' * (not target.is_host)}memory."
        note(f"Neither fit nor speed can be measured here. {str(error).partition('. ')[0]}. {cure}")
        return None
    if not (target.is_host or device.is_accelerator):
        note(f"{device.name} is only software. To plan for a real GPU, give its --gpu-bandwidth.")
    return device


def as_compiled(
    source: Compilable, options: Options, ranks: int, given: Given, remark: Callable[[str], None]
) -> tuple[Compilable, Options, Manifest]:
    """The whole model, with its drafter if a run would take that."""
    from vyrec.driver.compiler import compile_manifest

    def device_of(source: Source, manifest: Manifest, options: Options) -> Device:
        return planned_device(from_text(manifest.target), options, given)

    if not isinstance(source, IrSource):
        options = with_profile(options, given)
    fits = partial(has_room_for_drafter, ranks=ranks, device_of=device_of)
    source, options = with_own_drafter(source, options, fits, download=False, remark=remark)
    if is_on_device(options.target):  # No memory of the compiler's counts there, so the cache may answer.
        return source, options, manifest_for(source, options)
    whole = options if isinstance(source, IrSource) else options.over(DEFAULTS)
    return source, options, compile_manifest(source, whole)


def speed_of(step: Entry, traffic: Traffic, peaks: "Peaks") -> Speed:
    return Speed(
        bytes_per_second=peaks.bytes_per_second,
        decode=peaks.bandwidth / max(traffic.weights, 1),
        decode_at_context=peaks.bytes_per_second / max(traffic.total, 1),
        prefill=1 / peaks.prefill_seconds(step.dispatches),
    )


def notes_on(source: Source, manifest: Manifest, remarks: list[str]) -> list[str]:
    """Where the published checkpoint is not what the plan describes. `remarks` say why a drafter was left out."""
    notes = [remark[0].upper() + remark[1:] for remark in remarks]
    if has_drafter(manifest):
        notes.append("The parameters and the memory include the model's drafter. The speeds are without speculation.")
    if not isinstance(source, CheckpointSource):
        return notes
    config = source.checkpoint.metadata
    if source.download and not source.checkpoint.tensors:
        notes.append(
            "No safetensors headers could be read, so the weights count in the formats that the config states."
        )
    if not (source.drafter or remarks) and any(key.endswith(DRAFT_LAYERS) and layers for key, layers in config.items()):
        notes.append("The layers that predict further tokens are neither loaded nor counted.")
    return notes


def notes_on_context(manifest: Manifest, device: Device | None, asked: int | None, context: int) -> Iterator[str]:
    if device and (most := tokens_in(step_of(manifest), device.largest_buffer)) < (asked or manifest.context or 0):
        cap = show_bytes(device.largest_buffer)
        yield f"The KV cache is one allocation, which the device caps at {cap}: at most {most:,} tokens."
    if manifest.context and context > manifest.context:
        yield f"The model was made for a context of {manifest.context:,}."
