"""The compile cache: one artifact for each distinct compile."""

import json
import os
import shutil
from dataclasses import astuple, dataclass
from pathlib import Path

from vyrec.driver.digests import compiler_digest, digest, digest_config, digest_index
from vyrec.driver.folders import cache_folder
from vyrec.driver.options import Options
from vyrec.driver.plugins.dependencies import Dependencies
from vyrec.driver.plugins.plugin import Plugin
from vyrec.driver.sources.kinds import CheckpointSource, Compilable, IrSource, SizesSource
from vyrec.driver.targets import target_for
from vyrec.driver.terminal import notify
from vyrec.driver.tuned import UNTUNED, Tuned
from vyrec.errors import ArtifactError
from vyrec.runtime.artifact import Artifact, is_artifact, read_artifact, write_artifact
from vyrec.runtime.publishing import replacing
from vyrec.targets import from_text


@dataclass(frozen=True)
class PluginEntry:
    """What plugins import is known only once they have run. So a list of it lies at `base`, and names the artifact."""

    base: Path
    plugins: list[Plugin]

    @property
    def listing(self) -> Path:
        return self.base.with_name(f"{self.base.name}.json")

    def folder_for(self, dependencies: list[Dependencies]) -> Path:
        return self.base.with_stem(digest([self.base.stem, dependencies])[:32])

    def current(self) -> Path | None:
        try:
            dependencies = [Dependencies(*map(dict, each)) for each in json.loads(self.listing.read_bytes())]
        except (OSError, ValueError, TypeError):
            return None
        folder = self.folder_for(dependencies)  # A damaged list names none.
        return folder if folder.exists() and all(each.are_current() for each in dependencies) else None

    def store(self, artifact: Artifact) -> None:
        dependencies = [each for plugin in self.plugins if (each := plugin.dependencies())]
        if len(dependencies) == len(self.plugins):
            write_entry(artifact, self.folder_for(dependencies))
            with replacing(self.listing) as file:
                json.dump(dependencies, file)


def source_digest(source: Compilable) -> str:
    """Neither the place of a checkpoint nor the values of its weights change the code."""
    match source:
        case CheckpointSource(checkpoint=checkpoint, drafter=drafter):
            parts = [digest_config(checkpoint), digest_index(checkpoint), drafter and drafter.kind]
            if drafter and (file := drafter.checkpoint):  # The code names a drafter's file.
                parts += [str(file.path), digest_config(file), digest_index(file)]
            return digest(parts)
        case SizesSource(sizes=sizes):
            return digest(sizes)
        case IrSource(text=text):
            return digest([text, str(from_text("cpu"))])  # The text may name the target "cpu", or none.


def cache_entry(
    source: Compilable, options: Options, plugins: list[Plugin], suffix: str = ".vyrec", tuned: Tuned = UNTUNED
) -> Path | PluginEntry:
    settings = [options.target and str(target_for(options)), options.precision, options.weights, options.context]
    settings += [options.kv_cache]
    passes = [options.passes, sorted(options.disable_passes), list(map(astuple, plugins))]
    key = digest([compiler_digest(), source_digest(source), settings, passes, tuned.digest])
    entry = cache_folder() / f"{key[:32]}{suffix}"
    return PluginEntry(entry, plugins) if plugins else entry


def fetch(entry: Path | PluginEntry) -> Artifact | None:
    try:
        folder = entry.current() if isinstance(entry, PluginEntry) else entry
        return read_artifact(folder) if folder else None
    except ArtifactError:
        return None


def store(artifact: Artifact, entry: Path | PluginEntry) -> None:
    """A cache that cannot be written costs time, but is no reason to fail."""
    try:
        entry.store(artifact) if isinstance(entry, PluginEntry) else write_entry(artifact, entry)
    except (ArtifactError, OSError):
        notify(f"the compile cache {cache_folder()} cannot be written. Set VYREC_CACHE to another folder.")


def write_entry(artifact: Artifact, folder: Path) -> None:
    if os.path.isdir(folder) and not is_artifact(folder):
        shutil.rmtree(folder, ignore_errors=True)
    write_artifact(artifact, folder)
