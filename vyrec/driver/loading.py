"""From any source to a running model."""

import os
from collections.abc import Iterable
from dataclasses import replace

from vyrec.driver.artifacts import artifact_for
from vyrec.driver.digests import digest_config
from vyrec.driver.model import Model
from vyrec.driver.options import Options
from vyrec.driver.sources import ArtifactSource, CheckpointSource, SizesSource, Source, open_source, refuse_unsupported
from vyrec.driver.targets import device_for
from vyrec.driver.terminal import progress_bar
from vyrec.errors import ArtifactError, CheckpointError, DeviceError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.sources import open_checkpoint
from vyrec.runtime.budget import largest_context
from vyrec.runtime.devices import open_device
from vyrec.runtime.manifest import Manifest
from vyrec.runtime.step import step_of
from vyrec.runtime.weights import StoredWeights, WeightSource
from vyrec.targets import from_text

PathName = str | os.PathLike[str]


def load(
    source: PathName,
    *,
    target: str | None = None,
    device: int | str | None = None,
    precision: str | None = None,
    weights: str | None = None,
    context: int | None = None,
    threads: int | None = None,
    plugins: PathName | Iterable[PathName] = (),
    passes: str | Iterable[str] = (),
    disable_passes: str | Iterable[str] = (),
    progress: bool = False,
) -> Model:
    """Compile `source`, or reuse the compile cache, and load its weights.

    `source` is a config.toml, a Hugging Face folder, config.json or hub id, a GGUF file or an artifact. An option
    left out comes from the config.toml or the artifact, or else is: target "cpu", precision "fast", weights as
    stored, the longest context that fits the model and the memory, and a thread for each usable core.
    `device` picks a GPU for the target "vulkan", by its number or a part of its name; the default is a discrete one.
    `passes` adds passes or sets their options, and `disable_passes` leaves optional ones out.
    With `progress`, long work shows a bar on a terminal.
    """
    options = Options.checked(
        target=target,
        device=device,
        precision=precision,
        weights=weights,
        context=context,
        threads=threads,
        plugins=plugins,
        passes=passes,
        disable_passes=disable_passes,
    )
    return load_model(source, options, progress=progress)


def load_model(name: PathName, options: Options, *, progress: bool, stand_in: WeightSource | None = None) -> Model:
    """`stand_in` gives the weights of a source that has none."""
    source, options = open_source(name, options, download=True)
    # Whatever is sure to fail does so before the wait for the compiler.
    if options.target and not isinstance(source, ArtifactSource):
        device_for(options)
    if isinstance(source, CheckpointSource) and not source.checkpoint.tensors and stand_in is None:
        refuse_unsupported(source.checkpoint, options)  # Weights would not help.
    if isinstance(source, SizesSource | CheckpointSource):
        weights_of(source, source.checkpoint if isinstance(source, CheckpointSource) else None, stand_in)

    # One compile serves every context, unless an indexer's scratch memory is too small for it or leaves no room.
    artifact = artifact_for(source, replace(options, context=None), progress=progress)
    try:
        device = open_device(from_text(artifact.manifest.target), options.threads, options.device)
    except (ArtifactError, DeviceError) as error:
        raise type(error)(f"{source.name}: {error}") from None
    step = step_of(artifact.manifest)
    if options.context and step.limit_of("positions") and options.context > largest_context(step, device):
        artifact = artifact_for(source, options, progress=progress)
    size = step.weight_bytes
    checkpoint = checkpoint_of(source, artifact.manifest)
    weights = weights_of(source, checkpoint, stand_in)
    with progress_bar("loading weights", wanted=progress, total=size, unit="B", unit_scale=True) as bar:
        model = Model(artifact, weights, device, options.context, bar.update)
    model.checkpoint = None if weights is stand_in else checkpoint
    return model


def checkpoint_of(source: Source, manifest: Manifest) -> Checkpoint | None:
    if isinstance(source, CheckpointSource):
        return source.checkpoint
    if (place := manifest.checkpoint) is None:
        return None
    if os.path.isabs(place) and not os.path.exists(place):
        raise CheckpointError(
            f"{source.name} takes its weights from {place}, which is gone. Put it back, or compile from its new place."
        )
    checkpoint = open_checkpoint(place)
    if manifest.config_digest not in (None, digest_config(checkpoint)):
        raise ArtifactError(f"{checkpoint.path} has changed since {source.name} was compiled. Compile it again.")
    return checkpoint


def weights_of(source: Source, checkpoint: Checkpoint | None, stand_in: WeightSource | None) -> WeightSource:
    if checkpoint and checkpoint.tensors:
        return StoredWeights(checkpoint)
    if stand_in is None:
        raise CheckpointError(
            f"{source.name} has no weights, so it can be compiled and benchmarked, but not run. "
            "Use a folder with safetensors files, a GGUF file or a hub id; in a config.toml, name it as source."
        )
    return stand_in
