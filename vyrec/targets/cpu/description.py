"""CPUs, described by the few instruction-set features that change the generated code."""

from dataclasses import dataclass
from typing import Literal

from vyrec.errors import ConfigError
from vyrec.targets.target import Target

AVX2 = frozenset({"avx", "avx2", "bmi", "bmi2", "f16c", "fma"})
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
AVX512_VNNI = AVX512 | {"avx512vnni", "avx512bf16"}
AMX = frozenset({"amx-tile", "amx-int8", "amx-bf16"})
NEON = frozenset({"neon", "dotprod"})
NEON_I8MM = NEON | {"i8mm"}
KNOWN_FEATURES = {"x86_64": AVX512_VNNI | AMX | {"avxvnni"}, "aarch64": NEON_I8MM}
USUAL_L2, LEAST_L2 = 512 * 1024, 64 * 1024


@dataclass(frozen=True)
class Cpu(Target):
    architecture: str
    features: frozenset[str]
    l2: int = USUAL_L2
    """Bytes of second-level cache that a core has."""

    is_host = True
    is_batch_invariant = True
    runs_task_ranges = True
    index_bits = 64
    loads_unaligned = True
    has_stack = True
    divides_exactly = True
    looks_up_in_registers = True
    keeps_subnormals = True

    def __post_init__(self) -> None:
        if self.architecture not in KNOWN_FEATURES:
            raise ConfigError(f"vyrec has no code generator for {self.architecture} CPUs, only x86_64 and aarch64.")
        if unknown := self.features - KNOWN_FEATURES[self.architecture]:
            raise ConfigError(f"unknown {self.architecture} features: {', '.join(sorted(unknown))}.")
        if missing := (AVX2 if self.architecture == "x86_64" else NEON) - self.features:
            raise ConfigError(f"vyrec needs a CPU with {', '.join(sorted(missing))}.")
        if self.l2 < LEAST_L2:
            raise ConfigError(f"cannot compile for '{self}'. Give l2 in bytes, {LEAST_L2} or more.")

    @property
    def family(self) -> str:
        return self.architecture

    @property
    def shared_bytes(self) -> int:
        return self.l2

    @property
    def lanes(self) -> int:
        return 16 if self.features >= AVX512 else 8 if self.features >= AVX2 else 4

    @property
    def registers(self) -> int:
        return 16 if self.lanes == 8 else 32

    @property
    def byte_dot(self) -> Literal["dot4", "signed_dot4", "maddubs"]:
        if self.architecture == "aarch64":
            return "signed_dot4"
        return "dot4" if ("avx512vnni" if self.lanes == 16 else "avxvnni") in self.features else "maddubs"

    @property
    def has_mmla(self) -> bool:
        return "i8mm" in self.features

    @property
    def has_bf16_dot(self) -> bool:
        return self.lanes == 16 and "avx512bf16" in self.features

    @property
    def has_pair_dot(self) -> bool:
        return self.architecture == "x86_64"

    @property
    def has_int16_dot(self) -> bool:
        """`vpmaddwd` needs an addition beside it, and with 256 bits other ports take that."""
        return self.lanes == 8

    @property
    def favours_streams(self) -> bool:
        """Whether a core reads several streams by its hardware prefetcher faster than one that software prefetches."""
        return self.lanes == 8

    @property
    def has_amx(self) -> bool:
        return self.features >= AVX512_VNNI | AMX

    def __str__(self) -> str:
        cache = [] if self.l2 == USUAL_L2 else [f"l2={self.l2}"]
        return " ".join((self.architecture, *sorted(self.features), *cache))
