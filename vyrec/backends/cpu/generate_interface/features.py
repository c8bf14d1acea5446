"""Asks a CPU whether it has the features of a target."""

from collections import defaultdict
from collections.abc import Iterator

from xdsl.dialects.builtin import i64

from vyrec.dialects import vec
from vyrec.dialects.emitter import Value
from vyrec.dialects.vec_emitter import VecEmitter
from vyrec.targets import Cpu
from vyrec.targets.cpu import ARM_BITS

Word = tuple[str, tuple[int, ...]]
EAX, EBX, ECX, EDX = range(4)
LAST_LEAF: Word = "cpuid", (0, 0, EAX)
BASIC: Word = "cpuid", (1, 0, ECX)
EXTENDED: Word = "cpuid", (7, 0, EBX)
SAVED_REGISTERS: Word = "xcr0", ()

BITS: dict[str, dict[Word, tuple[int, ...]]] = {
    # The system must also save the wide registers. Bit 27 says that it can be asked, so that comes first.
    "avx": {BASIC: (27, 28), SAVED_REGISTERS: (1, 2)},
    "fma": {BASIC: (12,)},
    "f16c": {BASIC: (29,)},
    "bmi": {EXTENDED: (3,)},
    "avx2": {EXTENDED: (5,)},
    "bmi2": {EXTENDED: (8,)},
    "avx512f": {EXTENDED: (16,), SAVED_REGISTERS: (5, 6, 7)},
    "avx512dq": {EXTENDED: (17,)},
    "avx512cd": {EXTENDED: (28,)},
    "avx512bw": {EXTENDED: (30,)},
    "avx512vl": {EXTENDED: (31,)},
    "avx512vnni": {("cpuid", (7, 0, ECX)): (11,)},
    "avxvnni": {("cpuid", (7, 1, EAX)): (4,)},
    "avx512bf16": {("cpuid", (7, 1, EAX)): (5,)},
    "amx-tile": {("cpuid", (7, 0, EDX)): (24,), SAVED_REGISTERS: (17, 18)},
    "amx-int8": {("cpuid", (7, 0, EDX)): (25,)},
    "amx-bf16": {("cpuid", (7, 0, EDX)): (22,)},
    **{feature: {(word, ()): (bit,)} for feature, (word, bit) in ARM_BITS.items()},
}


def conditions(e: VecEmitter, cpu: Cpu) -> Iterator[Value]:
    """All must hold. Each may be asked only where those before it do."""

    def probe(word: Word) -> Value:
        return e.emit(vec.ProbeOp, i64, kind=word[0], at=word[1])

    if cpu.architecture == "x86_64":
        yield probe(LAST_LEAF) >= 7
    masks = defaultdict[Word, int](int)
    for feature in cpu.features:
        for word, bits in BITS[feature].items():
            masks[word] |= sum(1 << bit for bit in bits)
    for word, mask in sorted(masks.items()):
        yield (probe(word) & mask).equals(mask)
    if cpu.has_amx:
        yield probe(("request_tiles", ())).equals(0)
