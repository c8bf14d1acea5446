"""Puts pages that nothing may touch around the memory of a CPU's programs."""

import ctypes
import mmap
from collections import defaultdict

import numpy as np

from vyrec.dialects import exec
from vyrec.dialects.buffer import ALIGNMENT
from vyrec.dialects.syntax import Int
from vyrec.passes.exec import plan_memory
from vyrec.runtime import machine
from vyrec.runtime.cpu import executable
from vyrec.runtime.cpu.memory import address_of
from vyrec.runtime.gpu.arguments import bytes_of

PAGE = mmap.PAGESIZE
SMALL_CACHE = 1 << 18
libc = ctypes.CDLL(None)


def forbid(address):
    assert libc.mprotect(ctypes.c_void_p(address), PAGE, 0) == 0


def guarded(size, alignment=ALIGNMENT):
    """Bytes that end at a guard, or as near it as their alignment allows. Another lies before their first page."""
    inside = size + -size % PAGE
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * PAGE, mmap.MAP_PRIVATE), np.uint8)
    for start in (0, PAGE + inside):
        forbid(address_of(memory) + start)
    return memory[PAGE + (inside - size) // alignment * alignment :][:size]


class GuardedCache:
    def __init__(self):
        self._memory, self._size = guarded(0), 0

    @property
    def address(self):
        return address_of(self._memory)

    def grow(self, size):
        """A small one moves, to end at its guard. A large one has room to grow, behind a guard that moves."""
        if size <= self._size:
            return
        if size > len(old := self._memory):
            self._memory = guarded(size if size < SMALL_CACHE else 4 * size - 4 * size % PAGE)
            self._memory[: self._size] = old[: self._size]
        if size >= SMALL_CACHE:
            assert libc.mprotect(ctypes.c_void_p(self.address), size, mmap.PROT_READ | mmap.PROT_WRITE) == 0
            forbid(self.address + size + -size % PAGE)
        self._size = size

    def copy(self, source, destination, size):
        self._memory[destination : destination + size] = self._memory[source : source + size]


def guard(patch, spreads):
    """If it `spreads`, each buffer ends at a guard of its own. Such code must not enter a shared compile cache."""
    ends = defaultdict(list)
    plan, start, run = plan_memory.PlanMemory.apply, executable.CpuExecutable.__init__, executable.CpuExecutable.run

    def plan_apart(self, ctx, module):
        plan(self, ctx, module)
        for program in (op for op in module.ops if isinstance(op, exec.ProgramOp)):
            for is_scratch in (False, True):
                own = ends[program.sym_name.data, is_scratch] = []
                for op in program.body.block.ops:
                    if isinstance(op, exec.AllocOp if is_scratch else exec.WeightOp | exec.ConstantOp):
                        size = plan_memory.largest_size(op, program)
                        own.append((own[-1] + PAGE if own else 0) + size + -size % PAGE)
                        op.offset = Int(own[-1] - size)

    def start_guarded(self, entry, workers, beside=None):
        start(self, entry, workers, beside)
        for is_scratch, memory in ((False, self._weights), (True, self._arena)):
            for end in ends[entry.name, is_scratch][:-1]:
                forbid(address_of(memory) + end)

    def run_guarded(self, arguments, sizes):
        named, copies = dict(zip(self.entry.bounds, sizes, strict=True)), list(arguments)
        for number, buffer in enumerate(self.entry.buffers):
            if buffer.name != "packed":  # That lies among the weights, and has their guards.
                # An output that is not wanted comes as an empty view of its room.
                whole = arguments[number] if len(arguments[number]) else arguments[number].base
                given = bytes_of(whole)[: buffer.size(named)]
                copies[number] = guarded(len(given), 1)
                copies[number][:] = given
        run(self, copies, sizes)
        for argument, copy, buffer in zip(arguments, copies, self.entry.buffers, strict=True):
            if buffer.role != "input" and copy is not argument and len(argument):
                bytes_of(argument)[: len(copy)] = copy

    if spreads:
        patch.setattr(plan_memory.PlanMemory, "apply", plan_apart)
    patch.setattr(executable, "allocate", lambda size: guarded(size + -size % (PAGE if spreads else ALIGNMENT)))
    patch.setattr(executable, "GrowingMemory", GuardedCache)
    patch.setattr(executable.CpuExecutable, "__init__", start_guarded)
    patch.setattr(executable.CpuExecutable, "run", run_guarded)
    patch.setattr(machine, "usable_cores", lambda: 8)  # More threads than cores interleave in more ways.
