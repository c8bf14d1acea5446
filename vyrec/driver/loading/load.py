"""From any source to a running model."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

from vyrec.driver.loading.artifacts import artifact_for, is_cached, manifest_for
from vyrec.driver.loading.drafters import Drafters, remark_on_smaller_model
from vyrec.driver.loading.model import Model
from vyrec.driver.loading.own_drafter import fits_among, fits_on, with_own_drafter, without_unused_drafter
from vyrec.driver.loading.pending_weights import PendingWeights
from vyrec.driver.loading.text_check import TextCheck
from vyrec.driver.options import Options
from vyrec.driver.placement.experts import expansion_crowds_out, is_placed, placed
from vyrec.driver.placement.residency import Residency
from vyrec.driver.placement.step_size import with_large_steps
from vyrec.driver.sources.kinds import ArtifactSource, CheckpointSource, IrSource, Source
from vyrec.driver.sources.opening import find_source, hub_source, refuse_unsupported
from vyrec.driver.sources.weights import check_has_weights
from vyrec.driver.targets import adapter_for, backend_to_ask, device_for
from vyrec.driver.terminal import notify, progress_bar
from vyrec.errors import ArtifactError, ConfigError, DeviceError, Error
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.hub.names import HubName
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.budget import check_host, largest_context, plan_budget
from vyrec.runtime.device import Device
from vyrec.runtime.devices import open_device
from vyrec.runtime.manifest import Entry, Manifest
from vyrec.runtime.step import step_of
from vyrec.runtime.weights import WeightSource
from vyrec.targets import from_text, is_on_device

if TYPE_CHECKING:
    from vyrec.runtime.gpu.device import GpuDevice

PathName = str | os.PathLike[str]
USUALLY_FREE = 7 / 8
"""Of a GPU's memory, beside its driver and a desktop."""


def load(
    source: PathName,
    *,
    revision: str | None = None,
    target: str | None = None,
    device: int | str | None = None,
    precision: str | None = None,
    weights: str | None = None,
    kv_cache: str | None = None,
    lora: PathName | None = None,
    context: int | None = None,
    threads: int | None = None,
    plugins: PathName | Iterable[PathName] = (),
    passes: str | Iterable[str] = (),
    disable_passes: str | Iterable[str] = (),
    memory: int | str | None = None,
    gpu_memory: int | str | None = None,
    routing_counts: PathName | None = None,
    expert_cache: str | None = None,
    speculate: str | None = None,
    draft: PathName | None = None,
    tuned: bool | None = None,
    progress: bool = False,
) -> Model:
    """Compile `source`, or reuse the compile cache, and load its weights.

    `source` is a config.toml, a Hugging Face folder, config.json or hub id, a GGUF file or an artifact. An option
    left out comes from the config.toml or the artifact, or else is: target "cpu", precision "fast", weights as
    stored, the longest context that fits the model and the memory, and a thread for each usable core.
    `revision` is a branch, a git tag or a commit of a model on the hub.
    `kv_cache` is the KV cache's format: "q8_0", "fp4" for DeepSeek V4.1, or "auto", which follows the precision.
    `lora` is a PEFT adapter's folder, which is merged into the weights while they load.
    `device` picks a GPU for the target "cuda" or "vulkan", by its number or a part of its name; the default is a
    discrete one. Without a target, it and `gpu_memory` imply "vulkan".
    `passes` adds passes or sets their options, and `disable_passes` leaves optional ones out.
    `memory` and `gpu_memory` bound what is held, as "6GB"; routed experts that do not fit are placed elsewhere.
    `routing_counts` is a file from `vyrec routing`. A GPU that lacks room for all experts then keeps those used most.
    With `expert_cache="adaptive"` that set follows the routing, and so the logits' last bits depend on earlier feeds.
    `speculate` names the drafter for speculative decoding: "auto", "off", "lookup", "mtp", "dspark" or "model".
    `draft` is the drafter's own file, or a smaller model.
    With `tuned=False`, the compile leaves out the schedules that `vyrec tune` has stored.
    With `progress`, long work shows a bar on a terminal.
    """
    options = Options.checked(
        revision=revision,
        target=target,
        device=device,
        precision=precision,
        weights=weights,
        kv_cache=kv_cache,
        lora=lora,
        context=context,
        threads=threads,
        plugins=plugins,
        passes=passes,
        disable_passes=disable_passes,
        memory=memory,
        gpu_memory=gpu_memory,
        routing_counts=routing_counts,
        expert_cache=expert_cache,
        speculate=speculate,
        draft=draft,
        tuned=tuned,
    )
    return load_model(source, options, progress=progress)


