"""Decides whether a model is compiled with its own drafter. Under `auto` that must work, and fit in memory."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from vyrec.driver.devices import device_of, device_to_compile_for
from vyrec.driver.loading.artifacts import manifest_for
from vyrec.driver.loading.drafters import remark_on_smaller_model, smaller_model_in
from vyrec.driver.loading.fitting import fitted
from vyrec.driver.options import Options
from vyrec.driver.placement.experts import LEAST_CONTEXT
from vyrec.driver.placement.residency import Residency
from vyrec.driver.sources.kinds import CheckpointSource, Source
from vyrec.driver.sources.own_drafter import is_optional, with_asked_drafter, without_drafter
from vyrec.driver.terminal import notify
from vyrec.errors import ArtifactError, ConfigError, DeviceError, Error
from vyrec.formats.draft_tensors import KINDS
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.budget import check_host, largest_context, pages_for
from vyrec.runtime.device import Device
from vyrec.runtime.manifest import Manifest
from vyrec.runtime.step import step_of

Opened = TypeVar("Opened", bound=Source)
Fits = Callable[[CheckpointSource, Options, Manifest], bool]
"""Takes a source with its drafter, and the manifest of the whole."""


def with_own_drafter(
    source: Opened, options: Options, fits: Fits, *, download: bool = True, remark: Callable[[str], None] = notify
) -> tuple[Opened | CheckpointSource, Options]:
    asked, options = with_asked_drafter(source, options, download=download)
    if not isinstance(asked, CheckpointSource):
        return source, options
    if not asked.drafter or not is_optional(asked, options):
        return asked, options
    plain, usual = without_drafter(asked), replace(options, context=None)
    try:
        whole = manifest_for(asked, usual)
    except Error as error:
        manifest_for(plain, usual)  # The fault may be the model's.
        remark(f"the model's drafter is left out. {error}")
        return plain, options
    if fits(asked, options, whole):
        return asked, options
    cure = f"use a shorter --context, or --speculate {asked.drafter.kind}"
    remark(f"the model's drafter is left out, to save memory. To have it, {cure}.")
    return plain, options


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
    return fits_on(device, source, options, whole)


def with_drafter_in_budget(source: Source, options: Options) -> tuple[Source, Options]:
    """Without a stated budget, what is compiled does not depend on the memory that is free now."""
    has_room = partial(has_room_for_drafter, device_of=device_to_compile_for)
    has_budget = options.memory or options.gpu_memory
    source, options = with_own_drafter(source, options, has_room if has_budget else lambda *_: True)
    remark_on_smaller_model(options, notify)
    return source, options


def without_unused_drafter(artifact: Artifact, options: Options) -> Artifact:
    """One that was compiled in need not be loaded."""
    is_unused = options.speculate in ("off", "lookup") or smaller_model_in(options)
    return replace(artifact, manifest=artifact.manifest.without(KINDS)) if is_unused else artifact


def wanted_context(manifest: Manifest, options: Options) -> int:
    return options.context or manifest.context or LEAST_CONTEXT


def fits_on(device: Device, source: CheckpointSource, options: Options, whole: Manifest) -> bool:
    """The model must keep its context, the places of its experts and the size of its steps, and so its answers."""
    wanted = wanted_context(whole, options)

    def context(manifest: Manifest) -> int:
        return min(largest_context(step_of(manifest), device, is_compiled=False), wanted)

    def placed(source: Source) -> Manifest:
        usual = manifest_for(source, replace(options, context=None))
        return manifest_for(source, fitted(source, options, usual, device))

    def traits(manifest: Manifest) -> tuple[object, ...]:
        found = Residency.of(manifest, step_of(manifest))
        offloaded = set(found.host_layers) & set(Residency.of(plain, step_of(plain)).layers)
        hot = found.hot_experts if options.expert_cache != "adaptive" else None
        return context(manifest), found.batch, offloaded, offloaded and (found.stream_from, hot)

    if context(whole) == wanted and not step_of(whole).launches:
        return True
    try:
        manifest, plain = placed(source), placed(without_drafter(source))
        check_host(manifest.offloaded_by(step_of(manifest)), device.host)
    except ConfigError:
        return False
    is_on_disk = bool(Residency.of(manifest, step_of(manifest)).mapped_layers)
    return context(manifest) > 0 and traits(manifest) == traits(plain) and not is_on_disk


def fits_among(memories: list[int], options: Options, whole: Manifest) -> bool:
    """On ranks with so many bytes each."""
    steps, context = whole.stages or [step_of(whole)], wanted_context(whole, options)
    held = sum(step.weight_bytes + pages_for(step, context) * step.page_bytes for step in steps)
    return held + len(memories) * max(step.arena_bytes for step in steps) <= sum(memories)
