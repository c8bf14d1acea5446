"""What a model would need, and how fast it would run on some machine, without touching its weights."""

import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from vyrec.driver.loading.artifacts import DEFAULTS, artifact_for, manifest_for
from vyrec.driver.loading.drafters import remark_on_smaller_model
from vyrec.driver.loading.own_drafter import has_room_for_drafter, with_own_drafter
from vyrec.driver.options import Options
from vyrec.driver.placement.experts import LEAST_CONTEXT
from vyrec.driver.sources.kinds import ArtifactSource, CheckpointSource, Compilable, IrSource, Source
from vyrec.driver.sources.weights import has_drafter
from vyrec.errors import ArtifactError, ConfigError, DeviceError
from vyrec.formats.indices import INDEX_FORMATS
from vyrec.runtime.budget import check_pieces, largest_context, pages_for, tokens_in, window_pages
from vyrec.runtime.device import Device
from vyrec.runtime.machine import show_bytes
from vyrec.runtime.manifest import Entry, Manifest, Weight
from vyrec.runtime.step import step_of
from vyrec.runtime.weights import pieces
from vyrec.targets import from_text, is_on_device
from vyrec.tools.bench.workload import Workload
from vyrec.tools.plan.devices import Given, planned_device, with_profile
from vyrec.tools.plan.process_memory import ProcessMemory

if TYPE_CHECKING:
    from vyrec.tools.plan.figures import Figure
    from vyrec.tools.plan.forecast import Forecast
    from vyrec.tools.plan.placement import Placement
    from vyrec.tools.roofline import Peaks

DRAFT_LAYERS = "nextn_predict_layers", "mtp_num_hidden_layers"
NOTHING_GIVEN, USUAL_WORKLOAD = Given(), Workload()


@dataclass(frozen=True)
class Memory:
    """In bytes, with one sequence that fills the context."""

    weights: int
    cache: int
    scratch: int
    runtime: int
    """Python and the libraries. Like the next two, they take none of a GPU's memory."""
    tokenizer: int
    compiler: int
    """A run from an artifact or from the compile cache does without it."""
    total: int
    available: int | None
    saved_states: int = 0
    """State checkpoints of sliding windows and recurrent states, from which a sequence can be rewound."""
    trails: int = 0
    """Its windows, open blocks and recurrent states, as one step needs them. They do not grow with the context."""
    tables_on_disk: int = 0
    """Engram's, which are no part of the total: a token reads a few of their rows from the checkpoint."""


