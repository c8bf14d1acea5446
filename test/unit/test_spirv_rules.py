"""Rules of Vulkan that `spirv-val` cannot check, and the assembler on damaged text."""

import random
import re
import struct

import pytest

from vyrec.backends.vulkan.spirv import translate
from vyrec.backends.vulkan.spirv.assembler import assemble
from vyrec.dialects.text import parse
from vyrec.errors import CompileError

TARGET = "vulkan subgroups=4 shared=16384 matrix_rows=16 matrix_columns=16 matrix_depth=16"


def spirv(body, settings=""):
    kernel = f'vec.function @f {{role = "kernel"{settings}}} (%p: !vec.ptr, %n: i32) {{\n{body}\nvec.return %n\n}}'
    return translate(parse(f'builtin.module attributes {{vyrec.target = "{TARGET}"}} {{\n{kernel}\n}}', "f.mlir"))["f"]


def converted(old, new):
    return spirv(f"%x = vec.load %p, %n : {old}\n%y = alu.convert %x : {new}")


@pytest.mark.parametrize(
    ("old", "new", "steps"),
    [
        ("i8", "f32", "BitFieldSExtract ConvertSToF"),
        ("i32", "f16", "ConvertSToF PackHalf2x16"),
        ("f16", "i32", "UnpackHalf2x16 ConvertFToS"),
        ("f32", "i8", "ConvertFToS BitwiseAnd"),
        ("i32", "f32", "ConvertSToF"),
    ],
)
def test_narrow_numbers_convert_as_on_a_cpu(old, new, steps):
    assert re.findall(r"BitField\w+|Convert[SF]To\w|\w+Half2x16|BitwiseAnd", converted(old, new)) == steps.split()


@pytest.mark.parametrize(
    ("body", "settings", "message"),
    [
        ("", ", subgroups = 5", "1 to 4 subgroups"),
        (
            "%a = vec.local {size = 16372, unit = 16} : !vec.ptr\n%b = vec.local {size = 4} : !vec.ptr",
            "",
            "16,400 bytes",
        ),
        (
            "%a = vec.local {size = 1024} : !vec.ptr\n%t = matrix.load %a, %n {stride = 36} : !matrix.tile<a, 16, 16>",
            "",
            "units of 16",
        ),
    ],
)
def test_what_a_driver_need_not_refuse(body, settings, message):
    with pytest.raises(CompileError, match=message):
        spirv(body, settings)


@pytest.mark.parametrize("constant", ["%f 1/0", "%f 1/3", "%f 1e999999999", "%u 1_0", "%u 0b1", "%u ٣", "%wide 1"])
def test_only_numbers_of_spirv_are_assembled(constant):
    with pytest.raises(CompileError, match="line 4"):
        assemble(
            f"%f = OpTypeFloat 32\n%u = OpTypeInt 32 0\n%wide = OpTypeInt 4000000000 0\n%c = OpConstant {constant}"
        )


def test_damaged_text_is_refused_or_gives_whole_instructions():
    chance, tokens = random.Random(0), re.findall(r"\S+|\n", converted("f32", "f16"))
    odd = ['"', '""', ";", "=", "%", "|", "-", "-1", "0x", "0x1p+999", "1e99", "²", "\ud800", "\0", "4294967296", "\n"]
    refused = 0
    for _ in range(500):
        damaged, place = tokens.copy(), chance.randrange(len(tokens))
        damaged[place : place + chance.randrange(3)] = chance.choices(
            chance.choice([tokens, odd]), k=chance.randrange(3)
        )
        try:
            code = assemble(" ".join(damaged))
        except CompileError:
            refused += 1
            continue
        words, at = struct.unpack(f"<{len(code) // 4}I", code), 5
        while at < len(words):
            assert words[at] >> 16
            at += words[at] >> 16
        assert at == len(words)
    assert 50 < refused < 450
