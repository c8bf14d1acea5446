"""CPUs, described by the few instruction-set features that change the generated code."""

import ctypes
import platform
from dataclasses import dataclass
from functools import cache
from typing import Literal

from vyrec.errors import ConfigError

AVX2 = frozenset({"avx", "avx2", "bmi", "bmi2", "f16c", "fma"})
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
AVX512_VNNI = AVX512 | {"avx512vnni", "avx512bf16"}
NEON = frozenset({"neon", "dotprod"})
NEON_I8MM = NEON | {"i8mm"}
KNOWN_FEATURES = {"x86_64": AVX512_VNNI | {"avxvnni"}, "aarch64": NEON_I8MM}

AUXILIARY_WORDS = {"hwcap": 16, "hwcap2": 26}
"""What to ask `getauxval` for."""
ARM_BITS = {"neon": ("hwcap", 1), "dotprod": ("hwcap", 20), "i8mm": ("hwcap2", 13)}
"""Where Linux reports each feature."""


@dataclass(frozen=True)
class Cpu:
    architecture: str
    features: frozenset[str]
    loads_unaligned = True
    subgroups = 1
    widest_load = 0
    """Bytes that one lane can load at once, where that is more than a word."""

    def __post_init__(self) -> None:
        if self.architecture not in KNOWN_FEATURES:
            raise ConfigError(f"vyrec has no code generator for {self.architecture} CPUs, only x86_64 and aarch64.")
        if unknown := self.features - KNOWN_FEATURES[self.architecture]:
            raise ConfigError(f"unknown {self.architecture} features: {', '.join(sorted(unknown))}.")
        if missing := (AVX2 if self.architecture == "x86_64" else NEON) - self.features:
            raise ConfigError(f"vyrec needs a CPU with {', '.join(sorted(missing))}.")

    @property
    def lanes(self) -> int:
        """32-bit values in a vector register."""
        return 16 if self.features >= AVX512 else 8 if self.features >= AVX2 else 4

    @property
    def registers(self) -> int:
        return 16 if self.lanes == 8 else 32

    @property
    def byte_dot(self) -> Literal["quads", "signed_quads", "pairs"]:
        """The kind of `vec.dot` that multiplies bytes."""
        if self.architecture == "aarch64":
            return "signed_quads"
        return "quads" if ("avx512vnni" if self.lanes == 16 else "avxvnni") in self.features else "pairs"

    @property
    def has_byte_squares(self) -> bool:
        """Whether one `vec.dot` can multiply two rows of bytes by two columns."""
        return "i8mm" in self.features

    @property
    def has_bf16_dot(self) -> bool:
        return self.lanes == 16 and "avx512bf16" in self.features

    def __str__(self) -> str:
        return " ".join((self.architecture, *sorted(self.features)))


NAMED_CPUS = {
    "avx2": Cpu("x86_64", AVX2),
    "avx512": Cpu("x86_64", AVX512),
    "avx512-vnni": Cpu("x86_64", AVX512_VNNI),
    "aarch64-dotprod": Cpu("aarch64", NEON),
    "aarch64": Cpu("aarch64", NEON_I8MM),
}
CPU_NAMES = ("cpu", *NAMED_CPUS)


def auxiliary_word(name: str) -> int:
    if not (ask := getattr(ctypes.CDLL(None), "getauxval", None)):
        raise ConfigError("vyrec runs on Arm CPUs only under Linux. To compile for one, use --target aarch64.")
    ask.argtypes, ask.restype = [ctypes.c_ulong], ctypes.c_ulong
    return ask(AUXILIARY_WORDS[name])


def present_features(architecture: str) -> set[str]:
    if architecture == "aarch64":  # LLVM lists only some of an Arm CPU's features.
        return {feature for feature, (word, bit) in ARM_BITS.items() if auxiliary_word(word) >> bit & 1}
    from llvmlite import binding

    return {name for name, is_present in binding.get_host_cpu_features().items() if is_present}


@cache
def host() -> Cpu:
    machine = platform.machine().lower()
    architecture = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    return Cpu(architecture, KNOWN_FEATURES.get(architecture, frozenset()) & present_features(architecture))


def describe_cpu(name: str) -> Cpu:
    return host() if name == "cpu" else NAMED_CPUS[name]
