"""Encodes a module of PTX for machine.c. It knows only what LLVM makes of vyrec's kernels, and refuses the rest."""

import re
from functools import cache

import numpy as np

OPERATIONS = """
    MOV ADD SUB MUL MAD MAD_WIDE MUL_HI DIV REM MIN MAX ABS NEG COPYSIGN SQRT RCP EX2 AND OR XOR NOT SHL SHR SHF_L SHF_R
    BFE PRMT SELP SETP PACK UNPACK PACK_F16 FMA_F16X2 DP4A CVT THREAD WORKGROUP CLOCK SHFL_BFLY SHFL_IDX MMA LDMATRIX LD
    REDUX WGMMA PREFETCH ACQUIRE ST RED COPY AWAIT_COPIES BAR TRAP NOTHING BRA CALL RET EXIT
""".split()  # noqa: SIM905
NAMES = {
    "mul.wide": "MAD_WIDE",
    "mad.wide": "MAD_WIDE",
    "mul.hi": "MUL_HI",
    "shf.l.wrap": "SHF_L",
    "shf.r.wrap": "SHF_R",
    "cvt.rn.f16x2": "PACK_F16",
    "fma.rn.f16x2": "FMA_F16X2",
    "fma": "MAD",
    "shfl.sync.bfly": "SHFL_BFLY",
    "shfl.sync.idx": "SHFL_IDX",
    "ld.acquire": "ACQUIRE",
    "ld.param": "CVT",
    "st.param": "MOV",
    "cp.async.cg": "COPY",
    "cp.async.wait_all": "AWAIT_COPIES",
    "griddepcontrol": "NOTHING",
    "prefetch": "PREFETCH",
    "cp.async.bulk.prefetch": "PREFETCH",
    "fence.proxy": "NOTHING",
    "wgmma.mma_async": "WGMMA",
    "wgmma": "NOTHING",
}
SPECIAL = {"%tid.x": "THREAD", "%ctaid.x": "WORKGROUP", "%globaltimer": "CLOCK"}
ORDERS = {"lt": 1, "eq": 2, "le": 3, "gt": 4, "ne": 5, "ge": 6, "num": 7, "nan": 8}
ORDERS |= {f"{name}u": order | 8 for name, order in ORDERS.items()}
"""Bits for less, equal, greater and unordered."""
FUNCTION = re.compile(r"\.(entry|func)\s+(?:\(.*?\)\s*)?(\w+)\((.*?)\)(.*?)^\{(.*?)^\}", re.DOTALL | re.MULTILINE)
STATEMENT = re.compile(r"([$\w]+):|(?:@(!?)(%\w+)\s+)?([.\w]+)([^;]*);")
OPERAND = re.compile(r"\[([%\w]+)(?:\+(-?\d+))?\]|([-%$.\w]+)")
WGMMA = re.compile(r"(wgmma\.mma_async\S*) \{(.*?)\}, (\{.*?\}, %\w+), 1, 1, 1, 0;")


def by_eight_columns(match):
    """One instruction for each, which also gets their number."""
    opcode, sums, factors = match[1], match[2].split(","), match[3]
    return "".join(f"{opcode} {','.join(sums[n : n + 4])}, {factors}, {n // 4};" for n in range(0, len(sums), 4))


@cache
def decode(opcode):
    """The operation, the kinds and widths of its result and its source, and its variant."""
    words = opcode.split(".")
    name = next((name for start, name in NAMES.items() if f"{opcode}.".startswith(f"{start}.")), words[0].upper())
    types = re.findall(r"\.([busf])(\d+)(x2)?\b", opcode.replace(".pred", ".b1")) or [("b", 32, "")]
    if name not in OPERATIONS or (any(pair for *_, pair in types) and "F16" not in name) or ".sat" in opcode:
        raise NotImplementedError(opcode)
    result, source = ((max("usf".find(kind), 0), int(bits) << bool(pair)) for kind, bits, pair in (types[0], types[-1]))
    variant = {"LDMATRIX": "trans", "CVT": "rni"}.get(name, "shared") in words
    if name == "REDUX":
        variant = ("add", "min", "max").index(words[2])
    return name, *result, *source, ORDERS[words[1]] if name == "SETP" else variant


class Program:
    """Each function has its parameters in its first registers. A helper's registers follow those of the entry."""

    def __init__(self, text):
        functions = sorted(FUNCTION.findall(re.sub("//.*", "", text)), key=lambda function: function[0])
        _, self.name, parameters, attributes, _ = functions[0]
        self.argument_count, self.most_threads = parameters.count(".param"), int(re.findall(r"\d+", attributes)[0])
        self.meets_host = ".sys." in text
        self.rows, self.lines, self.constants, self.labels, self.jumps = [], [], {}, {}, []
        self.registers = first = self.add(*functions[0], 0)
        for function in functions[1:]:
            self.registers = max(self.registers, self.add(*function, first))
        for row, label in self.jumps:
            row[8] = self.labels[label]
        self.code = np.array(self.rows, np.int32)
        self.pool = np.array(list(self.constants), np.uint64).repeat(32)

    def add(self, kind, name, parameters, attributes, body, first):
        """Gives the end of its registers."""
        self.labels[name], passed = len(self.rows), []
        registers = {each: first + n for n, each in enumerate(re.findall(r"\.param[^,]* (\w+)", parameters))}

        def place(word):
            if word == "shared" or word[0] in "-0123456789":
                value = 0 if word == "shared" else int(word.replace("0f", "0x").removesuffix("U"), 0)
                return ~self.constants.setdefault(value % 2**64, len(self.constants))
            return registers.setdefault(word, first + len(registers))

        for label, negated, guard, opcode, rest in STATEMENT.findall(WGMMA.sub(by_eight_columns, body)):
            if label:
                self.labels[label] = len(self.rows)
            elif not opcode.startswith("."):
                operation, *types, variant = decode(opcode)
                found = OPERAND.findall(rest)
                words = [word for base, plus, other in found for word in ([base, plus or "0"] if base else [other])]
                operation, words = arranged(operation, opcode, words, rest, is_entry=kind == "entry")
                count = len(words) - 2 * (operation in ("LD", "ACQUIRE", "ST", "RED"))
                row = [
                    OPERATIONS.index(operation),
                    *types,
                    place(guard) if guard else -1,
                    bool(negated),
                    count,
                    variant,
                ]
                if operation in ("BRA", "CALL"):
                    self.jumps.append((row, words.pop()))
                elif opcode.startswith("st.param") and words[0].startswith("param"):
                    passed.append((row, int(words[0].removeprefix("param"))))
                row += map(place, [*words, *["0"] * (14 - len(words))])
                self.rows.append(row)
                self.lines.append(f"{name}: {opcode}{rest}")
        for row, number in passed:
            row[9] = first + len(registers) + number
        return first + len(registers)


def arranged(operation, opcode, words, text, is_entry):
    """The operands in the order that machine.c wants, where an address is a base and an offset."""
    if ".param" in opcode:
        return operation, words[:2] if operation == "CVT" else words[::2]
    if operation == "MOV" and len(words) == 3:
        return "UNPACK" if text.strip().startswith("{") else "PACK", words
    if operation == "MOV" and words[1] in SPECIAL:
        return SPECIAL[words[1]], words[:1]
    if operation in ("LD", "ACQUIRE"):
        return operation, words[-2:] + words[:-2]
    if operation == "CALL":
        return operation, words[1:2]
    if operation == "COPY" and len(words) == 5:
        return operation, [*words, "16"]
    return "EXIT" if operation == "RET" and is_entry else operation, words
