"""Survives SIGBUS, which a thread gets if it reads a mapped page that its file has lost or its disk cannot give.

The handler puts zeros in the mapping's place, so that the run ends as usual, and the run is then refused. It can be
Python: the fault comes from generated code, on a Python thread that holds neither the GIL nor any other lock.
"""

import ctypes
import mmap
import os
import signal
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, Structure, byref, c_int, c_int64, c_size_t, c_uint64, c_void_p, cast
from threading import RLock

import numpy as np

from vyrec.errors import CheckpointError
from vyrec.formats.open_files import LostFile, OpenFile
from vyrec.runtime.cpu.memory import address_of, refusal
from vyrec.runtime.forks import SHARED

MAP_FIXED, SA_SIGINFO = 0x10, 4
libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = c_void_p
libc.mmap.argtypes = [c_void_p, c_size_t, c_int, c_int, c_int, c_int64]


class SignalAction(Structure):
    """`struct sigaction` of Linux's C libraries, on x86-64 and aarch64."""

    _fields_ = (("handler", c_void_p), ("mask", c_uint64 * 16), ("flags", c_int), ("restorer", c_void_p))


class SignalInfo(Structure):
    """The start of `siginfo_t`. Its code is positive for a fault, and not for a signal that a process has sent."""

    _fields_ = (("number", c_int), ("errno", c_int), ("code", c_int), ("address", c_uint64))


class FileMapping:
    """Bytes of a file, for generated code only. A page of zeros follows, since kernels read a little past a tensor."""

    def __init__(self, file: OpenFile, start: int, size: int, flags: int = 0) -> None:
        lead = start % mmap.PAGESIZE
        self.file, self._length, self._has_faulted = file, lead + size, False
        try:
            room = np.frombuffer(mmap.mmap(-1, self._length + mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ), "u1")
        except OSError:
            raise refusal(size) from None
        self._base, self.bytes = address_of(room), room[lead : self._length]
        if not self._map(mmap.MAP_SHARED | flags, file.descriptor, start - lead):
            raise CheckpointError(
                f"{file.path} cannot be mapped: {os.strerror(ctypes.get_errno())}. Move it to a disk."
            )

    def check_intact(self) -> None:
        """Raise unless all that has been read so far was what the file held when it was opened."""
        self.file.check_unchanged()
        if self._has_faulted:
            raise LostFile(f"{self.file.path} cannot be read any more. Check its disk, then start again.")

    def absorbs(self, address: int) -> bool:
        if not self._base <= address < self._base + self._length:
            return False
        self._has_faulted = True
        return self._map(mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

    def _map(self, flags: int, descriptor: int, offset: int) -> bool:
        return libc.mmap(self._base, self._length, mmap.PROT_READ, flags | MAP_FIXED, descriptor, offset) == self._base


class FaultHandler:
    """It is installed only while a run reads mappings, and passes on every SIGBUS that is not theirs."""

    def __init__(self) -> None:
        self._callback = CFUNCTYPE(None, c_int, POINTER(SignalInfo), c_void_p)(self._handle)
        self._own, self._earlier = SignalAction(cast(self._callback, c_void_p), flags=SA_SIGINFO), SignalAction()
        self._runs: dict[object, Collection[FileMapping]] = {}
        self._lock = RLock()
        SHARED.add(self)

    @contextmanager
    def guarding(self, mappings: Collection[FileMapping]) -> Iterator[None]:
        """Whatever is computed inside counts only after their `check_intact`."""
        run, found = object(), SignalAction()
        try:
            with self._lock:
                self._runs[run] = mappings
                libc.sigaction(signal.SIGBUS, byref(self._own), byref(found))
                if found.handler != self._own.handler:
                    self._earlier = found
            yield
        finally:
            with self._lock:
                self._runs.pop(run, None)
                if not self._runs:
                    self._uninstall()

    def _handle(self, _number: int, info: "ctypes._Pointer[SignalInfo]", _context: int) -> None:
        mappings = (mapping for run in list(self._runs.values()) for mapping in run)
        if info[0].code <= 0:
            self._uninstall()
            signal.raise_signal(signal.SIGBUS)
        elif not any(mapping.absorbs(info[0].address) for mapping in mappings):
            self._uninstall()  # The instruction runs again, and its fault goes to the earlier handler.

    def _uninstall(self) -> None:
        libc.sigaction(signal.SIGBUS, byref(self._earlier), None)

    def _forget_threads(self) -> None:
        self._lock = RLock()


guarding = FaultHandler().guarding
