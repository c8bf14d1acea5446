"""CPUs by the names that users give, and by the text that IR and artifacts carry."""

from dataclasses import replace

from vyrec.errors import ConfigError
from vyrec.targets.cpu.description import AMX, AVX2, AVX512, AVX512_VNNI, KNOWN_FEATURES, NEON, NEON_I8MM, Cpu
from vyrec.targets.cpu.detection import host
from vyrec.targets.settings import read_settings

NAMED_CPUS = {
    "avx2": Cpu("x86_64", AVX2),
    "avx512": Cpu("x86_64", AVX512),
    "avx512-vnni": Cpu("x86_64", AVX512_VNNI),
    "amx": Cpu("x86_64", AVX512_VNNI | AMX),
    "aarch64-dotprod": Cpu("aarch64", NEON),
    "aarch64": Cpu("aarch64", NEON_I8MM),
}
CPU_NAMES = ("cpu", *NAMED_CPUS)


def describe_cpu(name: str) -> Cpu:
    return host() if name == "cpu" else NAMED_CPUS[name]


def least_cpu() -> Cpu:
    """One whose code runs on every machine of this architecture that vyrec supports."""
    return NAMED_CPUS["avx2" if host().architecture == "x86_64" else "aarch64-dotprod"]


def read_cpu(first: str, *details: str) -> Cpu:
    """A name, or an architecture with its features. Either may go on with `l2=BYTES`."""
    features = frozenset(word for word in details if "=" not in word)
    text, words = " ".join((first, *details)), (word for word in details if "=" in word)
    settings = read_settings(words, ["l2"], text, example="avx2 l2=1048576")
    if features and first not in KNOWN_FEATURES:
        raise ConfigError(f"cannot read the target '{text}'. To list features, start with x86_64 or aarch64.")
    cpu = describe_cpu(first) if first in CPU_NAMES and not features else Cpu(first, features)
    return replace(cpu, l2=settings.get("l2", cpu.l2))
