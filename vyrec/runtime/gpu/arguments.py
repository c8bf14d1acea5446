"""A program's arguments: the buffers that kernels use, and the copies between those and the caller's arrays."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from vyrec.runtime.gpu.context import Context
from vyrec.runtime.gpu.memory import OVERREAD, DeviceBuffer, HostBuffer, Place, aligned
from vyrec.runtime.gpu.queue import Commands
from vyrec.runtime.large_arrays import LEAST_RECYCLED
from vyrec.runtime.manifest import Buffer

FIRST_BYTES = 4096
PACKED_BYTES = 2 * LEAST_RECYCLED
"""Small inputs share so many, and one copy. So do small outputs."""


class CopyMode(IntEnum):
    """How an array is copied between the host and the device."""

    SKIPPED = 0
    STAGED = 1
    DIRECT = 2
    """An output that is pinned. Its address changes, so its copy is not recorded."""


class StagedBuffer:
    """A buffer on the device, and a staging buffer. Each grows with use, as a batch's logits are large."""

    def __init__(self, context: Context, name: str) -> None:
        self._context, self._name = context, name
        self.device: DeviceBuffer | None = None
        self.host: HostBuffer | None = None

    def must_move_for(self, size: int, is_staged: bool) -> bool:
        return any(buffer and buffer.size < size for buffer in (self.device, self.host if is_staged else None))

    def grow(self, size: int, is_staged: bool) -> None:
        if self.device is None or self.device.size < size:
            old, self.device = self.device, self._context.device_buffer(self._name, self._ample(self.device, size))
            if old:
                old.free()
        if is_staged:
            self.staging(size)

    def staging(self, size: int) -> HostBuffer:
        if self.host is None or self.host.size < size:
            old, self.host = self.host, self._context.host_buffer(self._name, self._ample(self.host, size))
            if old:
                old.free()
        return self.host

    def _ample(self, old: DeviceBuffer | None, size: int) -> int:
        return max(size, min(2 * old.size if old else FIRST_BYTES, self._context.adapter.largest_buffer))


class Slot(NamedTuple):
    """Where an argument lies in one recording."""

    buffer: Buffer
    mode: CopyMode
    memory: StagedBuffer
    offset: int
    size: int

    @property
    def place(self) -> Place:
        assert self.memory.device
        return self.memory.device.start.plus(self.offset)

    def staging(self, length: int) -> np.ndarray:
        assert self.memory.host
        return self.memory.host.bytes[self.offset : self.offset + length]


class Arguments:
    def __init__(self, context: Context, buffers: Sequence[Buffer]) -> None:
        self._buffers, self._own = buffers, [StagedBuffer(context, buffer.name) for buffer in buffers]
        self._shared = {role: StagedBuffer(context, f"The small {role}s") for role in ("input", "output")}

    def lay_out(self, sizes: Mapping[str, int], modes: Sequence[CopyMode]) -> list[Slot]:
        slots, ends = [], dict.fromkeys(self._shared, 0)
        for buffer, own, mode in zip(self._buffers, self._own, modes, strict=True):
            size, start = buffer.size(sizes), ends.get(buffer.role, PACKED_BYTES)
            if mode is CopyMode.STAGED and size < min(LEAST_RECYCLED, PACKED_BYTES - start):
                slots.append(Slot(buffer, mode, self._shared[buffer.role], start, size))
                ends[buffer.role] = aligned(start + size + OVERREAD)
            else:
                slots.append(Slot(buffer, mode, own, 0, size))
        return slots


def needs_of(slots: Sequence[Slot]) -> dict[StagedBuffer, tuple[int, bool]]:
    """The bytes that each must have, and whether they are staged."""
    return {slot.memory: (slot.offset + slot.size, slot.mode is CopyMode.STAGED) for slot in slots}


def record_copies(commands: Commands, slots: Sequence[Slot], role: str) -> None:
    staged = [slot for slot in slots if slot.mode is CopyMode.STAGED and slot.buffer.role in (role, "both")]
    for memory, (size, _) in needs_of(staged).items():
        assert memory.device and memory.host
        source, destination = (memory.host, memory.device) if role == "input" else (memory.device, memory.host)
        commands.copy(source.start, destination.start, size)


def bytes_of(array: np.ndarray) -> np.ndarray:
    return np.frombuffer(array, np.uint8)
