"""A stand-in for NVIDIA's driver, which interprets PTX. It tests what kernels compute, and nothing of their speed."""

import ctypes
import itertools
import mmap
import subprocess
import tempfile
import time
import traceback
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ctypes import c_float, c_int, c_int64, c_uint64, c_void_p
from functools import cache, partial
from pathlib import Path
from threading import local
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from support.cuda_emulator.ptx import OPERATIONS, Program
from vyrec.runtime.cuda import api as cu

INVALID_VALUE, INVALID_CONTEXT, NOT_FOUND, TOO_LARGE, CAPTURE_UNSUPPORTED = 1, 201, 500, 720, 900
ALREADY_REGISTERED, NOT_REGISTERED = 712, 713
WITHOUT_CONTEXT = ("cuInit", "cuDriver", "cuGetError", "cuDevice", "cuCtx", "cuEventQuery")


class Launch(ctypes.Structure):
    _fields_ = [(name, c_void_p) for name in ("code", "constants", "arguments", "spans")] + [
        (name, c_int64)
        for name in "entry registers argument_count span_count workgroups warps shared together failed_at".split()  # noqa: SIM905
    ]


@cache
def machine():
    with tempfile.TemporaryDirectory() as folder:
        flags = "-O2", "-march=native", "-ffp-contract=off", "-shared", "-fPIC", f"-DOPERATIONS={','.join(OPERATIONS)}"
        subprocess.run(["cc", *flags, Path(__file__).with_name("machine.c"), "-o", f"{folder}/machine.so"], check=True)
        return ctypes.CDLL(f"{folder}/machine.so")


def put(address, value, type=c_uint64):
    type.from_address(address).value = value


@contextmanager
def emulating(driver):
    """In its `with`, vyrec opens this in place of NVIDIA's driver."""
    with patch.multiple(cu, load_library=driver.library, open_api=cache(cu.Api)):
        yield driver