def load_model(
    name: PathName,
    options: Options,
    *,
    progress: bool,
    stand_in: WeightSource | None = None,
    text: TextCheck | None = None,
    adapts: bool = True,
) -> Model:
    """`stand_in` gives the weights of a source that has none. A hub's weights come last, when nothing else can fail.

    Without `adapts`, an adaptive expert cache keeps its first experts.
    """
    source, options = with_own_drafter(*opened(name, options, stand_in, text), has_room_for_drafter)
    drafters = Drafters(source, options, partial(load_model, progress=progress), text)
    options = drafters.within_rest(options)
    # One compile serves every context, unless an indexer's scratch memory is too small for it or leaves no room.
    artifact, usual = None, replace(options, context=None)
    if not (options.memory or options.gpu_memory or gets_large_steps(source, options)):  # Or other code would run.
        artifact = artifact_for(source, usual, progress=progress)
    whole = artifact.manifest if artifact else manifest_for(source, usual)
    device = device_of(source, whole, options if adapts else replace(options, expert_cache=None))
    pending = PendingWeights(source, whole, options, stand_in, text)
    if (fitting := fitted(source, options, whole, device, pending.are_stored)) != usual or artifact is None:
        artifact = artifact_for(source, fitting, progress=progress)
    artifact = without_unused_drafter(artifact, options)
    residency = Residency.of(artifact.manifest, step := step_of(artifact.manifest))
    if pending.need_download:
        check_fits(artifact, step, device, options.context)
    weights = pending.fetch()
    for remark in residency.remarks():
        notify(f"{remark}.")
    if (options.routing_counts or options.expert_cache == "adaptive") and not residency.hot_experts:
        notify("no layer has its experts on both a GPU and the CPU, so there is no expert cache.")
    size = sum(entry.weight_bytes for entry in (step, *artifact.manifest.offloaded_by(step)))
    with progress_bar("loading weights", wanted=progress, total=size, unit="B", unit_scale=True) as bar:
        model = Model(artifact, weights, device, options.context, bar.update)
    model.compiled_from = source, fitting
    return drafters.hand_to(text.hand_to(model) if text else model)


def opened(
    name: PathName, options: Options, stand_in: WeightSource | None, text: TextCheck | None = None
) -> tuple[Source, Options]:
    """Whatever is sure to fail does so here, before the wait for the compiler. No weights are fetched."""
    source, options = find_source(name, options, weights=True)
    if options.target and not isinstance(source, ArtifactSource):
        device_for(options)

    def check_text(checkpoint: Checkpoint) -> None:
        try:
            if text:
                text.check(checkpoint)
        except Error:
            refuse_unsupported(checkpoint, options)  # Another tokenizer would not help.
            raise

    if isinstance(source, HubName):
        return hub_source(source, options, weights=True, check=check_text), options
    if stand_in is None:
        if isinstance(source, CheckpointSource) and not source.checkpoint.tensors:
            refuse_unsupported(source.checkpoint, options)  # Weights would not help.
        check_has_weights(source)
    if isinstance(source, CheckpointSource):
        check_text(source.checkpoint)
    return source, options


def check_fits(artifact: Artifact, step: Entry, device: Device, context: int | None) -> None:
    """What loading would refuse for the machine."""
    plan_budget(step, device, context, artifact.manifest.context)
    if host := artifact.manifest.host:
        open_device(from_text(host.target), device.threads)
        check_host(artifact.manifest.offloaded_by(step), device.host)


def device_of(source: Source, manifest: Manifest, options: Options, quota: int | None = None) -> Device:
    try:
        target = from_text(manifest.target)
        device = open_device(target, options.threads, options.device, options.memory, options.gpu_memory, quota)
        return (
            replace(cast("GpuDevice", device), adapts=True)
            if options.expert_cache == "adaptive" and not target.is_host
            else device
        )
    except (ArtifactError, DeviceError) as error:
        raise type(error)(f"{source.name}: {error}") from None


