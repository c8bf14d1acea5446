"""Finds the options with which a model fits a device: its context, its placement and the size of its steps."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from vyrec.driver.devices import device_to_compile_for
from vyrec.driver.loading.artifacts import is_cached, manifest_for
from vyrec.driver.options import Options
from vyrec.driver.placement.experts import expansion_crowds_out, is_placed, placed
from vyrec.driver.placement.step_size import with_large_steps
from vyrec.driver.sources.kinds import ArtifactSource, IrSource, Source
from vyrec.driver.targets import adapter_for, backend_to_ask, device_for
from vyrec.errors import ConfigError, DeviceError
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.budget import check_host, largest_context, plan_budget
from vyrec.runtime.device import Device
from vyrec.runtime.devices import open_device
from vyrec.runtime.manifest import Entry, Manifest
from vyrec.runtime.step import step_of
from vyrec.targets import from_text, is_on_device

USUALLY_FREE = 7 / 8
"""Of a GPU's memory, beside its driver and a desktop."""


def sizes_of(
    source: Source, options: Options, own_step: Callable[[Manifest], Entry] = step_of
) -> tuple[Manifest, Entry]:
    return (manifest := manifest_for(source, options)), own_step(manifest)


def fitted(
    source: Source,
    options: Options,
    whole: Manifest,
    device: Device,
    can_map: bool = True,
    own_step: Callable[[Manifest], Entry] = step_of,
) -> Options:
    """The options to compile with, so that the model fits and uses what is spare. `whole` has all but the context."""
    compiled, step = partial(sizes_of, source, own_step=own_step), own_step(whole)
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
    adapter, compiled = adapter_for(options), partial(sizes_of, source)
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
    found = fitted(source, options, whole, device := device_to_compile_for(source, whole, options))
    found = replace(found, context=found.context or options.context)
    plan_budget(step_of(manifest_for(source, found)), device, found.context, None)  # It refuses what is too large.
    return found


def is_placeable(source: Source) -> bool:
    if isinstance(source, IrSource):
        return "nn.moe" in source.text and "exec.program" not in source.text
    return not isinstance(source, ArtifactSource)


def check_fits(artifact: Artifact, step: Entry, device: Device, context: int | None) -> None:
    """What loading would refuse for the machine."""
    plan_budget(step, device, context, artifact.manifest.context)
    if host := artifact.manifest.host:
        open_device(from_text(host.target), device.threads)
        check_host(artifact.manifest.offloaded_by(step), device.host)
