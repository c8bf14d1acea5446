"""Makes the assembly or the object code of many modules, on several threads."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from ctypes import string_at

from llvmlite import binding
from llvmlite.binding import ffi

from vyrec.backends.llvm.tidying import tidied
from vyrec.errors import CompileError
from vyrec.helper_threads import HelperThreads

MOST_THREADS = 4
"""Modules are parsed and tidied one at a time, which cannot keep more busy."""
STAND_IN = "vyrec$entry"
"""For a function's name, until its code is made. Kernels that differ only in their names then compile once."""


def generate(text: str, machine: binding.TargetMachine, *, as_object: bool) -> bytes:
    """llvmlite takes one lock for all calls. LLVM needs none for a module with its own context and its own machine."""
    module = tidied(text, machine)
    with ffi.OutputString() as error:
        if not (buffer := ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, as_object, error)):
            raise CompileError(f"LLVM cannot make code of the translated module: {error}")
    try:
        return string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def generate_all(modules: Iterable[tuple[str, str]], code_of: Callable[[str], bytes]) -> dict[str, bytes]:
    """`modules` gives names with their LLVM IR, and goes on while earlier ones compile. Equal texts compile once."""
    threads = HelperThreads(min(os.cpu_count() or 1, MOST_THREADS), "vyrec-llvm")
    by_text, by_name = dict[str, Future[bytes]](), dict[str, Future[bytes]]()
    try:
        for name, text in modules:
            if text not in by_text:
                by_text[text] = threads.submit(code_of, text)
            by_name[name] = by_text[text]
        for name, made in by_name.items():
            if isinstance(error := made.exception(), CompileError):
                raise CompileError(f"@{name}: {error}") from None
        return {name: made.result() for name, made in by_name.items()}
    finally:
        threads.shutdown(cancel_futures=True)
