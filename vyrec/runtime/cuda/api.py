"""The part of CUDA's driver API that vyrec uses, from version 11.8 on. A call that fails raises an error."""

import os
from ctypes import CDLL, POINTER, Structure, byref, c_char, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from typing import Any

from vyrec.errors import DeviceError
from vyrec.runtime.gpu.memory import SHORT_OF_MEMORY, OutOfMemory

LIBRARY = "libcuda.so.1"
LEAST_VERSION, WGMMA_VERSION, PROGRAMMATIC_GRAPH_VERSION = 11080, 12000, 12030
"""Before the last, a graph has no edge for a programmatic dependent launch."""
OUT_OF_MEMORY, NO_DEVICE, NOT_READY = 2, 100, 600
MULTIPROCESSORS, INTEGRATED, MAJOR, MINOR, COOPERATIVE_LAUNCH, MOST_SHARED = 16, 18, 75, 76, 95, 97
"""Attributes of a device."""
DYNAMIC_SHARED = 8
"""An attribute of a function."""
COOPERATIVE, PROGRAMMATIC = 2, 6
"""Attributes of a launch: all workgroups run at once; it may start while the kernel before it still runs."""
ERROR_LOG, ERROR_LOG_BYTES = 5, 6
NON_BLOCKING, WITHOUT_TIMING, RECORD_EXTERNAL, RELAXED_CAPTURE = 1, 2, 1, 2

UPDATE = "Update NVIDIA's driver, or use --target vulkan."
LOST = (
    "The CUDA device was lost: it was reset or unplugged, or a kernel failed or was ended by the driver's watchdog. "
    "Start the program again; if that keeps happening, run `vyrec check`, update the driver or use --target cpu."
)
EXPLANATIONS = {
    OUT_OF_MEMORY: f"The CUDA device is out of memory. {SHORT_OF_MEMORY}",
    34: f"{LIBRARY} is the toolkit's stub, not a driver. Take its folder out of LD_LIBRARY_PATH.",
    46: "The CUDA device is reserved for another process. End that, or choose another with --device.",
    NO_DEVICE: "No CUDA device was found. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --target cpu.",
    221: "NVIDIA's driver lacks its PTX compiler. Install libnvidia-ptxjitcompiler, or use --target vulkan.",
    720: "The CUDA device has no room for a persistent kernel. Add --disable-pass generate-persistent-kernel.",
    803: "NVIDIA's driver differs from its kernel module. Restart the machine after an update.",
    **dict.fromkeys((214, 700, 702, 714, 715, 716, 717, 718, 719, 999), LOST),
}


class Lost(DeviceError):
    """From now on the driver refuses every call of this process."""


class LaunchAttribute(Structure):
    _fields_ = (("id", c_int), ("gap", c_int), ("value", c_int), ("rest", c_char * 60))


class LaunchConfig(Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared", c_uint),
        ("stream", c_void_p),
        ("attributes", POINTER(LaunchAttribute)),
        ("attribute_count", c_uint),
    )


P = c_void_p
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (P,),
    "cuGetErrorName": (c_int, P),
    "cuDeviceGetCount": (P,),
    "cuDeviceGet": (P, c_int),
    "cuDeviceGetName": (P, c_int, c_int),
    "cuDeviceGetAttribute": (P, c_int, c_int),
    "cuDeviceTotalMem_v2": (P, c_int),
    "cuDevicePrimaryCtxRetain": (P, c_int),
    "cuCtxPushCurrent_v2": (P,),
    "cuCtxPopCurrent_v2": (P,),
    "cuMemGetInfo_v2": (P, P),
    "cuMemAlloc_v2": (P, c_size_t),
    "cuMemFree_v2": (c_uint64,),
    "cuMemHostAlloc": (P, c_size_t, c_uint),
    "cuMemFreeHost": (P,),
    "cuMemHostRegister_v2": (P, c_size_t, c_uint),
    "cuMemHostUnregister": (P,),
    "cuMemcpyDtoHAsync_v2": (P, c_uint64, c_size_t, P),
    "cuMemcpyHtoDAsync_v2": (c_uint64, P, c_size_t, P),
    "cuMemcpyAsync": (c_uint64, c_uint64, c_size_t, P),
    "cuMemsetD8Async": (c_uint64, c_uint, c_size_t, P),
    "cuModuleLoadDataEx": (P, c_char_p, c_uint, P, P),
    "cuModuleUnload": (P,),
    "cuModuleGetFunction": (P, P, c_char_p),
    "cuFuncSetAttribute": (P, c_int, c_int),
    "cuLaunchKernelEx": (POINTER(LaunchConfig), P, P, P),
    "cuStreamCreate": (P, c_uint),
    "cuStreamDestroy_v2": (P,),
    "cuStreamWaitEvent": (P, P, c_uint),
    "cuStreamSynchronize": (P,),
    "cuStreamBeginCapture_v2": (P, c_int),
    "cuStreamEndCapture": (P, P),
    "cuGraphInstantiateWithFlags": (P, P, c_uint64),
    "cuGraphLaunch": (P, P),
    "cuGraphDestroy": (P,),
    "cuGraphExecDestroy": (P,),
    "cuEventCreate": (P, c_uint),
    "cuEventDestroy_v2": (P,),
    "cuEventRecordWithFlags": (P, P, c_uint),
    "cuEventQuery": (P,),
    "cuEventElapsedTime": (P, P, P),
}


def load_library() -> Any:
    try:
        return CDLL(LIBRARY)
    except OSError:
        raise DeviceError(
            f"NVIDIA's driver, {LIBRARY}, is not installed. Install it (in Docker, add --gpus all), "
            "or use --target vulkan or --target cpu."
        ) from None


class Api:
    def __init__(self) -> None:
        library, self.process = load_library(), os.getpid()
        self.commands = {name: getattr(library, name) for name in SIGNATURES if hasattr(library, name)}
        for name, command in self.commands.items():
            command.argtypes = SIGNATURES[name]
        self.version = version = self.made_by("cuDriverGetVersion", type=c_int)
        if version < LEAST_VERSION:
            raise DeviceError(f"NVIDIA's driver has CUDA {version // 1000}.{version % 1000 // 10}, not 11.8. {UPDATE}")
        self.call("cuInit", 0)

    def call(self, name: str, *arguments: Any) -> bool:
        """False if the answer is only that something is not ready."""
        if (result := self.commands[name](*arguments)) not in (0, NOT_READY):
            self.commands["cuGetErrorName"](result, byref(known := c_char_p()))
            cause = EXPLANATIONS.get(result, f"The CUDA driver failed. {UPDATE}")
            detail = f"{name}: {known.value.decode() if known.value else result}"
            kind = OutOfMemory if result == OUT_OF_MEMORY else Lost if cause is LOST else DeviceError
            raise kind(f"{cause} ({detail})")
        return result == 0

    def made_by(self, name: str, *arguments: Any, type: Any = c_uint64) -> Any:
        """What a call gives through its first parameter."""
        self.call(name, byref(made := type()), *arguments)
        return made.value


@cache
def open_api() -> Api:
    return Api()
