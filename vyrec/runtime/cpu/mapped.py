"""Checkpoint files that generated code reads in place: a piece for a loader, or whole for the kernels of a step."""

import mmap
import resource
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import numpy as np

from vyrec.errors import CheckpointError
from vyrec.formats.checkpoint import StoredTensor
from vyrec.formats.indices import INDEX_FORMATS
from vyrec.formats.open_files import HeldFile, OpenFile
from vyrec.formats.other_files import tensors_in
from vyrec.formats.scaled import ONE
from vyrec.runtime import machine
from vyrec.runtime.cpu.faults import FileMapping, guarding
from vyrec.runtime.cpu.memory import address_of
from vyrec.runtime.manifest import Weight
from vyrec.runtime.pieces import Piece
from vyrec.runtime.weights import StoredWeights, WeightSource, inputs_of

CALM_STEPS = 16
"""After so many without a read from disk, kernels stop asking for experts: that takes a tenth of a cached step."""
SMALLEST_MAPPED = 2 << 20
"""Less is copied sooner than it is mapped and unmapped."""
SPARE_BYTES = 64


@contextmanager
def loader_inputs(piece: Piece, source: WeightSource) -> Iterator[list[np.ndarray]]:
    """Each piece has a mapping of its own, so none of the file stays in this process's memory."""
    is_plain = piece.stored_bytes >= SMALLEST_MAPPED and piece.weight.stored_format not in INDEX_FORMATS
    if piece.windows or not (is_plain and piece.weight.inputs is None and isinstance(source, StoredWeights)):
        yield inputs_of(piece, source)
        return
    (tensor, first), size, scales = source.locate(piece), piece.stored_bytes, piece.weight.scales
    with OpenFile(tensor.file, tensor.version) as file:
        mapping = FileMapping(file, tensor.start_in(file, first, size), size, mmap.MAP_POPULATE)
        with guarding([mapping]):
            yield [mapping.bytes, source.read_scales(piece, scales)] if scales else [mapping.bytes]
        mapping.check_intact()


def disk_reads() -> tuple[int, int]:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_inblock, usage.ru_majflt


class MappedFiles:
    def __init__(self) -> None:
        self._files: dict[Path, FileMapping] = {}
        self._made_up: list[np.ndarray] = []
        self._cached_flags: list[np.ndarray] = []
        self._reads, self._calm_steps = disk_reads(), 0

    def fill_table(self, memory: np.ndarray, weight: Weight, source: WeightSource) -> None:
        """For each matrix, its address, that of its scales, a flag that `begin_step` keeps, and any global scale."""
        if not isinstance(source, StoredWeights) and 2 * weight.size > machine.available_memory():
            raise CheckpointError(f"{weight.source} is read in place, so it needs a checkpoint with weights.")
        table = memory[: weight.matrices * 3 * 8].view(np.uint64).reshape(-1, 3)
        for matrix, row in enumerate(table):
            addresses = self._addresses(piece := Piece(weight, matrix, 0, weight.rows), source)[:2]
            row[: len(addresses)] = addresses
            for factor in piece.windows[2:]:
                row.view(np.uint8)[-4:] = source.read_window(piece, factor)
        self._cached_flags.append(table.view(np.uint32)[:, 4])

    @property
    def seem_cached(self) -> bool:
        return self._calm_steps >= CALM_STEPS

    def guarded(self) -> AbstractContextManager[None]:
        return guarding(self._files.values()) if self._files else nullcontext()

    def check_intact(self) -> None:
        for mapping in self._files.values():
            mapping.check_intact()

    def begin_step(self) -> None:
        if not self._files:
            return
        before, reads = self.seem_cached, disk_reads()
        self._reads, self._calm_steps = reads, self._calm_steps + 1 if reads == self._reads else 0
        if self.seem_cached != before:
            for flags in self._cached_flags:
                flags[:] = self.seem_cached

    def _addresses(self, piece: Piece, source: WeightSource) -> list[int]:
        """Of a matrix, and of its scales. Made-up weights are in no file, so copies stand in."""
        if not isinstance(source, StoredWeights):
            copies = [np.pad(content.ravel(), (0, SPARE_BYTES)) for content in inputs_of(piece, source)]
            self._made_up += copies
            return [address_of(copy) for copy in copies]
        found = [self._address(*source.locate(piece), piece.stored_bytes)]
        if (scales := piece.weight.scales) and not scales.source:
            found.append(address_of(ONE))
        elif scales:
            tensor = tensors_in(source.checkpoint, piece.weight.file)[scales.tensor_name(piece.matrix)]
            found.append(self._address(tensor, piece.scales_start, piece.input_bytes[1]))
        return found

    def _address(self, tensor: StoredTensor, first: int, size: int) -> int:
        if tensor.file not in self._files:
            file = HeldFile(tensor.file, tensor.version)
            self._files[tensor.file] = FileMapping(file, 0, len(file))
        mapping = self._files[tensor.file]
        return address_of(mapping.bytes) + tensor.start_in(mapping.file, first, size)
