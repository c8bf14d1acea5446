"""SPIR-V text to the words that a driver takes: what `spirv-as` gives, with nothing to install.

It checks spelling only. Whether the operands suit their instruction is for `spirv-val` to say.
"""

import math
import re
import struct
from fractions import Fraction

from vyrec.backends.vulkan.spirv.numbers import ENUMERANTS, OPCODES
from vyrec.errors import CompileError

MAGIC, VERSION, GENERATOR = 0x07230203, 0x00010600, 0
TOKEN = re.compile(r'"[^"\\]*"|;.*|[^\s;]+')
INTEGER = re.compile(r"-?(0|[1-9][0-9]*|0x[0-9a-fA-F]+)")
FLOAT = re.compile(r"-?([0-9]+(\.[0-9]*)?([eE][-+]?[0-9]{1,3})?|0x[0-9a-fA-F]+(\.[0-9a-fA-F]*)?p[-+]?[0-9]+)")
NO_RESULT = """
    Name Extension MemoryModel EntryPoint ExecutionMode Capability FunctionEnd Store Decorate MemberDecorate
    ControlBarrier LoopMerge SelectionMerge Branch BranchConditional Return CooperativeMatrixStoreKHR
"""


def _result_place(name: str) -> int:
    """Which word holds the result: it follows its type, if it has one."""
    if name in NO_RESULT.split():
        return 0
    return 1 if name.startswith("Type") or name in ("Label", "ExtInstImport") else 2


INSTRUCTIONS = {f"Op{name}": (code, _result_place(name), ENUMERANTS.get(name, {})) for name, code in OPCODES.items()}


class Ids(dict[str, int]):
    """Numbers each name when it is first met."""

    def __missing__(self, name: str) -> int:
        self[name] = number = len(self) + 1
        return number


def assemble(text: str) -> bytes:
    words, ids = [MAGIC, VERSION, GENERATOR, 0, 0], Ids()
    scalars: dict[str, list[str]] = {}
    for number, line in enumerate(text.splitlines(), 1):
        tokens = [t for t in TOKEN.findall(line) if t[0] != ";"] if '"' in line or ";" in line else line.split()
        try:
            if tokens:
                _instruction(tokens, words, ids, scalars)
        except (ValueError, OverflowError) as error:
            raise CompileError(f"line {number} of the SPIR-V text: {error}\n  {line.strip()}") from None
    words[3] = len(ids) + 1
    return struct.pack(f"<{len(words)}I", *words)


def _instruction(tokens: list[str], words: list[int], ids: Ids, scalars: dict[str, list[str]]) -> None:
    has_result = len(tokens) > 2 and tokens[1] == "=" and tokens[0][0] == "%"
    name, *operands = tokens[2:] if has_result else tokens
    if name not in INSTRUCTIONS:
        raise ValueError(f"{name} is no instruction that vyrec knows")
    opcode, place, enumerants = INSTRUCTIONS[name]
    if has_result != bool(place):
        raise ValueError(f"{name} {'needs a' if place else 'has no'} result")
    if place == 2 and not operands:
        raise ValueError(f"{name} needs a type")
    if place:
        operands.insert(place - 1, tokens[0])
    start, literal = len(words), []
    words.append(0)
    if name in ("OpTypeInt", "OpTypeFloat"):
        scalars[tokens[0]] = operands[1:]
    elif name == "OpConstant":
        if len(operands) != 3 or not scalars.get(operands[0]):
            raise ValueError("OpConstant takes an integer or float type, and one number")
        width, *signedness = map(int, scalars[operands[0]])
        text = operands.pop()
        literal = _integer(text, width, bool(signedness[0])) if signedness else [_float(text, width)]
    for operand in operands:
        if operand[0] == "%":
            words.append(ids[operand])
        else:
            words += _literal(operand, enumerants)
    words += literal
    if (count := len(words) - start) > 0xFFFF:
        raise ValueError(f"an instruction has at most 65,535 words, not {count:,}")
    words[start] = count << 16 | opcode


def _literal(text: str, enumerants: dict[str, int]) -> list[int]:
    if text[0].isdigit():
        return _integer(text, 32, signed=False)
    if len(text) > 1 and text[0] == text[-1] == '"' and "\\" not in text:
        data = text[1:-1].encode()
        return [int.from_bytes(data[at : at + 4], "little") for at in range(0, len(data) + 1, 4)]
    word = 0
    for name in text.split("|"):
        if name not in enumerants:
            raise ValueError(f"{name} is no operand of this instruction")
        word |= enumerants[name]
    return [word]


def _integer(text: str, width: int, signed: bool) -> list[int]:
    if width not in (8, 16, 32, 64):
        raise ValueError(f"integers have 8, 16, 32 or 64 bits, not {width}")
    if not INTEGER.fullmatch(text):
        raise ValueError(f"{text} is no integer in decimal or hex")
    number, least = int(text, 0), -(1 << width - 1) if signed else 0
    if not least <= number < least + (1 << width):
        raise ValueError(f"{text} does not fit in {width} {'signed' if signed else 'unsigned'} bits")
    return [number >> shift & 0xFFFFFFFF for shift in range(0, width, 32)]


def _float(text: str, width: int) -> int:
    """As in `spirv-as`, a float32 is the nearest, a float16 is that cut short, and hex can spell infinity and NaN."""
    if width not in (16, 32):
        raise ValueError(f"floats have 16 or 32 bits, not {width}")
    if not FLOAT.fullmatch(text):
        raise ValueError(f"{text} is no float in decimal or hex")
    digits, top = (10, 16) if width == 16 else (23, 128)
    if "x" in text:
        size, most = abs(Fraction(float.fromhex(text))), 2 ** (top + 1)
    else:
        size, most = _nearest_float32(abs(Fraction(text))), 2**top
    if size >= most:
        raise ValueError(f"{text} does not fit in a float of {width} bits")
    exponent = _exponent(size, top)
    magnitude = (exponent + top - 2 << digits) + int(size / Fraction(2) ** (exponent - digits))
    return (text[0] == "-") << width - 1 | magnitude


def _exponent(size: Fraction, top: int) -> int:
    return max(math.frexp(size)[1] - 1, 2 - top) if size else 2 - top


def _nearest_float32(size: Fraction) -> Fraction:
    """Rounds once: by way of a double, 7.038531e-26 would land on the wrong float32."""
    step = Fraction(2) ** (_exponent(size, 128) - 23)
    return round(size / step) * step