class Driver:
    """Each method is the driver's function of that name. Work is done at once, unless its stream is being captured.

    Two kinds come later. A kernel that waits for the host runs on a thread, and all after it follows. A copy to the
    device from registered memory is made only when something waits for it.
    """

    def __init__(self, sm=90, processors=5, shared=227 << 10, memory=16 << 30, version=13000):
        self.attributes = {cu.MAJOR: sm // 10, cu.MINOR: sm % 10, cu.MULTIPROCESSORS: processors}
        self.attributes |= {cu.MOST_SHARED: shared, cu.COOPERATIVE_LAUNCH: 1, cu.INTEGRATED: 0}
        self.memory, self.buffers, self.objects, self.captures = memory, {}, {}, {}
        self.handles, self.thread, self.fault = itertools.count(1), local(), 0
        self.version = version
        self.modules = []
        """The text of each that it has loaded."""
        self.registered, self.forks = {}, {}
        self.background, self.running, self.late_copies = ThreadPoolExecutor(1), deque(), defaultdict(deque)

    def library(self):
        types = {name: ctypes.CFUNCTYPE(c_int, *arguments) for name, arguments in cu.SIGNATURES.items()}
        return SimpleNamespace(**{name: type(partial(self.enter, name)) for name, type in types.items()})

    def enter(self, name, *arguments):
        if not name.startswith(WITHOUT_CONTEXT) and not getattr(self.thread, "depth", 0):
            return INVALID_CONTEXT
        try:
            return getattr(self, name)(*arguments) or 0
        except Exception:  # ctypes would only print it.
            traceback.print_exc()
            return INVALID_VALUE

    def make(self, where, thing):
        self.objects[handle := next(self.handles)] = thing
        put(where, handle)

    def destroy(self, handle):
        del self.objects[handle]

    def enqueue(self, stream, work):
        if stream in self.captures:
            self.captures[stream].append(work)
        elif self.is_busy() or getattr(work, "waits_for_host", False):
            self.running.append(self.background.submit(lambda: self.fault or work()))
        elif not self.fault:
            work()

    def is_busy(self):
        while self.running and self.running[0].done():
            self.running.popleft().result()
        return bool(self.running)

    def finish(self):
        while self.running:
            self.running.popleft().result()

    cuModuleUnload = cuStreamDestroy_v2 = cuGraphDestroy = cuGraphExecDestroy = cuEventDestroy_v2 = destroy

    def cuInit(self, flags):
        return flags

    def cuDriverGetVersion(self, where):
        put(where, self.version, c_int)

    def cuGetErrorName(self, error, where):
        return INVALID_VALUE

    def cuDeviceGetCount(self, where):
        put(where, 1, c_int)

    def cuDeviceGet(self, where, number):
        put(where, number, c_int)

    def cuDeviceGetName(self, where, size, device):
        ctypes.memmove(where, b"PTX emulator\0", 13)

    def cuDeviceGetAttribute(self, where, which, device):
        put(where, self.attributes[which], c_int)

    def cuDeviceTotalMem_v2(self, where, device):
        put(where, self.memory)

    def cuDevicePrimaryCtxRetain(self, where, device):
        put(where, 1)

    def cuCtxPushCurrent_v2(self, context):
        self.thread.depth = getattr(self.thread, "depth", 0) + 1

    def cuCtxPopCurrent_v2(self, where):
        self.thread.depth -= 1

    def cuMemGetInfo_v2(self, free, total):
        put(free, self.memory - sum(size for _, size, on_device in self.buffers.values() if on_device))
        put(total, self.memory)

    def cuMemAlloc_v2(self, where, size, on_device=True):
        if on_device and size + sum(size for _, size, on_device in self.buffers.values() if on_device) > self.memory:
            return cu.OUT_OF_MEMORY
        array = np.full(size + 256, 0xFF, np.uint8)
        self.buffers[address := array.ctypes.data + -array.ctypes.data % 256] = array, size, on_device
        return put(where, address)

    def cuMemHostAlloc(self, where, size, flags):
        return self.cuMemAlloc_v2(where, size, on_device=False)

    def cuMemFree_v2(self, address):
        del self.buffers[address]

    cuMemFreeHost = cuMemFree_v2

    def cuMemHostRegister_v2(self, address, size, flags):
        assert address % mmap.PAGESIZE == size % mmap.PAGESIZE == flags == 0 < size
        if any(start < address + size and address < start + room for start, room in self.registered.items()):
            return ALREADY_REGISTERED
        self.registered[address] = size
        return 0

    def cuMemHostUnregister(self, address):
        return 0 if self.registered.pop(address, None) else NOT_REGISTERED

    def cuMemcpyDtoHAsync_v2(self, destination, source, size, stream):
        """A card would take pageable memory too, but slowly and not in the stream's order alone."""
        assert any(start <= destination <= start + room - size for start, room in self.registered.items())
        assert self.holds(source, size)
        self.enqueue(stream, partial(ctypes.memmove, destination, source, size))

    def cuMemcpyHtoDAsync_v2(self, destination, source, size, stream):
        assert any(start <= source <= start + room - size for start, room in self.registered.items())
        assert self.holds(destination, size)
        ctypes.memset(destination, 0xFF, size)
        self.late_copies[stream].append(partial(ctypes.memmove, destination, source, size))

    def copy_until(self, stream, last):
        while last in self.late_copies[stream]:
            self.late_copies[stream].popleft()()

    def holds(self, address, size):
        return any(start <= address <= start + room - size for start, (_, room, _) in self.buffers.items())

    def cuMemcpyAsync(self, destination, source, size, stream):
        assert self.holds(destination, size) and (stream not in self.captures or self.holds(source, size))
        self.enqueue(stream, partial(ctypes.memmove, destination, source, size))

    def cuMemsetD8Async(self, destination, byte, size, stream):
        assert self.holds(destination, size)
        self.enqueue(stream, partial(ctypes.memset, destination, byte, size))

    def cuModuleLoadDataEx(self, where, text, count, options, values):
        self.modules.append(text.decode())
        self.make(where, SimpleNamespace(program=Program(text.decode()), shared=48 << 10))

    def cuModuleGetFunction(self, where, module, name):
        return put(where, module) if self.objects[module].program.name == name.decode() else NOT_FOUND

    def cuFuncSetAttribute(self, function, which, value):
        assert which == cu.DYNAMIC_SHARED and value <= self.attributes[cu.MOST_SHARED]
        self.objects[function].shared = value

    def cuLaunchKernelEx(self, pointer, function, arguments, extra):
        config, module = pointer.contents, self.objects[function]
        program, asked = module.program, {each.id for each in config.attributes[: config.attribute_count]}
        assert config.shared <= module.shared and config.block[0] <= program.most_threads and config.grid[0] > 0
        assert cu.PROGRAMMATIC not in asked or self.attributes[cu.MAJOR] >= 9
        if cu.PROGRAMMATIC in asked and config.stream in self.captures and self.version < 12030:
            return CAPTURE_UNSUPPORTED
        if cu.COOPERATIVE in asked and config.grid[0] > self.attributes[cu.MULTIPROCESSORS]:
            return TOO_LARGE
        places = (c_void_p * program.argument_count).from_address(arguments)
        words = np.array([c_uint64.from_address(place).value for place in places], np.uint64)
        sizes = config.grid[0], config.block[0] // 32, config.shared, cu.COOPERATIVE in asked
        work = partial(self.run, program, words, *sizes)
        work.waits_for_host = program.meets_host
        return self.enqueue(config.stream, work)

    def run(self, program, words, *sizes):
        buffers = list(self.buffers.items())
        spans = np.array([(at, at + size) for at, (_, size, own) in buffers if own or program.meets_host], np.uint64)
        arrays = (array.ctypes.data for array in (program.code, program.pool, words, spans))
        launch = Launch(*arrays, 0, program.registers, len(words), len(spans), *sizes)
        if fault := machine().launch_grid(ctypes.byref(launch)):
            print(f"The emulator stopped with error {fault} at {program.lines[launch.failed_at]}")
            self.fault = fault

    def cuStreamCreate(self, where, flags):
        self.make(where, "a stream")

    def cuStreamSynchronize(self, stream):
        self.finish()
        while self.late_copies[stream]:
            self.late_copies[stream].popleft()()
        return CAPTURE_UNSUPPORTED if stream in self.captures else self.fault

    def cuStreamBeginCapture_v2(self, stream, mode):
        self.captures[stream] = []

    def cuStreamEndCapture(self, stream, where):
        assert not self.forks
        self.make(where, self.captures.pop(stream))

    def cuGraphInstantiateWithFlags(self, where, graph, flags):
        self.make(where, self.objects[graph])

    def cuGraphLaunch(self, graph, stream):
        for work in self.objects[graph]:
            self.enqueue(stream, work)

    def cuEventCreate(self, where, flags):
        self.make(where, None)

    def cuEventRecordWithFlags(self, event, stream, flags):
        assert stream in self.captures or not flags
        if stream in self.captures and not flags:
            self.objects[event] = stream
        elif self.late_copies[stream]:
            self.objects[event] = partial(self.copy_until, stream, self.late_copies[stream][-1])
        else:
            self.enqueue(stream, lambda: self.objects.update({event: time.perf_counter()}))

    def cuStreamWaitEvent(self, stream, event, flags):
        """Forks a capture, or joins a branch. That runs ahead of what its origin has done since the fork."""
        other = self.objects[event]
        if not isinstance(other, int):  # It was recorded outside a capture.
            self.finish()
            if callable(other):
                other()
        elif stream not in self.captures:
            self.captures[stream], self.forks[stream] = [], len(self.captures[other])
        else:
            fork = self.forks.pop(other)
            self.captures[stream][fork:fork] = self.captures.pop(other)

    def cuEventQuery(self, event):
        return cu.NOT_READY if self.is_busy() else self.fault

    def cuEventElapsedTime(self, where, start, end):
        put(where, 1e3 * (self.objects[end] - self.objects[start]), c_float)
