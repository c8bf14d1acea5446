"""Modules that compile side by side give what llvmlite gives for each alone."""

from functools import partial

import pytest
from llvmlite import binding

from vyrec.backends.llvm.code_generation import generate, generate_all
from vyrec.backends.llvm.tidying import tidied
from vyrec.errors import CompileError


@pytest.fixture(scope="module")
def new_machine():
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return partial(binding.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine, "sm_80")


def storing(number):
    return f"define void @store(ptr %to) {{\n store i32 {number}, ptr %to\n ret void\n}}"


def test_each_name_gets_its_code_and_equal_modules_compile_once(new_machine):
    texts, seen, machine = {f"kernel{n}": storing(n % 20) for n in range(30)}, [], new_machine()
    found = generate_all(
        texts.items(), lambda text: seen.append(text) or generate(text, new_machine(), as_object=False)
    )
    assert found == {name: machine.emit_assembly(tidied(text, machine)).encode() for name, text in texts.items()}
    assert len(seen) == 20


def test_an_error_names_its_module(new_machine):
    modules = [("right", storing(1)), ("wrong", storing("%unknown"))]
    with pytest.raises(CompileError, match="@wrong: LLVM refuses"):
        generate_all(modules, lambda text: generate(text, new_machine(), as_object=False))
