"""What a run holds besides its model. It is measured: this process takes the same steps, and watches itself grow."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from vyrec.driver.sources.kinds import ArtifactSource, CheckpointSource, Source
from vyrec.errors import Error
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.sources import open_checkpoint
from vyrec.runtime.cpu.code import Code
from vyrec.runtime.devices import open_device
from vyrec.targets import from_text
from vyrec.text.tokenizer import load_tokenizer


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def checkpoint_in(source: Source) -> Checkpoint | None:
    if isinstance(source, ArtifactSource) and (place := source.artifact.manifest.checkpoint):
        return open_checkpoint(place, weights=False)
    return source.checkpoint if isinstance(source, CheckpointSource) else None


class ProcessMemory:
    def __init__(self, source: Source) -> None:
        self.bytes = Counter(runtime=resident_bytes())
        self._held: list[object] = []
        # A part that a run could not load is no reason to refuse a plan.
        with suppress(Error):
            if checkpoint := checkpoint_in(source):
                with self.counting("tokenizer"):
                    self._held.append(load_tokenizer(checkpoint))
        if isinstance(source, ArtifactSource) and (target := from_text(source.artifact.manifest.target)).is_host:
            with self.counting("runtime"), suppress(Error):
                open_device(target, threads=1)  # It refuses code that this CPU cannot run.
                self._held.append(Code(source.artifact.code))

    @contextmanager
    def counting(self, part: str) -> Iterator[None]:
        before = resident_bytes()
        yield
        self.bytes[part] += max(resident_bytes() - before, 0)
