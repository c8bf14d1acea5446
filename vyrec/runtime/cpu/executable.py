"""One program with its memory, ready to run on the workers."""

import copy
import time
from collections.abc import Mapping, Sequence
from ctypes import Array, c_int64
from functools import cached_property

import numpy as np

from vyrec.errors import Error
from vyrec.formats.open_files import LostFile
from vyrec.runtime import abi
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.cpu.code import Code
from vyrec.runtime.cpu.mapped import MappedFiles, loader_inputs
from vyrec.runtime.cpu.memory import GrowingMemory, address_of, allocate
from vyrec.runtime.cpu.numa import slice_across
from vyrec.runtime.cpu.spans import SpanBuffer
from vyrec.runtime.cpu.workers import Workers
from vyrec.runtime.device import Progress
from vyrec.runtime.manifest import Entry
from vyrec.runtime.pieces import Piece, pieces
from vyrec.runtime.relinking import Linked
from vyrec.runtime.timeline import Call, Timeline
from vyrec.runtime.weights import WeightSource, copy_stored

FEW_TOKENS = 16
"""A model's step of no more is not worth the thread that would let Ctrl-C stop it."""


class CpuExecutable:
    def __init__(self, entry: Entry, workers: Workers, beside: "CpuExecutable | None" = None) -> None:
        """It shares the arena and the mapped files of one that it runs `beside`, whose arena must be large enough."""
        self.entry, self._workers = entry, workers
        self._arena: np.ndarray = beside._arena if beside else allocate(entry.arena_bytes)
        self._files: MappedFiles = beside._files if beside else MappedFiles()
        self._weights, self._begins_steps = allocate(entry.weight_bytes), beside is None
        self.checks_files = True
        """Whether each run ends with `check_files`. Where several make up a step, their caller does that once."""
        self._cache = GrowingMemory()
        self._slots = self._new_slots(entry)
        self._sharers: list[Array[c_int64]] = []
        """The slots of the programs that share its memory."""
        self.profile: np.ndarray | None = None
        self.timeline: Timeline | None = None
        self._lost_files: list[LostFile] = []
        """One list for all programs that share its memory."""
        for constant in entry.constants:
            self._write(constant.offset, np.array(constant.values, np.float32).view(np.uint8))

    @property
    def failure(self) -> Error | None:
        return next(iter(self._lost_files), None)

    def load_weights(self, source: WeightSource, programs: Mapping[str, Entry], progress: Progress | None) -> None:
        source.check(self.entry.weights)
        slice_across(self._workers.nodes, self._weights, self.entry.weights)
        names = {weight.loader for weight in self.entry.weights if weight.loader}
        loaders = {name: CpuExecutable(programs[name], self._workers) for name in names}
        for weight in (weight for weight in self.entry.weights if weight.mapped):
            self._files.fill_table(self._weights[weight.offset :], weight, source)
        for piece in (piece for weight in self.entry.weights if weight.is_held for piece in pieces(weight)):
            if (name := piece.weight.loader) is None:
                copy_stored(piece, source, self._weights[piece.offset :][: piece.stored_bytes])
            else:
                loaders[name].pack(piece, source, self._weights[piece.offset :])
            if progress:
                progress(piece.packed_bytes)

    def pack(self, piece: Piece, source: WeightSource, destination: np.ndarray) -> None:
        """Run as the piece's loader."""
        with loader_inputs(piece, source) as inputs:
            self.run((*inputs, destination), [piece.sizes[size] for size in self.entry.bounds])

    def share_with(self, entry: Entry) -> "CpuExecutable":
        """As `SharesMemory` describes. It has the same workers too."""
        shared = copy.copy(self)
        shared.entry, shared._slots = entry, self._new_slots(entry)
        shared.profile = shared.timeline = None
        self._sharers.append(shared._slots)
        return shared

    def link(self, artifact: Artifact) -> Linked:
        """As `Relinks` describes. All programs that share its workers change with it."""
        return self._workers.link(Code(artifact.code))

    def grow_cache(self, pages: int) -> None:
        try:
            self._cache.grow(pages * self.entry.page_bytes)
        finally:  # Even after Ctrl-C, the slot must follow the memory.
            for slots in (self._slots, *self._sharers):
                slots[abi.REGIONS.index("cache")] = self._cache.address

    def copy_page(self, source: int, destination: int) -> None:
        size = self.entry.page_bytes
        self._cache.copy(source * size, destination * size, size)

    def read_pages(self, pages: Sequence[int], rows: np.ndarray) -> None:
        """As `TransfersPages` describes."""
        for page, row in zip(pages, rows, strict=True):
            row[:] = self._cache.bytes[page * len(row) :][: len(row)]

    def write_pages(self, pages: Sequence[int], rows: np.ndarray) -> None:
        """As `TransfersPages` describes."""
        for page, row in zip(pages, rows, strict=True):
            self._cache.bytes[page * len(row) :][: len(row)] = row

    def run(self, arguments: Sequence[np.ndarray], sizes: Sequence[int]) -> None:
        if self.failure:
            raise LostFile(str(self.failure))
        if self._begins_steps:
            self._files.begin_step()
        with self._files.guarded():
            self._run(arguments, sizes)
        if self.checks_files:
            self.check_files()

    @property
    def weights(self) -> np.ndarray:
        """All their memory, in whole pages."""
        return self._weights

    @property
    def can_serve(self) -> bool:
        return self._workers.can_serve

    def slots_for(self, arguments: Sequence[np.ndarray], sizes: Sequence[int]) -> np.ndarray:
        """Those of a call that is to be served."""
        return np.array([*self._slots[: abi.FIRST_ARGUMENT], *map(address_of, arguments), *sizes], np.int64)

    def serve(self, calls: np.ndarray, mailbox: int, begins_step: bool) -> int:
        """Answers a GPU's calls of the programs that it runs beside, as `abi.SERVE_SYMBOL` describes."""
        if begins_step:
            self._files.begin_step()
        with self._files.guarded():
            return self._workers.serve(calls, mailbox)

    def check_files(self) -> None:
        """Raise unless the weights that runs have read in place were those of the checkpoint."""
        try:
            self._files.check_intact()
        except LostFile as error:
            # The traceback of one that was raised would keep the model alive.
            self._lost_files.append(LostFile(str(error)))
            raise

    def _run(self, arguments: Sequence[np.ndarray], sizes: Sequence[int]) -> None:
        self._slots[abi.FIRST_ARGUMENT :] = [*map(address_of, arguments), *sizes]
        named = dict(zip(self.entry.bounds, sizes, strict=True))
        is_long = self.entry.page_bytes > 0 and named.get("tokens", 0) > FEW_TOKENS
        if self.timeline is None:
            self._workers.run(self.entry.number, self._slots, self.profile, is_long)
            return
        with self._workers.tracing(self._spans.emptied(self.timeline.room)):
            start = time.perf_counter_ns()
            self._workers.run(self.entry.number, self._slots, self.profile, is_long)
            end = time.perf_counter_ns()
        ticks, spans, count = self._spans.read()
        self.timeline.add(Call(named, start, end, ticks, spans), count)

    def close(self) -> None:
        self._workers.close()
        del self._workers, self._arena, self._weights, self._cache, self._files

    @cached_property
    def _spans(self) -> SpanBuffer:
        return SpanBuffer()

    def _new_slots(self, entry: Entry) -> Array[c_int64]:
        slots = (c_int64 * (abi.FIRST_ARGUMENT + len(entry.buffers) + len(entry.bounds)))()
        slots[: abi.FIRST_ARGUMENT] = [address_of(self._arena), address_of(self._weights), self._cache.address]
        return slots

    def _write(self, offset: int, content: np.ndarray) -> None:
        self._weights[offset : offset + len(content)] = content
