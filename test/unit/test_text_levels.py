"""The text is the program: each level prints, parses back and compiles to the same code."""

import re

import pytest
from numpy.testing import assert_array_equal
from support import write_gguf
from support.logits import TOKENS
from xdsl.dialects.builtin import ModuleOp

import vyrec
from vyrec.backends.cpu import llvm, machine_code
from vyrec.dialects.module import LEVELS, configure
from vyrec.dialects.text import parse, show
from vyrec.formats.sources import open_checkpoint
from vyrec.models import build_model
from vyrec.passes.runner import lower
from vyrec.targets.cpu import NAMED_CPUS, host

LIBC = {"sched_yield", "memcpy", "memset"}
"""All that generated code may need from the process. LLVM makes the last two out of plain stores."""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """One layer, with latent attention, grouped routing and quantised experts."""
    path = tmp_path_factory.mktemp("levels") / "model.gguf"
    return write_gguf(path, "v3", format="q4_0", num_hidden_layers=1, first_k_dense_replace=0)


def module_of(source, target, **settings):
    graph = build_model(open_checkpoint(source))
    configure(module := ModuleOp(list(graph.programs)), target=target, checkpoint=source, **settings)
    return module


def llvm_of(module):
    """The translator numbers values itself, so their names in the text do not show."""
    lower(module)
    return llvm.translate(module)


@pytest.fixture(scope="module")
def texts(source):
    """What one compile, which never reads text, prints on its way."""
    module, printed = module_of(source, host()), {}
    for level in LEVELS:
        lower(module, until=level)
        printed[level] = show(module)
    return printed | {"llvm": llvm.translate(module)}


@pytest.mark.parametrize("level", LEVELS)
def test_text_prints_and_compiles_the_same(texts, level):
    module = parse(texts[level])
    assert show(module).splitlines() == texts[level].splitlines()
    assert llvm_of(module).splitlines() == texts["llvm"].splitlines()


def test_an_edited_tile_changes_the_code_but_no_bit_of_the_results(texts, source, tmp_path):
    edited, count = re.subn(r"(exec\.kernel @\w*matmul.*?\brows = )\[[\d, ]+\]", r"\1[5, 3]", texts["exec"])
    assert count and llvm_of(parse(edited)) != texts["llvm"]
    (path := tmp_path / "edited.mlir").write_text(edited)
    with vyrec.load(path) as changed, vyrec.load(source) as model:
        assert_array_equal(*(each.sequence().feed(TOKENS, all_logits=True) for each in (changed, model)))


def undefined_symbols(code):
    """From the symbol table of a 64-bit ELF object."""

    def number(at, size):
        return int.from_bytes(code[at : at + size], "little")

    sections = [number(0x28, 8) + 64 * section for section in range(number(0x3C, 2))]
    (table,) = (section for section in sections if number(section + 4, 4) == 2)
    start, size, names = number(table + 24, 8), number(table + 32, 8), number(sections[number(table + 40, 4)] + 24, 8)
    undefined = (
        names + number(symbol, 4) for symbol in range(start + 24, start + size, 24) if not number(symbol + 6, 2)
    )
    return {code[name : code.index(0, name)].decode() for name in undefined}


@pytest.mark.parametrize("cpu", NAMED_CPUS.values(), ids=list(NAMED_CPUS))
def test_objects_need_no_runtime_library(source, cpu):
    """Converting to bfloat16 beside a half-precision cache tempts LLVM most to call one."""
    lower(module := module_of(source, cpu, weights="bf16"))
    needed = undefined_symbols(machine_code.object_code(module))
    assert "sched_yield" in needed and needed <= LIBC
