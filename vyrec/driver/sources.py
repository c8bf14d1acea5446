"""Tells the kinds of SOURCE apart."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vyrec.driver.config_file import read_config_file
from vyrec.driver.options import Options
from vyrec.driver.terminal import notify
from vyrec.errors import CompileError, ConfigError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.files import mapped, read_text
from vyrec.formats.sources import CONFIG, SOURCES, is_hub_id, open_checkpoint
from vyrec.runtime.artifact import Artifact, is_artifact, read_artifact

ARTIFACT_SUFFIX = ".vyrec"
IR_OPENINGS = (b"builtin.module", b'"builtin.module"', b"//")


@dataclass(frozen=True)
class CheckpointSource:
    name: str
    """An absolute path or a hub id, from which the checkpoint can be opened again."""
    checkpoint: Checkpoint


@dataclass(frozen=True)
class SizesSource:
    name: str
    sizes: dict[str, Any]


@dataclass(frozen=True)
class IrSource:
    name: str
    text: str


@dataclass(frozen=True)
class ArtifactSource:
    name: str
    artifact: Artifact


Compilable = CheckpointSource | SizesSource | IrSource
Source = Compilable | ArtifactSource


def open_source(source: str | os.PathLike[str], options: Options, *, download: bool) -> tuple[Source, Options]:
    """The source, and `options` completed by its config.toml. Only with `download` are a hub's weights fetched."""
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(f"The source is {source!r:.60}, not a path or a name. {SOURCES}")
    path = Path(os.path.expanduser(source))
    if path.suffix.lower() == ".toml" and os.path.isfile(path):
        config = read_config_file(path)
        for plugin in config.options.plugins:
            notify(f"{path} loads the plugin {plugin}")  # A stranger's config must not run code unseen.
        options = options.over(config.options.stated_in(str(path)))
        if config.source is None:
            return SizesSource(str(path), config.sizes), options
        return open_source(config.source, options, download=download)
    if source and looks_compiled(path):
        return ArtifactSource(str(path), read_artifact(path)), options
    if looks_like_ir(path):
        return IrSource(str(path), read_text(path, CompileError)), options
    if download and isinstance(source, str) and is_hub_id(source):
        return CheckpointSource(source, fetch_if_supported(source, options)), options
    checkpoint = open_checkpoint(source if isinstance(source, str) else path, weights=download)
    return CheckpointSource(str(checkpoint.path if os.path.exists(path) else source), checkpoint), options


def fetch_if_supported(model_id: str, options: Options) -> Checkpoint:
    """Weights can take hours to arrive, and a config or a GGUF header already tells whether they would be refused."""
    checkpoint = open_checkpoint(model_id, weights=False)
    if checkpoint.tensors and checkpoint.path.exists():
        return checkpoint
    refuse_unsupported(checkpoint, options)
    return open_checkpoint(model_id)


def refuse_unsupported(checkpoint: Checkpoint, options: Options) -> None:
    from vyrec.driver.toolchain import Toolchain  # A run from the compile cache does without the compiler.
    from vyrec.models import build_model

    with Toolchain(options).active():
        build_model(checkpoint)


def looks_compiled(path: Path) -> bool:
    named_so = path.suffix == ARTIFACT_SUFFIX and os.path.isdir(path) and not os.path.exists(path / CONFIG)
    return named_so or is_artifact(path)


def looks_like_ir(path: Path) -> bool:
    if not os.path.isfile(path) or path.suffix.lower() == ".json":  # A config may wrongly start with a comment.
        return False
    with mapped(path) as data:
        return path.suffix.lower() == ".mlir" or data[:256].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(IR_OPENINGS)


def default_artifact_name(source: str) -> Path:
    """A folder's or a hub model's name keeps its dots: they are seldom a suffix."""
    if is_hub_id(source):
        model_id, _, tag = source.partition(":")
        source = f"{model_id}-{tag.replace('/', '-')}" if tag else model_id
    path = Path(os.path.abspath(os.path.expanduser(source)))
    return Path((path.stem if os.path.isfile(path) or path.suffix == ARTIFACT_SUFFIX else path.name) + ARTIFACT_SUFFIX)
