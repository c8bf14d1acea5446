"""The assembler's numbers and literals are those of `spirv-as`, and its errors name the line."""

import numpy as np
import pytest
from support.spirv_tools import official_words

from vyrec.backends.vulkan.spirv.assembler import INSTRUCTIONS, assemble
from vyrec.errors import CompileError

TYPES = """%glsl = OpExtInstImport "GLSL.std.450"
%u64 = OpTypeInt 64 0
%i16 = OpTypeInt 16 1
%f16 = OpTypeFloat 16
%f32 = OpTypeFloat 32
"""
IDS = [" %a" * count for count in range(7)]
OPERANDS = {
    "OpName": ['%a "two ; words" ; a comment'],
    "OpExtension": ['"four"'],
    "OpExtInstImport": ['"GLSL.std.450"'],
    "OpExtInst": ["%f32 %glsl {}" + ids for ids in IDS],
    "OpMemoryModel": ["PhysicalStorageBuffer64 Vulkan"],
    "OpEntryPoint": ['{} %a "main" %b'],
    "OpExecutionMode": ["%a {} 32", "%a {} 1 2 3"],
    "OpTypeInt": ["8 0"],
    "OpTypeFloat": ["32"],
    "OpTypeVector": ["%f32 2"],
    "OpTypePointer": ["{} %f32"],
    "OpConstant": ["%u64 123456789012"],
    "OpFunction": ["%a {} %b"],
    "OpDecorate": ["%a {}", "%a {} 4", "%a BuiltIn {}", "%a {} WorkgroupId"],
    "OpMemberDecorate": ["%a 0 Offset 4"],
    "OpCooperativeMatrixLoadKHR": ["%a %b %c %d Aligned|NonPrivatePointer 16"],
    "OpCooperativeMatrixStoreKHR": ["%a %b %c %d Aligned|NonPrivatePointer 16"],
    **{name: ["%a %b {} %c", "%a %b %c %d"] for name in INSTRUCTIONS if name.startswith("OpGroup")},
}
"""Forms to try, where `{}` is each enumerant in turn. Other instructions take ids, perhaps with an enumerant last."""


def test_every_opcode_and_enumerant():
    for name, (_, has_result, enumerants) in INSTRUCTIONS.items():
        usual = [ids + last for ids in IDS for last in ([" {}", " {} 4"] if enumerants else [""])]
        for word in enumerants or [""]:
            texts = (f"{TYPES}{'%r = ' * bool(has_result)}{name} {f.format(word)}" for f in OPERANDS.get(name, usual))
            text = next(filter(official_words, texts), None)
            assert text and assemble(text) == official_words(text), (name, word)


def random_floats(dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(4000), dtype)
    return [str(value) for value in values[np.isfinite(values)]]


@pytest.mark.parametrize(
    ("type", "numbers"),
    [
        ("u64", ["0", "0xFFFFFFFFFFFFFFFF", "4294967296"]),
        ("i16", ["-32768", "-1", "32767"]),
        ("f16", ["-0.0", "1", "65504", "6e-08", "-0x1p+16", "0x1.8p+16", *random_floats(np.float16)]),
        ("f32", ["-0.0", "1", "1e-45", "7.038531e-26", "-0x1p+128", "0x1.8p+128", *random_floats(np.float32)]),
    ],
)
def test_constants(type, numbers):
    text = TYPES + "".join(f"%c{at} = OpConstant %{type} {number}\n" for at, number in enumerate(numbers))
    assert assemble(text) == official_words(text)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("OpNothing", "OpNothing is no instruction"),
        ("OpLabel", "needs a result"),
        ("%a = OpReturn", "has no result"),
        ("%a = OpUndef", "needs a type"),
        ("OpCapability Workgroup", "Workgroup is no operand"),
        ('OpExtension "open', "is no operand"),
        ("%a = OpConstant %glsl 1", "takes an integer or float type"),
        ("%a = OpConstant %i16 32768", "does not fit"),
        ("%a = OpConstant %f32 1e39", "does not fit"),
        ("%a = OpConstant %f32 nan", "nan"),
    ],
)
def test_bad_text_is_located(line, message):
    with pytest.raises(CompileError, match=f"line 6 .*{message}"):
        assemble(TYPES + line)
