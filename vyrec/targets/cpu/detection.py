"""Finds out which CPU this process runs on."""

import ctypes
import platform
from functools import cache

from vyrec.errors import ConfigError
from vyrec.targets.cpu.description import AMX, KNOWN_FEATURES, Cpu

AUXILIARY_WORDS = {"hwcap": 16, "hwcap2": 26}
"""What to ask `getauxval` for."""
ARM_BITS = {"neon": ("hwcap", 1), "dotprod": ("hwcap", 20), "i8mm": ("hwcap2", 13)}
"""Where Linux reports each feature."""
TILE_REQUEST = 158, 0x1023, 18
"""The system call by which a process gets AMX: `arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)`."""


def auxiliary_word(name: str) -> int:
    if not (ask := getattr(ctypes.CDLL(None), "getauxval", None)):
        raise ConfigError("vyrec runs on Arm CPUs only under Linux. To compile for one, use --target aarch64.")
    ask.argtypes, ask.restype = [ctypes.c_ulong], ctypes.c_ulong
    return ask(AUXILIARY_WORDS[name])


def is_granted_tiles() -> bool:
    """For all threads. Linux refuses before 5.16, or if some thread's signal stack has no room to save them."""
    return platform.system() == "Linux" and ctypes.CDLL(None).syscall(*map(ctypes.c_long, TILE_REQUEST)) == 0


def present_features(architecture: str) -> set[str]:
    if architecture == "aarch64":  # LLVM lists only some of an Arm CPU's features.
        return {feature for feature, (word, bit) in ARM_BITS.items() if auxiliary_word(word) >> bit & 1}
    from llvmlite import binding

    features = {name for name, is_present in binding.get_host_cpu_features().items() if is_present}
    return features if features >= AMX and is_granted_tiles() else features - AMX


@cache
def host() -> Cpu:
    machine = platform.machine().lower()
    architecture = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    return Cpu(architecture, KNOWN_FEATURES.get(architecture, frozenset()) & present_features(architecture))