@dataclass(frozen=True)
class Traffic:
    """The bytes that one decoded token reads, at the end of the context."""

    weights: int
    cache: int
    total: int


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
    try:
        device = planned_device(target, options, given)
    except (ArtifactError, DeviceError) as error:
        device, cure = None, f"To plan for another machine, give its --{'gpu-' * (not target.is_host)}memory."
        notes.append(f"Neither fit nor speed can be measured here. {str(error).partition('. ')[0]}. {cure}")
    if device and not (target.is_host or device.is_accelerator):
        notes.append(f"{device.name} is only software. To plan for a real GPU, give its --gpu-bandwidth.")
    largest = largest_context(step, device, isinstance(source, ArtifactSource | IrSource)) if device else None
    context = options.context or min(filter(None, (manifest.context, largest)), default=step.page_positions)
    if device and (most := tokens_in(step, device.largest_buffer)) < (options.context or manifest.context or 0):
        cap = show_bytes(device.largest_buffer)
        notes.append(f"The KV cache is one allocation, which the device caps at {cap}: at most {most:,} tokens.")
    if manifest.context and context > manifest.context:
        notes.append(f"The model was made for a context of {manifest.context:,}.")

    traffic, tables = traffic_of(step, context), tables_of(manifest, step)
    # The measurement makes machine code, and so brings in the rest of the compiler.
    with nullcontext() if isinstance(source, ArtifactSource) else process.counting("compiler"):
        from vyrec.tools.plan.figures import Machine
        from vyrec.tools.plan.forecast import forecast_for
        from vyrec.tools.plan.placement import placement_of, stages_for
        from vyrec.tools.plan.step_time import Stage

        machine = Machine(target, device, options, given, traffic.weights) if device else None
        speed = speed_of(step, traffic, machine.peaks) if machine else None
    fits, placement, stages = None if largest is None else context <= largest, None, list[Stage]()
    if machine:
        is_tight = (largest or 0) < (options.context or LEAST_CONTEXT)
        try:
            stages = [Stage(manifest, step, machine)]
            if ranks > 1 or is_tight or machine.device.is_accelerator:
                stages = stages_for(source, options, manifest, machine, ranks)
            if len(stages) > 1 or stages[0].residency.remarks():
                placement = placement_of(stages, options.context)
            elif fits:
                step = stages[0].step
            else:
                stages = []
                check_pieces(step, machine.device, None)
        except ConfigError as error:
            stages = []
            notes.append(f"It cannot be placed. {error}")
    forecast = forecast_for(stages, workload, placement.context if placement else context) if stages else None
    memory = memory_of(step, context, process if target.is_host else None, device)
    return Plan(
        target=manifest.target,
        device=device.name if device else None,
        precision=manifest.precision,
        weights=manifest.weights,
        kv_cache=manifest.kv_cache,
        context=context,
        parameters=(parameters := count_parameters(step, tables)),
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


def tables_of(manifest: Manifest, step: Entry) -> list[Weight]:
    """Each once, though a GPU's host has two programs on it."""
    weights = (weight for entry in (step, *manifest.offloaded_by(step)) for weight in entry.weights)
    return list({(weight.source, weight.first_row): weight for weight in weights if weight.is_table}.values())


def count_parameters(step: Entry, tables: Iterable[Weight] = ()) -> int:
    """Each stored tensor counts once, however many weights are cut from it or tied to it. Tables of indices do not."""
    return sum(
        {
            (weight.file, weight.source): math.prod(weight.stored_shape)
            * (weight.matrices if "{}" in weight.source else 1)
            for weight in (*step.weights, *tables)
            if weight.stored_format not in INDEX_FORMATS
        }.values()
    )


def traffic_of(step: Entry, context: int) -> Traffic:
    weights = sum(dispatch.weight_bytes for dispatch in step.dispatches)
    reads = [read for dispatch in step.dispatches for read in dispatch.cache_reads]
    cache = sum(read.row_bytes * min(context // read.ratio, read.most or context) for read in reads)
    if not (reads or step.state_pages):  # An older artifact does not list them, and reads its whole cache.
        cache = context * step.page_bytes // step.page_positions
    cache += sum(dispatch.state_bytes for dispatch in step.dispatches)
    return Traffic(weights, cache, weights + cache)


def memory_of(step: Entry, context: int, host: ProcessMemory | None, device: Device | None) -> Memory:
    """`host` is None for a GPU, whose memory is its own."""
    weights, cache = step.weight_bytes, math.ceil(context * step.pages_a_position) * step.page_bytes
    paged, trails = (pages * step.page_bytes for pages in (pages_for(step, context), window_pages(step)))
    scratch = max(step.arena_bytes, loading_peak(step) - weights - paged if host else 0)
    held = {part: host.bytes[part] if host else 0 for part in ("runtime", "tokenizer", "compiler")}
    process = sum(held.values())
    available = device.available_memory() + process if device else None  # This process holds that much already.
    parts = held | {"saved_states": paged - cache - trails, "trails": trails}
    return Memory(weights, cache, scratch, **parts, total=weights + paged + scratch + process, available=available)


def loading_peak(step: Entry) -> int:
    """Weights are packed in order, each from a piece of the checkpoint at a time."""
    read = (weight for weight in step.weights if not weight.mapped)
    return max((weight.offset + weight.size + sum(next(pieces(weight)).input_bytes) for weight in read), default=0)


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
