"""Measures a device's roofline peaks: the limits of `vyrec bench`, `vyrec plan` and the benchmarks."""

import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import cycle, islice
from timeit import repeat

from vyrec.driver.compiler import compile_module
from vyrec.runtime.device import Device, Executable
from vyrec.runtime.gpu.device import GpuDevice
from vyrec.runtime.manifest import Arithmetic, Dispatch
from vyrec.targets import Target
from vyrec.tools.microbenchmarks import microbenchmarks, reads_for, task_bytes, task_operations, work_for

DATA_BYTES = 8 * 10**9
"""Of one streaming read, so that even a server's caches hold a negligible part of it."""
GPU_DATA_BYTES = 1 << 29
"""A GPU's caches are smaller, and its kernels count in 32 bits. It reads these several times over."""
COPY_BYTES = 1 << 27
SHORTEST_SECONDS, ROUNDS = 0.02, 10
CACHE_GAIN = 1.1
"""A read of less data that is not so much faster has only met a quieter moment."""


@dataclass(frozen=True)
class Peaks:
    bytes_per_second: float
    operations_per_second: float
    """On tensor cores where the device has them, and otherwise in 8-bit dot products."""
    float_operations_per_second: float = 0
    """In float32 vectors."""
    bf16_operations_per_second: float = 0
    """In 16-bit dot products where the device has them, of BF16 or else of integers, and otherwise in float32."""
    narrow_operations_per_second: float = 0
    """Against weights of under 8 bits, which is more where their products can be summed in 16 bits."""
    data_bytes: int = 0
    """What was read to find `bytes_per_second`."""
    cached_bytes_per_second: float = 0
    """Of reading no more than one token does, again and again, which is more where a CPU's caches hold much of it."""

    @property
    def bandwidth(self) -> float:
        return self.cached_bytes_per_second or self.bytes_per_second

    def with_arithmetic(self, operations_per_second: float) -> "Peaks":
        """The other kinds of arithmetic keep their proportions to it."""
        scale = operations_per_second / self.operations_per_second
        return replace(self, **{name: scale * rate for name, rate in vars(self).items() if "operations" in name})

    def products(self, weight_bits: float) -> float:
        """The most operations a second against weights of that size, scales included."""
        return max(self.operations_per_second, self.narrow_operations_per_second if weight_bits < 8 else 0)

    def peak(self, arithmetic: Arithmetic, weight_bits: float = 8) -> float:
        peaks = {"f32": self.float_operations_per_second, "bf16": self.bf16_operations_per_second}
        return peaks.get(arithmetic) or self.products(weight_bits)

    def prefill_seconds(self, dispatches: Iterable[Dispatch]) -> float:
        """The least that a token's products with weights take."""
        return sum(each.operations / self.products(each.cost.weight_bits) for each in dispatches if each.operations)


@dataclass(frozen=True)
class Gauge:
    """Times the microbenchmarks. Each figure is the best of `ROUNDS`, since all that disturbs one slows it."""

    target: Target
    program: Executable

    def seconds(self, work: str, tasks: int) -> float:
        sizes = [tasks if name == work else 0 for name in work_for(self.target)]
        started = time.perf_counter()
        self.program.run([], sizes)
        return time.perf_counter() - started

    def long_enough(self, work: str, tasks: int) -> int:
        """So many tasks that starting them does not count, and that an idle device raises its clock."""
        while self.seconds(work, tasks) < SHORTEST_SECONDS:
            tasks *= 2
        return tasks

    def bytes_per_second(self, tasks: int) -> float:
        reads = reads_for(self.target)
        if not self.target.is_host:  # A CPU's threads would meet on their way round, and share what they read.
            tasks = self.long_enough(next(iter(reads)), tasks)
        return tasks * task_bytes(self.target) / min(self.seconds(read, tasks) for read in islice(cycle(reads), ROUNDS))

    def operations_per_second(self, work: str) -> float:
        if work not in work_for(self.target):
            return 0
        tasks = self.long_enough(work, 16)
        return tasks * task_operations(work, self.target) / min(self.seconds(work, tasks) for _ in range(ROUNDS))


def data_bytes_for(target: Target, device: Device) -> int:
    """At most half of what is free or allowed, so that nothing is swapped out or killed."""
    return min(device.available_memory() // 2, DATA_BYTES, DATA_BYTES if target.is_host else GPU_DATA_BYTES)


def measure_peaks(target: Target, device: Device, token_bytes: int = 0) -> Peaks:
    """On all of the device's threads. `token_bytes` are the weights that each token reads."""
    size = task_bytes(target)
    covering = max(data_bytes_for(target, device) // size, 1)
    with closing(device.load(compile_module(microbenchmarks(target, covering)), "peaks")) as program:
        gauge = Gauge(target, program)
        gauge.seconds("fill", covering)
        memory = gauge.bytes_per_second(covering)
        may_be_cached = target.is_host and 0 < token_bytes < covering * size // 8
        cached = gauge.bytes_per_second(max(token_bytes // size, 1)) if may_be_cached else 0
        products, floats, pairs, narrow = map(gauge.operations_per_second, ("multiply", "floats", "bf16", "narrow"))
    cached = cached if cached > CACHE_GAIN * memory else memory
    return Peaks(memory, products, floats, pairs or floats, narrow or products, covering * size, cached)


def measure_pcie(device: GpuDevice) -> float:
    """The bytes a second that it copies from pinned memory."""
    size = max(min(COPY_BYTES, DATA_BYTES, device.available_memory() // 2), 1)
    with closing(device.open()) as context:
        source, destination = context.host_buffer("Timing PCIe", size), context.device_buffer("Timing PCIe", size)
        with context.queue.recording() as commands:
            commands.copy(source.start, destination.start, size)
            commands.barrier()
        return size / min(repeat(lambda: context.queue.run([commands]), number=1, repeat=ROUNDS))
