"""Runs code for aarch64 under qemu-user, in place of this process's workers."""

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from pytest import MonkeyPatch

from vyrec.driver.options import MOST_THREADS
from vyrec.runtime.abi import CONTROL_BYTES, COUNTERS, FIRST_ARGUMENT, counter_bytes
from vyrec.runtime.cpu import device, executable
from vyrec.runtime.cpu.executable import CpuExecutable
from vyrec.runtime.cpu.mapped import MappedFiles
from vyrec.runtime.cpu.memory import address_of
from vyrec.targets import from_text

CORES = {"aarch64": "max", "aarch64-dotprod": "neoverse-n1"}
"""For each target, a core that has its features. The second traps on those of the first."""
HARNESS = Path(__file__).parents[1] / "aarch64/harness.c"
MEMORY_BYTES = 1 << 32
"""Of a sparse file."""
CACHE_BYTES = 1 << 26
PAGE = 4096


def link(program, *sources):
    subprocess.run(["aarch64-linux-gnu-gcc", "-pthread", "-I", program.parent, *sources, "-o", program], check=True)
    return program


def command(core, *arguments):
    return ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", core, *map(str, arguments)]


@cache
def harness_for(code):
    """A folder that holds the program, for as long as it is kept."""
    folder = tempfile.TemporaryDirectory()
    (path := Path(folder.name) / "code.o").write_bytes(code)
    layout = {"CONTROL_BYTES": CONTROL_BYTES, "COUNTERS": COUNTERS, "COUNTER_BYTES": counter_bytes(MOST_THREADS)}
    link(path.with_name("harness"), HARNESS, path, *(f"-D{name}={value}" for name, value in layout.items()))
    return folder


class Emulator:
    """One harness, and the memory that it shares with this process."""

    nodes = ()

    def __init__(self, core, code, threads):
        harness = Path(harness_for(code).name) / "harness"
        with tempfile.NamedTemporaryFile() as file:
            self.memory, self.used = np.memmap(file, np.uint8, "w+", shape=MEMORY_BYTES).view(np.ndarray), PAGE
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self.process = subprocess.Popen(command(core, harness, file.name, threads), cwd=harness.parent, **pipes)
            self.distance = int(self.answer(), 16) - address_of(self.memory)

    def answer(self):
        if not (line := self.process.stdout.readline()):
            raise ChildProcessError(f"the harness ended with {self.process.wait()}")
        return line

    def allocate(self, size):
        start, self.used = self.used, self.used + size + PAGE - size % PAGE
        return self.memory[start : self.used]

    def run(self, program, addresses, sizes, profile):
        slots = [*(address + self.distance for address in addresses), *sizes]
        self.memory.view(np.int64)[: len(slots)] = slots
        print(program, hex(profile and profile + self.distance), file=self.process.stdin, flush=True)
        self.answer()

    def close(self):
        self.process.communicate()


class FixedCache:
    def __init__(self, emulator):
        self.address = address_of(emulator.allocate(CACHE_BYTES))

    def grow(self, size):
        assert size <= CACHE_BYTES

    def copy(self, source, destination, size):
        ctypes.memmove(self.address + destination, self.address + source, size)


class SharedFiles(MappedFiles):
    """Copies each mapped matrix to where the harness sees it."""

    def __init__(self, emulator):
        super().__init__()
        self.emulator = emulator

    def _address(self, tensor, first, size):
        copy = address_of(self.emulator.allocate(size + PAGE))
        ctypes.memmove(copy, super()._address(tensor, first, size), size)
        return copy + self.emulator.distance


class EmulatedExecutable(CpuExecutable):
    def __init__(self, entry, emulator):
        with MonkeyPatch.context() as patch:
            patch.setattr(executable, "allocate", emulator.allocate)
            patch.setattr(executable, "GrowingMemory", lambda: FixedCache(emulator))
            patch.setattr(executable, "MappedFiles", lambda: SharedFiles(emulator))
            super().__init__(entry, emulator)

    def run(self, arguments, sizes):
        """Arguments are copied in and out with all the array that they are part of, so stray accesses still show."""
        emulator, copies = self._workers, []

        def shared(argument):
            address = address_of(argument)
            if not np.may_share_memory(argument, emulator.memory):
                is_part = isinstance(argument.base, np.ndarray) and argument.flags.writeable
                whole = (argument.base if is_part else argument).reshape(-1).view(np.uint8)
                copy = emulator.allocate(len(whole))[: len(whole)]
                copy[:] = whole
                copies.append((whole, copy))
                address += address_of(copy) - address_of(whole)
            return address

        addresses = [*self._slots[:FIRST_ARGUMENT], *map(shared, arguments)]
        emulator.run(self.entry.number, addresses, sizes, 0 if self.profile is None else shared(self.profile))
        for whole, copy in copies:
            if whole.flags.writeable:
                whole[:] = copy


def emulate(patch):
    """While `patch` lasts, a CPU's programs run on the core that goes with their target."""

    def load(self, artifact, program, weights=None, progress=None):
        core = next(core for name, core in CORES.items() if str(from_text(name)) == artifact.manifest.target)
        loaded = EmulatedExecutable(artifact.manifest.programs[program], Emulator(core, artifact.code, self.threads))
        if weights:
            loaded.load_weights(weights, artifact.manifest.programs, progress)
        return loaded

    patch.setattr(device, "describe_cpu", lambda _: from_text("aarch64"))
    patch.setattr(device.CpuDevice, "load", load)
    patch.setattr(executable, "CpuExecutable", EmulatedExecutable)  # For the programs that pack weights.
