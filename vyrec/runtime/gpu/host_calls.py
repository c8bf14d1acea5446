"""A step's calls of its host, which computes CPU-offloaded experts or looks up tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vyrec.runtime.cpu.executable import CpuExecutable
from vyrec.runtime.gpu.context import Context
from vyrec.runtime.gpu.memory import HostBuffer, Place
from vyrec.runtime.gpu.plan import Call
from vyrec.runtime.manifest import Buffer, Condition, Entry, Operand

Sizes = Mapping[str, int]
Locate = Callable[[Operand], Place]


class Transfer(NamedTuple):
    buffer: Buffer
    operand: Operand
    staging: HostBuffer

    def ends(self, locate: Locate) -> tuple[Place, Place]:
        """Its source and its destination."""
        place, staging = locate(self.operand), self.staging.start
        return (place, staging) if self.buffer.role == "input" else (staging, place)


@dataclass(frozen=True)
class HostCall:
    """It comes at the start of `phase`, if `condition` holds. The GPU goes on until it needs the outputs."""

    phase: int
    condition: Condition
    number: int
    """Among the program's dispatches."""
    program: CpuExecutable
    transfers: Sequence[Transfer]

    def of_role(self, role: str) -> list[Transfer]:
        return [transfer for transfer in self.transfers if transfer.buffer.role == role]

    def arguments(self, sizes: Sizes) -> tuple[list[np.ndarray], list[int]]:
        return [each.staging.bytes for each in self.transfers], [sizes[name] for name in self.program.entry.bounds]

    def due(self, calls: Sequence[Call], latest: int | None) -> int:
        """The phase that needs its outputs in place, and no later than `latest`. `calls` start at its own."""
        outputs = [transfer.operand for transfer in self.of_role("output")]
        for call in calls if outputs else ():
            touches = (overlap(output, operand) for output in outputs for operand in (*call.reads, *call.writes))
            if (latest is not None and call.phase >= latest) or (call.phase > self.phase and any(touches)):
                return max(call.phase if latest is None else min(call.phase, latest), self.phase + 1)
        return self.phase + 1


def overlap(first: Operand, second: Operand) -> bool:
    """Outside the arena, buffers have no size and are told apart by their starts."""
    ends = (each.start + max(each.size, 1) for each in (first, second))
    return first.region == second.region and max(first.start, second.start) < min(ends)


class Stagings:
    """All layers pass their rows through the same buffers, in which the host's kernels use them.

    Indices have their own, so that a host that is late never sees them change, and they can be counted after a step.
    """

    def __init__(self, context: Context) -> None:
        self._context, self._buffers = context, dict[tuple[str, int, str], HostBuffer]()

    def of(self, program: Entry, buffer: Buffer) -> HostBuffer:
        name, size = buffer.name, buffer.size(program.bounds)
        if (key := (name, size, program.name * (buffer.format == "u32"))) not in self._buffers:
            self._buffers[key] = self._context.host_buffer(name, size)
        return self._buffers[key]


def host_calls(entry: Entry, programs: Mapping[str, CpuExecutable], stagings: Stagings) -> Iterator[HostCall]:
    for number, launch in enumerate(entry.launches):
        if launch.on_host:
            called = (program := programs[launch.kernel]).entry
            operands = zip(called.buffers, launch.operands, strict=True)
            transfers = [Transfer(buffer, operand, stagings.of(called, buffer)) for buffer, operand in operands]
            yield HostCall(launch.phase, launch.condition, number, program, transfers)
