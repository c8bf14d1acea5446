"""From any source to a running model."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from vyrec.driver.devices import device_of
from vyrec.driver.loading.artifacts import artifact_for, manifest_for
from vyrec.driver.loading.drafters import Drafters
from vyrec.driver.loading.fitting import check_fits, fitted, gets_large_steps
from vyrec.driver.loading.model import Model
from vyrec.driver.loading.own_drafter import (
    has_room_for_drafter,
    with_own_drafter,
    without_unused_drafter,
)
from vyrec.driver.loading.pending_weights import PendingWeights
from vyrec.driver.loading.text_check import TextCheck
from vyrec.driver.options import Options
from vyrec.driver.placement.residency import Residency
from vyrec.driver.sources.kinds import ArtifactSource, CheckpointSource, Source
from vyrec.driver.sources.opening import find_source, hub_source, refuse_unsupported
from vyrec.driver.sources.weights import check_has_weights
from vyrec.driver.targets import device_for
from vyrec.driver.terminal import notify, progress_bar
from vyrec.errors import Error
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.hub.names import HubName
from vyrec.runtime.step import step_of
from vyrec.runtime.weights import WeightSource

PathName = str | os.PathLike[str]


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
