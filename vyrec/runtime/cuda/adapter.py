"""Lists the CUDA devices, and picks one."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_void_p, create_string_buffer
from dataclasses import dataclass
from functools import cache, cached_property

from vyrec.errors import DeviceError
from vyrec.runtime.cuda import api as cu
from vyrec.runtime.gpu.choice import choose
from vyrec.runtime.gpu.context import check_process
from vyrec.targets.cuda import HOPPER, OLDEST, CudaGpu

KERNEL_BYTES = 128 << 20
"""The driver takes memory for the kernels' code and stacks, and for graphs."""


@dataclass(frozen=True)
class CudaAdapter:
    api: cu.Api
    handle: int
    number: int
    name: str
    kind: str
    memory: int
    sm: int
    shared: int
    processors: int
    is_cooperative: bool
    """Whether it can run a persistent kernel."""

    largest_buffer = sys.maxsize

    @property
    def lacks(self) -> tuple[str, ...]:
        return () if self.sm >= OLDEST else (f"compute capability {OLDEST / 10}",)

    @property
    def profile(self) -> CudaGpu:
        if self.lacks:
            raise DeviceError(f"{self.name} lacks {self.lacks[0]}, which --target cuda needs. Use --target vulkan.")
        wgmma = self.sm != HOPPER or self.api.version >= cu.WGMMA_VERSION
        return CudaGpu(sm=self.sm, shared=self.shared, processors=self.processors, wgmma=int(wgmma))

    @property
    def driver_version(self) -> int:
        return self.api.version

    def check_runs(self, gpu: CudaGpu) -> None:
        own = self.profile
        lacks = {
            f"compute capability {gpu.sm / 10}": gpu.sm > own.sm,
            f"{gpu.shared:,} bytes of shared memory": gpu.shared > own.shared,
            "wgmma, which needs Hopper and CUDA 12": gpu.has_warpgroup_mma and not own.has_warpgroup_mma,
        }
        if lack := next(filter(lacks.get, lacks), None):
            raise DeviceError(
                f"{self.name} cannot run code for '{gpu}': it lacks {lack}. "
                f"Compile with --target cuda, which here means '{own}'."
            )

    @cached_property
    def _context(self) -> int:
        """The one that other libraries use too. It takes long to make, so it lasts as long as the process."""
        return self.api.made_by("cuDevicePrimaryCtxRetain", self.handle)

    @contextmanager
    def current(self) -> Iterator[cu.Api]:
        """Calls in its `with` go to this device. The thread then gets back the one that it had."""
        self.api.call("cuCtxPushCurrent_v2", self._context)
        try:
            yield self.api
        finally:
            self.api.commands["cuCtxPopCurrent_v2"](byref(c_void_p()))

    def free_memory(self) -> int:
        check_process("CUDA", self.api.process)
        with self.current() as api:
            return max(api.made_by("cuMemGetInfo_v2", byref(c_size_t())) - KERNEL_BYTES, 0)


def probe(api: cu.Api, number: int) -> CudaAdapter:
    handle, name = api.made_by("cuDeviceGet", number, type=c_int), create_string_buffer(256)
    api.call("cuDeviceGetName", name, len(name), handle)

    def attribute(which: int) -> int:
        return api.made_by("cuDeviceGetAttribute", which, handle, type=c_int)

    return CudaAdapter(
        api,
        handle,
        number,
        name.value.decode(errors="replace"),
        kind="integrated" if attribute(cu.INTEGRATED) else "discrete",
        memory=api.made_by("cuDeviceTotalMem_v2", handle),
        sm=10 * attribute(cu.MAJOR) + attribute(cu.MINOR),
        shared=attribute(cu.MOST_SHARED),
        processors=attribute(cu.MULTIPROCESSORS),
        is_cooperative=bool(attribute(cu.COOPERATIVE_LAUNCH)),
    )


@cache
def adapters_of(api: cu.Api) -> list[CudaAdapter]:
    if not (count := api.made_by("cuDeviceGetCount", type=c_int)):
        raise DeviceError(cu.EXPLANATIONS[cu.NO_DEVICE])
    return [probe(api, number) for number in range(count)]


def list_adapters() -> list[CudaAdapter]:
    return list(adapters_of(cu.open_api()))


def choose_adapter(wanted: str | None, turn: int = 0) -> CudaAdapter:
    return choose("CUDA", list_adapters(), wanted, turn)
