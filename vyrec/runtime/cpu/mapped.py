"""Checkpoint files that are mapped whole, for kernels that read weights in place."""

import ctypes
import mmap
import os
import resource
import weakref
from pathlib import Path

import numpy as np

from vyrec.errors import CheckpointError
from vyrec.formats.checkpoint import StoredTensor
from vyrec.formats.files import check_within_file
from vyrec.runtime import machine
from vyrec.runtime.cpu.memory import address_of, refusal
from vyrec.runtime.manifest import Weight
from vyrec.runtime.weights import Piece, StoredWeights, WeightSource, inputs_of

CALM_STEPS = 16
"""After so many without a read from disk, kernels stop asking for experts: that takes a tenth of a cached step."""
MAP_FIXED = 0x10
SPARE_BYTES = 64
libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_void_p
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]


class MappedFile:
    """A page of zeros follows it, since kernels read a little past a tensor's end. Python's `mmap` cannot do that."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._descriptor = os.open(path, os.O_RDONLY)
        except OSError as error:
            raise CheckpointError(f"{path} cannot be read: {error.strerror}. Check the file and its rights.") from None
        weakref.finalize(self, os.close, self._descriptor)
        self._state = self.size, _ = self._current_state()
        try:
            room = mmap.mmap(-1, self.size + mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ)
        except OSError:
            raise refusal(self.size) from None
        self._bytes = np.frombuffer(room, np.uint8)
        self.address = address_of(self._bytes)
        flags = mmap.MAP_SHARED | MAP_FIXED
        if libc.mmap(self.address, self.size, mmap.PROT_READ, flags, self._descriptor, 0) != self.address:
            raise CheckpointError(f"{path} cannot be mapped: {os.strerror(ctypes.get_errno())}. Move it to a disk.")

    def check_unchanged(self) -> None:
        """To read past the end of a file that has shrunk would kill the process."""
        if self._current_state() != self._state:
            raise CheckpointError(f"{self.path} has changed while its experts were in use. Load the model again.")

    def _current_state(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns


def disk_reads() -> tuple[int, int]:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_inblock, usage.ru_majflt


class MappedFiles:
    def __init__(self) -> None:
        self._files: dict[Path, MappedFile] = {}
        self._made_up: list[np.ndarray] = []
        self._cached_flags: list[np.ndarray] = []
        self._reads, self._calm_steps = disk_reads(), 0

    def fill_table(self, memory: np.ndarray, weight: Weight, source: WeightSource) -> None:
        """For each matrix, its address, that of its scales, and a flag that `begin_step` keeps."""
        if not isinstance(source, StoredWeights) and 2 * weight.size > machine.available_memory():
            raise CheckpointError(f"{weight.source} is read in place, so it needs a checkpoint with weights.")
        table = memory[: weight.matrices * 3 * 8].view(np.uint64).reshape(-1, 3)
        for matrix, row in enumerate(table):
            addresses = self._addresses(Piece(weight, matrix, 0, weight.rows), source)
            row[: len(addresses)] = addresses
        self._cached_flags.append(table[:, 2])

    @property
    def seem_cached(self) -> bool:
        return self._calm_steps >= CALM_STEPS

    def begin_step(self) -> None:
        if not self._files:
            return
        for file in self._files.values():
            file.check_unchanged()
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
        weight, tensors = piece.weight, source.checkpoint.tensors
        first = piece.stored_row * weight.stored_row_bytes
        found = [self._address(tensors[weight.tensor_name(piece.matrix)], first, piece.stored_bytes)]
        if scales := weight.scales:
            tensor = tensors[scales.tensor_name(piece.matrix)]
            found.append(self._address(tensor, piece.scales_start, piece.input_bytes[1]))
        return found

    def _address(self, tensor: StoredTensor, first: int, size: int) -> int:
        if tensor.file not in self._files:
            self._files[tensor.file] = MappedFile(tensor.file)
        file = self._files[tensor.file]
        check_within_file(tensor.file, tensor.name, tensor.offset + first + size, file.size)
        return file.address + tensor.offset + first
