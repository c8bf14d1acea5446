"""From any source to an artifact: its own, the cache's or a new one."""

from dataclasses import replace
from typing import TYPE_CHECKING

from vyrec.driver import cache
from vyrec.driver.digests import digest_config
from vyrec.driver.options import Options
from vyrec.driver.plugins.plugin import plugins_for
from vyrec.driver.sources.kinds import ArtifactSource, CheckpointSource, Compilable, IrSource, Source
from vyrec.driver.sources.opening import STATED_TARGET
from vyrec.driver.targets import accepts
from vyrec.driver.terminal import status
from vyrec.driver.tuned import Tuned, tuned_for
from vyrec.errors import ArtifactError
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.manifest import Manifest
from vyrec.targets import from_text

if TYPE_CHECKING:
    from vyrec.passes.instruments import Instruments

DEFAULTS = Options(target="cpu", precision="fast")


def artifact_for(
    source: Source,
    options: Options,
    *,
    reuse: bool = True,
    progress: bool = False,
    instruments: "Instruments | None" = None,
) -> Artifact:
    if isinstance(source, ArtifactSource):
        check_agrees(source, options)
        return with_manifest(source.artifact, context=options.context or source.artifact.manifest.context)
    if not isinstance(source, IrSource):
        options = options.over(DEFAULTS)
    tuned = tuned_for_source(source, options)  # Read once, as a search may store others meanwhile.
    entry = cache.cache_entry(source, options, plugins_for(options.plugins), tuned=tuned)
    artifact = cache.fetch(entry) if reuse else None
    if artifact is None:
        with status("compiling", wanted=progress):
            from vyrec.driver.compiler import compile_source

            artifact = compile_source(source, options, instruments, tuned)
        cache.store(artifact, entry)
    return pointing_to(source, artifact)


def manifest_for(source: Source, options: Options) -> Manifest:
    """A manifest with all sizes, which takes a fraction of a compile."""
    if isinstance(source, ArtifactSource):
        return artifact_for(source, options).manifest
    options = options if isinstance(source, IrSource) else options.over(DEFAULTS)
    entry = cache.cache_entry(source, options, plugins_for(options.plugins), ".manifest")
    if (artifact := cache.fetch(entry)) is None:
        from vyrec.driver.compiler import compile_manifest

        cache.store(artifact := Artifact(compile_manifest(source, options), b""), entry)
    return pointing_to(source, artifact).manifest


def is_cached(source: Compilable, options: Options) -> bool:
    tuned = tuned_for_source(source, options := options.over(DEFAULTS))
    return cache.fetch(cache.cache_entry(source, options, plugins_for(options.plugins), tuned=tuned)) is not None


def tuned_for_source(source: Compilable, options: Options) -> Tuned:
    stated = STATED_TARGET.search(source.text) if isinstance(source, IrSource) else None
    return tuned_for(replace(options, target=stated[1]) if stated and not options.target else options)


def pointing_to(source: Source, artifact: Artifact) -> Artifact:
    if isinstance(source, CheckpointSource):  # Equal checkpoints in other places share the entry.
        return with_manifest(artifact, checkpoint=source.name, config_digest=digest_config(source.checkpoint))
    return artifact


def with_manifest(artifact: Artifact, **changes: object) -> Artifact:
    return replace(artifact, manifest=artifact.manifest.model_copy(update=changes))


def check_agrees(source: ArtifactSource, options: Options) -> None:
    """What was compiled in cannot be changed. The target "cpu" accepts any code that this machine runs."""
    manifest = source.artifact.manifest
    if options.plugins or options.passes or options.disable_passes:
        raise ArtifactError(
            f"{source.name} is already compiled, so no plugin or pass applies. Compile its source with them."
        )
    built_for = from_text(manifest.target)
    suits = built_for.is_host if options.target == "cpu" else accepts(options, built_for)
    target = None if suits else options.target
    settings = {"target": target, "precision": options.precision, "weights": options.weights}
    for name, asked in (settings | {"kv_cache": options.kv_cache}).items():
        if asked is not None and asked != (compiled := getattr(manifest, name)):
            raise ArtifactError(
                f"{source.name} was compiled with {name} {compiled or 'as stored'}, not {getattr(options, name)}. "
                "Leave the option out, or compile its source again with it."
            )
