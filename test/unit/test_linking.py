"""Functions that are compiled apart and linked are those that LLVM makes of the whole module."""

from ctypes import CFUNCTYPE, c_int64

import pytest
from llvmlite import binding
from xdsl.dialects.builtin import ModuleOp

from vyrec.backends.cpu import llvm, machine_code
from vyrec.backends.cpu.linking import GLOBAL, RODATA, STT_FUNC, link, sections_of, symbols_of
from vyrec.dialects import vec
from vyrec.dialects.module import configure
from vyrec.dialects.traversal import children
from vyrec.errors import CompileError
from vyrec.formats.sources import open_checkpoint
from vyrec.models import build_model
from vyrec.passes.runner import lower
from vyrec.targets.cpu import NAMED_CPUS, host

TABLE = "@table = private constant [3 x i64] [i64 7, i64 8, i64 9]"


def compiled(*lines, outside=""):
    text = "\n".join([outside, "define i64 @any(i64 %x) nounwind {", *lines, "}"])
    return machine_code.function_code(text, host())


def entry_plus(number):
    load = "%at = getelementptr i64, ptr @table, i64 %x", "%entry = load i64, ptr %at"
    return compiled(*load, f"%y = add i64 %entry, {number}", "ret i64 %y", outside=TABLE)


def result_of(objects, argument):
    builder = binding.JITLibraryBuilder().add_object_img(link(objects, {"main"})).add_current_process()
    linker = binding.create_lljit_compiler(use_jit_link=True)
    library = builder.export_symbol("main").link(linker, "linked")
    return CFUNCTYPE(c_int64, c_int64)(library["main"])(argument)


def functions_in(code):
    sections = sections_of(code)
    return {
        name.decode(): (info, sections[section].data[start : start + size])
        for name, info, section, start, size in symbols_of(sections)
        if info & ~GLOBAL == STT_FUNC
    }


def test_calls_reach_other_functions_their_constants_and_libc():
    calls = ["%a = call i64 @tens(i64 %x)", "%b = call i64 @twin(i64 0)", "%c = call i64 @hundreds(i64 %x)"]
    sums = ["%d = call i64 @llabs(i64 -1000) nobuiltin", "%e = add i64 %a, %b", "%f = add i64 %c, %d"]
    declared = "\n".join(f"declare i64 @{name}(i64)" for name in ("tens", "twin", "hundreds", "llabs"))
    caller = compiled(*calls, *sums, "%y = add i64 %e, %f", "ret i64 %y", outside=declared)
    objects = {"tens": entry_plus(10), "main": caller, "twin": entry_plus(10), "hundreds": entry_plus(100)}
    assert result_of(objects, 2) == 19 + 17 + 109 + 1000


def test_equal_functions_and_equal_constants_are_stored_once():
    sections = sections_of(link({"first": entry_plus(1), "twin": entry_plus(1), "other": entry_plus(2)}, ()))
    starts = {symbol.name: symbol.value for symbol in symbols_of(sections)}
    assert starts[b"first"] == starts[b"twin"] != starts[b"other"]
    assert len(sections[RODATA].data) == 3 * 8


def test_a_table_of_addresses_leads_to_its_constants():
    addresses = "@addresses = private constant [2 x ptr] [ptr getelementptr (i64, ptr @table, i64 2), ptr @table]"
    loads = (
        "%at = getelementptr ptr, ptr @addresses, i64 %x",
        "%address = load ptr, ptr %at",
        "%y = load i64, ptr %address",
    )
    objects = {"first": entry_plus(1), "main": compiled(*loads, "ret i64 %y", outside=f"{TABLE}\n{addresses}")}
    assert [result_of(objects, number) for number in (0, 1)] == [9, 7]


def test_a_module_without_functions_is_refused():
    with pytest.raises(CompileError, match="no function"):
        link({}, ())


@pytest.mark.parametrize("cpu", ["avx2", "aarch64-dotprod"])
def test_kernels_have_the_bytes_and_functions_the_linkage_of_one_module(tiny, cpu):
    module = ModuleOp(list(build_model(open_checkpoint(tiny)).programs))
    configure(module, target=NAMED_CPUS[cpu])
    lower(module)
    apart = functions_in(machine_code.object_code(module))
    whole = functions_in(machine_code.function_code(llvm.translate(module), NAMED_CPUS[cpu]))
    kernels = [op.sym_name.data for op in children(module, vec.FunctionOp) if op.role.data == "kernel"]
    assert kernels and [apart[name] for name in kernels] == [whole[name] for name in kernels]
    assert {name: info for name, (info, _) in apart.items()} == {name: info for name, (info, _) in whole.items()}
