"""All that a loaded model has on the host's side of its GPU."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain

from vyrec.runtime.abi import SEND_KERNEL
from vyrec.runtime.cpu.executable import CpuExecutable
from vyrec.runtime.device import Progress
from vyrec.runtime.gpu.context import Context
from vyrec.runtime.gpu.expert_cache import ExpertCache
from vyrec.runtime.gpu.handover import Mailbox
from vyrec.runtime.gpu.host_calls import HostCall, Sizes, Stagings, host_calls
from vyrec.runtime.gpu.memory import Place
from vyrec.runtime.gpu.streaming import Slice, slices_of, twins_for
from vyrec.runtime.gpu.upload import STREAMING_DEPTH, Upload
from vyrec.runtime.manifest import Entry, Kernel, Weight
from vyrec.runtime.steady_time import one_off
from vyrec.runtime.weights import StoredWeights, WeightSource


def streamed_by(entries: Iterable[Entry]) -> list[Weight]:
    return [weight for entry in entries for weight in entry.weights if weight.streamed_for]


class Offloading:
    """One serves all `entries`: a program, and then those that share its memory. `programs` are the host's."""

    def __init__(
        self,
        context: Context,
        entries: Sequence[Entry],
        programs: Mapping[str, CpuExecutable],
        kernels: dict[str, Kernel],
    ) -> None:
        self._context, self._entries, self._programs = context, entries, list(programs.values())
        for program in self._programs:
            program.checks_files = False
        stagings = Stagings(context)
        self.calls = {entry.name: list(host_calls(entry, programs, stagings)) for entry in entries}
        self._slices: dict[str, list[Slice]] = {}
        """Both by the GPU's program."""
        self.mailbox = Mailbox(context, kernels) if programs and context.fit_one_launch([SEND_KERNEL]) else None
        self._upload: Upload | None = None
        self.cache: ExpertCache | None = None
        """Only if it adapts."""

    @property
    def host(self) -> CpuExecutable | None:
        """Any of the host's programs. They share their files and their workers."""
        return next(iter(self._programs), None)

    def load_experts(
        self,
        uploader: Callable[..., Upload],
        source: WeightSource,
        places: Mapping[int, Place],
        adapts: bool,
        progress: Progress | None,
    ) -> None:
        """Uploads the hot ones. It keeps what that takes only if steps will stream or swap some."""
        entry, streamed = self._entries[0], streamed_by(self._entries)
        hot = [weight for weight in entry.weights if weight.is_held and weight.picks]
        if not (moving := [*hot, *streamed]):
            return
        adapts &= any(constant.ranks_of for constant in entry.constants)
        twins = twins_for(moving, self._programs, self._context.pinned if streamed or adapts else None)
        if isinstance(source, StoredWeights):  # An adaptive cache may come to read any mapped expert.
            mapped = (weight for each in self._programs for weight in each.entry.weights if adapts and weight.mapped)
            source = source.holding([*moving, *mapped])
        self._upload = upload = uploader(moving, source, twins, STREAMING_DEPTH)
        upload.run(upload.batches_of(hot), progress)
        self._slices = {each.name: slices_of(each) for each in self._entries}
        if adapts:
            self.cache = ExpertCache(self._context, upload, entry, places, chain(*self._slices.values()))
        elif not streamed:
            self._close_upload()

    def sync_points_of(self, entry: Entry, sizes: Sizes) -> tuple[list[HostCall], list[Slice]]:
        """Where a run with these sizes waits for its host."""
        calls = [call for call in self.calls[entry.name] if call.condition.holds(sizes)]
        return calls, [each for each in self._slices.get(entry.name, ()) if each.condition.holds(sizes)]

    def streaming(self, slices: Sequence[Slice]) -> AbstractContextManager[None]:
        """In its `with`, each `bring_slice` brings the next of them."""
        if not (slices and self._upload):
            return nullcontext()
        with one_off():
            for each in slices:
                each.batches = each.batches or self._upload.batches_of(each.weights)
        return self._upload.feeding([each.batches or [] for each in slices])

    def bring_slice(self) -> None:
        assert self._upload
        self._upload.submit_next()

    def close(self) -> None:
        """It also lets go of all arrays whose memory is the device's."""
        self.mailbox = self.cache = None
        self._programs, self.calls, self._slices = [], {}, {}
        self._close_upload()

    def _close_upload(self) -> None:
        upload, self._upload = self._upload, None
        if upload:
            upload.close()
