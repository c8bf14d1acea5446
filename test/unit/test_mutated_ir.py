"""Damaged IR text gives a module or an error with a place. Run this file with a count to try more cases."""

import lzma
import random
import re
import sys
from functools import cache
from pathlib import Path

import pytest
from xdsl.dialects.builtin import ModuleOp

import vyrec
from vyrec.dialects.module import LEVELS, configure, setting
from vyrec.dialects.text import parse, show
from vyrec.driver.compiler import compile_module

TESTS = Path(__file__).parents[1]
LONGEST = 60
"""Lines. Parsing takes most of the time."""
TOKEN = re.compile(r'"[^"\n]*"|[%@!#^]?[A-Za-z_][\w.]*|%\d+|-?\d+(?:\.\d+(?:e[+-]?\d+)?)?|\S')
NUMBERS = ["0", "-1", "1", "3", "0.5", "1.0e999", "0x7F", "4294967296", "9" * 30, "9" * 5000, "nan", "²"]
STRANGERS = [
    *("[]", "[[1]]", '""', r'"\ff"', r'"\q"', "true", "unit", "i0", "i99999999", "f16", "index", "?", "\0", "é"),
    *("^bb0", "^bb0:", "@a::@b", "#a", "!a", "#a.b<1>", "loc(unknown)", "{-#", "() -> ()", "vector<0xf32>", "%0#9"),
    *("1 : i1", "300 : i8", "1.0e99 : f16", "dense<1> : vector<2xf32>", "array<i32: -1>", "affine_map<(i) -> (i)>"),
]


@cache
def samples(level):
    """Short modules: each kernel of a stored release, and the FileCheck tests that hold ops of the level."""
    stored = lzma.decompress((TESTS / f"releases/2/{level}.mlir.xz").read_bytes()).decode()
    head = stored.partition("\n")[0]
    texts = [f"{head}\n{symbol}\n}}\n" for symbol in re.findall(r"(?ms)^  \w.*?^  }", stored)]
    for path in sorted((TESTS / "filecheck").glob("*/*.mlir")):
        if "invalid" not in path.name:
            texts += [re.sub(r"(?m)^\s*//.*\n", "", chunk) for chunk in path.read_text().split("// -----")]
    return [text for text in texts if f" {level}." in text and text.count("\n") <= LONGEST]


def mutated(text, rng):
    tokens, lines = list(TOKEN.finditer(text)), text.splitlines(keepends=True)
    token, line, other = rng.choice(tokens), rng.randrange(len(lines)), rng.choice(lines)

    def replaced(old, new):
        return text[: old.start()] + new + text[old.end() :]

    def kind(found):
        return re.sub(r"[a-z_]+", "a", re.sub(r"\d+", "0", found[0]))[:3]

    match rng.randrange(10):
        case 0 | 1 | 2:  # Most of these still parse, and reach the verifiers.
            token = rng.choice([each for each in tokens if len(each[0]) > 1] or tokens)
            return replaced(token, rng.choice([each for each in tokens if kind(each) == kind(token)])[0])
        case 3 | 4:
            return replaced(rng.choice(list(re.finditer(r"(?<![%\w])\d+", text)) or tokens), rng.choice(NUMBERS))
        case 5:
            return replaced(token, rng.choice(["", token[0] * 2, rng.choice(tokens)[0]]))
        case 6:
            return replaced(token, rng.choice(STRANGERS))
        case 7:
            return replaced(
                rng.choice(list(re.finditer(r"(?<=[=:] )[^\s,)}]+", text)) or tokens), rng.choice(STRANGERS)
            )
        case 8:
            return "".join([*lines[:line], *rng.choice([[], [other], [other, lines[line]]]), *lines[line + 1 :]])
    return text[: token.end()] if rng.random() < 0.3 else replaced(token, token[0][:-1])


def case(level, seed):
    rng = random.Random(f"{level} {seed}")
    return mutated(rng.choice(samples(level)), rng)


def is_accepted(text):
    try:
        module = parse(text, "m.mlir")
    except vyrec.Error as error:
        assert re.search(r"m\.mlir:\d+", str(error)), f"no place in: {error}"
        return False
    printed = show(module)
    assert show(parse(printed)) == printed
    return True


@pytest.mark.parametrize("level", LEVELS)
def test_mutations_are_read_or_refused_with_a_place(level):
    assert {is_accepted(case(level, seed)) for seed in range(25)} == {True, False}


@pytest.mark.parametrize(
    "text, message",
    [
        ('builtin.module attributes {a = "' + "long " * 40 + "} {\n}", "no closing quote"),
        ('"' + "long " * 40, "no closing quote"),
        ("%0 = alu.constant {value = ²} : i64", "²"),
        ("!w = !nn.tensor<[64, 127], q4_0>", "do not fill whole q4_0 blocks"),
        ('%0 = nn.weight {stored = "w"} : !nn.tensor<[1], f32>', "stored must be an attribute"),
        ("exec.kernel @k {schedule = 5} () {\n}", "a schedule is written as"),
        ("exec.kernel @k {schedule = #exec.schedule<columns = 4294967296>} () {\n}", "a schedule has at most"),
        ("%0 = loop.range : !loop.block<4294967296x1xindex>", "a block has at most"),
        ('%0 = loop.size {named = ""} : index', "must be an identifier"),
        ("%0 = exec.alloc {offset = -64} : !exec.buffer<[1], f32>", "cannot be negative"),
        ("%0 = exec.cache {ratio = 0} : !exec.buffer<[1], f32>", "must be positive"),
        ('%0 = exec.constant {values = ["1"]} : !exec.buffer<[1], f32>', "must be numbers"),
        ('exec.program @p {inputs = [], outputs = [], index_limits = [["x", 1]]} () {\n}', "an input's name"),
        (f"%0 = vec.local {{size = {2**64}}} : !vec.ptr", "at most 64 bits"),
    ],
    ids=lambda text: text[:24],
)
def test_what_would_hang_or_crash_is_refused(text, message):
    with pytest.raises(vyrec.Error, match=rf"(?s)m\.mlir:2:.*{message}"):
        parse(f"\n{text}", "m.mlir")


def test_text_that_verifies_but_crashes_the_back_end_gets_its_line():
    body = "%0 = vec.load %p, %n : none\nvec.return %n"
    text = f'vec.function @f {{role = "kernel"}} (%p: !vec.ptr, %n: i32) {{\n{body}\n}}'
    configure(module := parse(text, "m.mlir"), target="vulkan", stage="vec")
    with pytest.raises(vyrec.Error, match=r"m\.mlir:2:1: this cannot be compiled"):
        compile_module(module)


def test_a_path_with_accents_is_read_back():
    configure(module := ModuleOp([]), checkpoint="/modèles/深度.gguf")
    assert setting(parse(show(module)), "checkpoint") == "/modèles/深度.gguf"


if __name__ == "__main__":
    for seed in range(int(sys.argv[1])):
        for level in LEVELS:
            try:
                is_accepted(case(level, seed))
            except Exception as error:
                print(f"{level} {seed}: {error!r:.200}")