def fitted(
    source: Source,
    options: Options,
    whole: Manifest,
    device: Device,
    can_map: bool = True,
    own_step: Callable[[Manifest], Entry] = step_of,
) -> Options:
    """The options to compile with, so that the model fits and uses what is spare. `whole` has all but the context."""

    def compiled(options: Options) -> tuple[Manifest, Entry]:
        return (manifest := manifest_for(source, options)), own_step(manifest)

    step = own_step(whole)
    if options.context and step.limit_of("positions") and options.context > largest_context(step, device):
        whole, step = compiled(options)
        usual = options
    else:
        usual = replace(options, context=None)
    if not is_placeable(source):
        if options.routing_counts:
            raise ConfigError(f"{source.name} is already placed, so routing_counts cannot apply. Start from the model.")
        return usual
    if expansion_crowds_out(options, (whole, step), device):
        disabled = (*options.disable_passes, "expand-mla", "unpack-kv-pages")
        options, usual = replace(options, disable_passes=disabled), replace(usual, disable_passes=disabled)
        whole, step = compiled(usual)
    if (found := placed(options, (whole, step), compiled, device, can_map)) is not options:
        return found
    if isinstance(source, IrSource | ArtifactSource):  # They state their step's size.
        return usual
    room, cached = device.available_memory(), partial(is_cached, source)
    return with_large_steps(usual, (whole, step), options.context, compiled, device, room, cached)


def has_room_for_drafter(
    source: CheckpointSource,
    options: Options,
    whole: Manifest,
    ranks: int = 1,
    device_of: Callable[[Source, Manifest, Options], Device] = device_of,
) -> bool:
    """On so many machines with such a device. It has if there is no device to ask."""
    try:
        device = device_of(source, whole, options)
    except (ArtifactError, DeviceError):
        return True
    if ranks > 1:
        return fits_among([device.available_memory()] * ranks, options, whole)
    return fits_on(device, source, options, whole, fitted)


def with_drafter_in_budget(source: Source, options: Options) -> tuple[Source, Options]:
    """Without a stated budget, what is compiled does not depend on the memory that is free now."""
    has_budget = options.memory or options.gpu_memory
    source, options = with_own_drafter(source, options, has_room_for_drafter if has_budget else lambda *_: True)
    remark_on_smaller_model(options, notify)
    return source, options


def gets_large_steps(source: Source, options: Options) -> bool:
    """Whether the memory of a GPU that is here decides its step's size."""
    if isinstance(source, IrSource | ArtifactSource) or is_placed(options) or not is_on_device(options.target or "cpu"):
        return False
    try:
        return device_for(options).is_accelerator
    except DeviceError:
        return False


def for_artifact(source: Source, options: Options) -> Options:
    """Without a budget, steps suit the whole memory of the GPU that gives the profile, whatever is free now."""
    if options.memory or options.gpu_memory or not (backend_to_ask(options) and gets_large_steps(source, options)):
        return within_budget(source, options)

    def compiled(options: Options) -> tuple[Manifest, Entry]:
        return (manifest := manifest_for(source, options)), step_of(manifest)

    adapter = adapter_for(options)
    assert adapter is not None
    device, room = device_for(options), int(USUALLY_FREE * adapter.memory)
    return with_large_steps(options, compiled(options), options.context, compiled, device, room, lambda _: False)


def within_budget(source: Source, options: Options) -> Options:
    """Without a stated budget, what is compiled does not depend on the memory that is free now."""
    if not (options.memory or options.gpu_memory):
        if options.routing_counts:
            raise ConfigError("routing_counts needs gpu_memory here, which says how many experts the GPU can keep.")
        return options
    whole = manifest_for(source, replace(options, context=None))
    found = fitted(source, options, whole, device := device_of(source, whole, options))
    found = replace(found, context=found.context or options.context)
    plan_budget(step_of(manifest_for(source, found)), device, found.context, None)  # It refuses what is too large.
    return found


def is_placeable(source: Source) -> bool:
    if isinstance(source, IrSource):
        return "nn.moe" in source.text and "exec.program" not in source.text
    return not isinstance(source, ArtifactSource)
