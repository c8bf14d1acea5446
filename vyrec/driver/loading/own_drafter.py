"""Decides whether a model is compiled with its own drafter. Under `auto` that must work, and fit in memory."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from vyrec.driver.loading.artifacts import manifest_for
from vyrec.driver.loading.drafters import smaller_model_in
from vyrec.driver.options import Options
from vyrec.driver.placement.experts import LEAST_CONTEXT
from vyrec.driver.placement.residency import Residency
from vyrec.driver.sources.kinds import CheckpointSource, Source
from vyrec.driver.sources.own_drafter import is_optional, with_asked_drafter, without_drafter
from vyrec.driver.terminal import notify
from vyrec.errors import ConfigError, Error
from vyrec.formats.draft_tensors import KINDS
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.budget import check_host, largest_context, pages_for
from vyrec.runtime.device import Device
from vyrec.runtime.manifest import Manifest
from vyrec.runtime.step import step_of

Opened = TypeVar("Opened", bound=Source)
Fits = Callable[[CheckpointSource, Options, Manifest], bool]
"""Takes a source with its drafter, and the manifest of the whole."""
Fitted = Callable[[Source, Options, Manifest, Device], Options]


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
    remark(f"the model's drafter is left out, to save memory. To have it anyway, use --speculate {asked.drafter.kind}.")
    return plain, options


def without_unused_drafter(artifact: Artifact, options: Options) -> Artifact:
    """One that was compiled in need not be loaded."""
    is_unused = options.speculate in ("off", "lookup") or smaller_model_in(options)
    return replace(artifact, manifest=artifact.manifest.without(KINDS)) if is_unused else artifact


def least_context(manifest: Manifest, options: Options) -> int:
    return options.context or min(manifest.context or LEAST_CONTEXT, LEAST_CONTEXT)


def fits_on(device: Device, source: CheckpointSource, options: Options, whole: Manifest, fitted: Fitted) -> bool:
    """It must not be why experts leave a GPU, and none may have to stay on disk."""

    def holds(manifest: Manifest) -> bool:
        return largest_context(step_of(manifest), device, is_compiled=False) >= least_context(whole, options)

    def placed(source: Source) -> Manifest:
        return manifest_for(
            source, fitted(source, options, manifest_for(source, replace(options, context=None)), device)
        )

    if holds(whole):
        return True
    try:
        manifest, plain = placed(source), placed(without_drafter(source))
        check_host(manifest.offloaded_by(step_of(manifest)), device.host)
    except ConfigError:
        return False
    own, without = (Residency.of(each, step_of(each)) for each in (manifest, plain))
    return holds(manifest) and not own.mapped_layers and bool(own.host_layers) <= bool(without.host_layers)


def fits_among(memories: list[int], options: Options, whole: Manifest) -> bool:
    """On ranks with so many bytes each."""
    steps, context = whole.stages or [step_of(whole)], least_context(whole, options)
    held = sum(step.weight_bytes + pages_for(step, context) * step.page_bytes for step in steps)
    return held + len(memories) * max(step.arena_bytes for step in steps) <= sum(memories)
