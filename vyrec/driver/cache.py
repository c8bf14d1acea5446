"""The compile cache: one artifact for each distinct compile."""

import os
import shutil
from functools import cache
from importlib.metadata import version
from pathlib import Path

import platformdirs

import vyrec
from vyrec.driver.digests import digest, digest_config, digest_files, digest_index
from vyrec.driver.options import Options
from vyrec.driver.plugins import Plugin
from vyrec.driver.sources import CheckpointSource, Compilable, IrSource, SizesSource
from vyrec.driver.targets import target_for
from vyrec.driver.terminal import notify
from vyrec.errors import ArtifactError
from vyrec.runtime.artifact import Artifact, is_artifact, read_artifact, write_artifact
from vyrec.targets import describe

LIBRARIES = ("llvmlite", "numpy", "xdsl")


def cache_folder() -> Path:
    return Path(os.path.expanduser(os.environ.get("VYREC_CACHE") or platformdirs.user_cache_dir("vyrec")))


@cache
def compiler_digest() -> str:
    sources = sorted(Path(vyrec.__file__).parent.rglob("*.py"))
    return digest([digest_files(sources), *map(version, LIBRARIES)])


def source_digest(source: Compilable) -> str:
    """Neither the place of a checkpoint nor the values of its weights change the code."""
    match source:
        case CheckpointSource(checkpoint=checkpoint):
            return digest([digest_config(checkpoint), digest_index(checkpoint)])
        case SizesSource(sizes=sizes):
            return digest(sizes)
        case IrSource(text=text):
            return digest([text, str(describe("cpu"))])  # The text may name the target "cpu", or none.


def cache_entry(source: Compilable, options: Options, plugins: list[Plugin], suffix: str = ".vyrec") -> Path:
    settings = [options.target and str(target_for(options)), options.precision, options.weights, options.context]
    passes = [options.passes, sorted(options.disable_passes), [(plugin.digest, plugin.is_named) for plugin in plugins]]
    key = digest([compiler_digest(), source_digest(source), settings, passes])
    return cache_folder() / f"{key[:32]}{suffix}"


def fetch(entry: Path) -> Artifact | None:
    try:
        return read_artifact(entry)
    except ArtifactError:
        return None


def store(artifact: Artifact, entry: Path) -> None:
    """A cache that cannot be written costs time, but is no reason to fail."""
    try:
        if os.path.isdir(entry) and not is_artifact(entry):
            shutil.rmtree(entry, ignore_errors=True)
        write_artifact(artifact, entry)
    except ArtifactError:
        notify(f"the compile cache {entry.parent} cannot be written. Set VYREC_CACHE to another folder.")
