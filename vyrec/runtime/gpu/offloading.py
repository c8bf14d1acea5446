"""All that a loaded model has on the host's side of its GPU."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from vyrec.runtime.cpu.executable import CpuExecutable
from vyrec.runtime.gpu.expert_cache import ExpertCache
from vyrec.runtime.gpu.handover import Mailbox
from vyrec.runtime.gpu.host_calls import HostCall, Sizes
from vyrec.runtime.gpu.streaming import Slice
from vyrec.runtime.gpu.upload import Upload
from vyrec.runtime.manifest import Entry
from vyrec.runtime.steady_time import one_off


@dataclass
class Offloading:
    """One serves all programs that share their memory."""

    host: CpuExecutable | None = None
    """Any of the host's programs. They share their files."""
    calls: dict[str, list[HostCall]] = field(default_factory=dict)
    slices: dict[str, list[Slice]] = field(default_factory=dict)
    """Both by the GPU's program."""
    upload: Upload | None = None
    mailbox: Mailbox | None = None
    cache: ExpertCache | None = None
    """Only if it adapts."""

    def stops_of(self, entry: Entry, sizes: Sizes) -> tuple[list[HostCall], list[Slice]]:
        """Those of a run with these sizes."""
        calls, slices = self.calls.get(entry.name, ()), self.slices.get(entry.name, ())
        return [each for each in calls if each.condition.holds(sizes)], [
            each for each in slices if each.condition.holds(sizes)
        ]

    def streaming(self, slices: Sequence[Slice]) -> AbstractContextManager[None]:
        """In its `with`, each `bring_slice` brings the next of them."""
        if not (slices and self.upload):
            return nullcontext()
        with one_off():
            for each in slices:
                each.batches = each.batches or self.upload.batches_of(each.weights)
        return self.upload.feeding([each.batches or [] for each in slices])

    def bring_slice(self) -> None:
        if self.upload:  # A program that was loaded without weights has none.
            self.upload.submit_next()

    def clear(self) -> None:
        self.host = self.upload = self.mailbox = self.cache = None
        self.calls, self.slices = {}, {}
