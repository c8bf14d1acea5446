"""Opens a SOURCE in this order: resolve its name, read its headers, check it, and fetch its weights."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from vyrec.driver.config_file import read_config_file
from vyrec.driver.options import Options
from vyrec.driver.sources.kinds import ArtifactSource, CheckpointSource, IrSource, SizesSource, Source
from vyrec.driver.sources.lora import check_has_adapter, merging, merging_into_text
from vyrec.driver.sources.untrusted import NEVER, lies_in, refuse_installed_plugins_from, refuse_plugins_from
from vyrec.driver.targets import device_for
from vyrec.driver.terminal import notify
from vyrec.errors import CompileError, ConfigError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.draft_tensors import KINDS
from vyrec.formats.files import opened, read_text
from vyrec.formats.hub.names import HubName
from vyrec.formats.local_files import SOURCES, open_path
from vyrec.formats.model_folders import checkpoint_around, is_model_file, model_file_in
from vyrec.formats.peft.adapter import open_adapter
from vyrec.formats.safetensors.quantisation import CURE, QuantisationError
from vyrec.formats.sources import hub_name_of
from vyrec.runtime.artifact import is_artifact, read_artifact
from vyrec.targets import is_on_device
from vyrec.targets.table import find_backend

ARTIFACT_SUFFIX = ".vyrec"
IR_OPENINGS = (b"builtin.module", b'"builtin.module"', b"//")
STATED_TARGET = re.compile(r'vyrec\.target\s*=\s*"([^"]*)"')


def open_source(
    source: str | os.PathLike[str], options: Options, *, download: bool, runs: bool = False
) -> tuple[Source, Options]:
    """The source, and `options` completed by its config.toml. Only with `download` are a hub's weights fetched.

    Weights can take hours to arrive, so all else is tried first: with `runs`, also that a device runs the target.
    """
    found, options = find_source(source, options, weights=download)
    if options.revision and isinstance(found, ArtifactSource | IrSource):
        raise ConfigError(f"{found.name} is already compiled from one revision. Leave the option out.")
    if not isinstance(found, HubName):
        return found, options
    if not download:
        return hub_source(found, options, weights=False), options
    if runs or is_on_device(options.target):
        device_for(options)
    opened = hub_source(found, options, weights=True)
    if opened.download:
        from vyrec.driver.compiler import compile_manifest

        compile_manifest(opened, options)
    return fetched(opened), options


def find_source(source: str | os.PathLike[str], options: Options, *, weights: bool) -> tuple[Source | HubName, Options]:
    """Opens what lies on this machine, and never uses the network."""
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(f"The source is {source!r:.60}, not a path or a name. {SOURCES}")
    path = Path(os.path.expanduser(source))
    if path.suffix.lower() == ".toml" and os.path.isfile(path):
        found, options = configured_source(path, options, weights)
    else:
        found = hub_name_of(source) or local_source(source, weights)
    options = with_adapter(found, options).preferring(backend_named_by(found))
    if isinstance(found, HubName):
        if options.revision and found.revision not in (None, options.revision):
            raise ConfigError(f"{found} names another revision than {options.revision}. Leave one of the two out.")
        return replace(found, revision=found.revision or options.revision), options
    if options.revision and isinstance(found, CheckpointSource | SizesSource):
        raise ConfigError(f"revision is for a model on the hub, but {source} is on this machine. Leave it out.")
    return found, options


def backend_named_by(source: Source | HubName) -> str | None:
    text = source.artifact.manifest.target if isinstance(source, ArtifactSource) else ""
    if isinstance(source, IrSource) and (stated := STATED_TARGET.search(source.text)):
        text = stated[1]
    return backend.name if (backend := find_backend(text)) else None


def with_adapter(source: Source | HubName, options: Options) -> Options:
    if options.lora is None:
        return options
    adapter = open_adapter(Path(os.path.expanduser(options.lora)))
    match source:
        case ArtifactSource():
            check_has_adapter(source.name, source.artifact.manifest, adapter)
            return replace(options, lora=None)
        case IrSource():
            return merging_into_text(source.name, source.text, options, adapter)
        case CheckpointSource():  # Its tensors must still be these after the wait for the compiler.
            source.checkpoint.others[adapter.file] = adapter.tensors
    return merging(options, adapter)


def configured_source(path: Path, given: Options, weights: bool) -> tuple[Source | HubName, Options]:
    config = read_config_file(path)
    options = given.over(config.options.stated_in(str(path)))
    found: Source | HubName
    if config.source is None:
        found = SizesSource(str(path), config.sizes)
    elif os.path.isabs(config.source):
        found = local_source(config.source, weights)
    else:  # The working directory has no say in what a config's hub id means.
        found = HubName.of(config.source)
        found = replace(found, revision=given.revision or found.revision)
    names_its_folder = isinstance(found, CheckpointSource) and os.path.samefile(config.source or "", path.parent)
    if folder := checkpoint_around(path.parent) or names_its_folder and os.path.realpath(path.parent):
        refuse_plugins_from(Path(folder), path, config.options.plugins)
        if isinstance(found, ArtifactSource | IrSource) and lies_in(found.name, Path(folder)):
            raise ConfigError(
                f"{path} names the code {found.name}, which lies with the model in {folder}, and {NEVER}. "
                "If you made it, name it in place of the config, or move both to another folder."
            )
        if (draft := config.options.draft) and may_run_code(Path(draft)) and lies_in(draft, Path(folder)):
            raise ConfigError(
                f"{path} names the draft {draft}, which is no checkpoint and lies with the model in {folder}, and "
                f"{NEVER}. If you made it, name it with --draft, and take it out of the config."
            )
    for plugin in config.options.plugins:
        notify(f"{path} loads the plugin {plugin}")  # A stranger's config must not run code unseen.
    return found, options


@contextmanager
def naming_unknown_families() -> Iterator[None]:
    """Other weights would not help such a model. Plugins are not asked: their folder has not been checked yet."""
    try:
        yield
    except QuantisationError as error:
        from vyrec.models.families import FAMILIES

        if not isinstance(name := error.model_type, str) or ("hub", name) in FAMILIES:
            raise
        cure = f'Nor does it support the model_type "{name:.60}". Use another model, or a plugin and other weights.'
        raise ConfigError(str(error).removesuffix(CURE) + cure) from None


@naming_unknown_families()
def local_source(source: str | os.PathLike[str], weights: bool) -> Source:
    path = Path(os.path.expanduser(source))
    if not is_model_file(path.name):  # Whatever it holds, its name passes for data.
        if source and looks_compiled(path):
            return ArtifactSource(str(path), read_artifact(path))
        if looks_like_ir(path):
            return IrSource(str(path), read_text(path, CompileError))
        if source and is_artifact(path):
            notify(f"{path} is not opened as an artifact, because it holds {model_file_in(path)}.")
    checkpoint = open_path(source if isinstance(source, str) else path, weights=weights)
    refuse_installed_plugins_from(checkpoint.path.parent)
    return CheckpointSource(str(checkpoint.path), checkpoint)


@naming_unknown_families()
def hub_source(
    name: HubName, options: Options, *, weights: bool, check: Callable[[Checkpoint], None] = lambda _: None
) -> CheckpointSource:
    """`check` sees the config and the tokenizer before any file of weights is touched."""
    from vyrec.formats.hub.search import find_model  # Slow to import.

    model = find_model(name, weights=weights, notify=notify)
    if not options.draft and options.speculate in (None, "auto", *KINDS):
        model = model.with_drafts(needed=options.speculate in KINDS)
    checkpoint = model.metadata()
    is_pending = bool(model.missing(weights=True)) or not model.weight_files()
    if not weights:
        return CheckpointSource(str(model.snapshot.pinned), model.headers(), model if is_pending else None)
    if not is_pending:
        check(checkpoint := model.fetch())
        return CheckpointSource(str(model.snapshot.pinned), checkpoint)
    refuse_unsupported(checkpoint, options)
    model.prepare()
    check(checkpoint)
    return CheckpointSource(str(model.snapshot.pinned), model.headers(), model)


def fetched(source: CheckpointSource) -> CheckpointSource:
    return replace(source, checkpoint=source.download.fetch(), download=None) if source.download else source


def refuse_unsupported(checkpoint: Checkpoint, options: Options) -> None:
    """Also refuses plugins and passes that cannot be set up."""
    from vyrec.driver.compiler.toolchain import Toolchain  # A run from the compile cache does without the compiler.
    from vyrec.models import build_model

    with (toolchain := Toolchain(options)).active():
        _ = toolchain.plan
        build_model(checkpoint)


def may_run_code(path: Path) -> bool:
    if is_model_file(path.name) or not path.is_absolute():  # A config's other names are hub ids.
        return False
    return path.suffix.lower() == ".toml" or looks_compiled(path) or looks_like_ir(path)


def looks_compiled(path: Path) -> bool:
    """A folder that holds a model is never an artifact: its code would be a stranger's, or another model's."""
    return (path.suffix == ARTIFACT_SUFFIX and os.path.isdir(path) or is_artifact(path)) and not model_file_in(path)


def looks_like_ir(path: Path) -> bool:
    if not os.path.isfile(path) or path.suffix.lower() == ".json":  # A config may wrongly start with a comment.
        return False
    with opened(path) as data:
        return path.suffix.lower() == ".mlir" or data[:256].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(IR_OPENINGS)


def default_artifact_name(source: str) -> Path:
    """A folder's or a hub model's name keeps its dots: they are seldom a suffix."""
    if name := hub_name_of(source):
        parts = filter(None, (name.repository.partition("/")[2], name.revision, name.tag))
        return Path("-".join(parts).rstrip("/").replace("/", "-") + ARTIFACT_SUFFIX)
    path = Path(os.path.abspath(os.path.expanduser(source)))
    return Path((path.stem if os.path.isfile(path) or path.suffix == ARTIFACT_SUFFIX else path.name) + ARTIFACT_SUFFIX)
