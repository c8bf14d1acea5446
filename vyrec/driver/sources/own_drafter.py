"""Turns the options `speculate` and `draft` into the drafter that is compiled with a model, if any."""

from dataclasses import replace

from vyrec.driver.options import Options
from vyrec.driver.sources.kinds import CheckpointSource, OwnDrafter, Source
from vyrec.errors import ConfigError, Error
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.draft_tensors import KINDS, drafter_in, is_drafter_for
from vyrec.formats.sources import open_checkpoint


def with_asked_drafter(source: Source, options: Options, *, download: bool) -> tuple[Source, Options]:
    """The options lose a `draft` that is compiled in. What they keep is a smaller model."""
    if (name := options.speculate or "auto") not in ("auto", *KINDS):
        return source, options
    target = source.checkpoint if isinstance(source, CheckpointSource) else None
    try:
        file = open_checkpoint(options.draft, weights=False, drafts=True) if options.draft else None
    except Error:
        if name == "auto":  # A smaller model may be any source. If it is none, loading it says why.
            return source, options
        raise
    if file and name == "auto" and not is_drafter_for(file, target):
        return source, options
    if not isinstance(source, CheckpointSource):
        if file:
            raise ConfigError(
                f"{options.draft} is a drafter that is compiled with its model, but {source.name} is no checkpoint. "
                "Leave draft out, or give both to vyrec compile."
            )
        return source, options
    if options.draft and download:
        file = with_weights(options.draft)
    kind = drafter_in(file or source.checkpoint) if name == "auto" else name
    return replace(source, drafter=OwnDrafter(kind, file) if kind else None), replace(options, draft=None)


def with_weights(draft: str) -> Checkpoint:
    if not (checkpoint := open_checkpoint(draft, drafts=True)).tensors:
        raise ConfigError(f"The draft {draft} has no weights. Use a folder with safetensors files, or a GGUF file.")
    return checkpoint


def is_optional(source: CheckpointSource, options: Options) -> bool:
    """Whether nobody has asked for its drafter by name or by file."""
    return source.drafter is not None and source.drafter.checkpoint is None and options.speculate not in KINDS


def without_drafter(source: CheckpointSource) -> CheckpointSource:
    return replace(source, drafter=None, download=source.download and replace(source.download, has_drafts=False))
