"""Runs code for the `amx` target on any x86-64 CPU, with C functions in place of the instructions that it may lack."""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from vyrec.backends.cpu import machine_code
from vyrec.runtime.cpu import device
from vyrec.targets.cpu import NAMED_CPUS, host

TILE_INSTRUCTION = re.compile(r"@llvm\.x86\.((?:tile|tdp|ldtile)\w+)(\(.*\))")
VECTOR_INSTRUCTION = re.compile(r"declare (<.*?>) @llvm\.x86\.avx512\w*\.([\w.]+)\((.*)\)")


@cache
def instructions():
    """The library, whose symbols compiled code is then linked against."""
    with tempfile.TemporaryDirectory() as folder:
        source, flags = Path(__file__).with_name("instructions.c"), ["-O2", "-mfma", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, source, "-o", f"{folder}/amx.so", "-lm"], check=True)
        return ctypes.CDLL(f"{folder}/amx.so", ctypes.RTLD_GLOBAL)


def through_memory(found):
    """A body for a vector instruction, which hands C the addresses of its operands."""
    result, name, types = found[1], found[2], list(enumerate(found[3].split(", ")))
    callee, pointers = f"@amx_{name.replace('.', '_')}", ", ".join(f"ptr %p{n}" for n, _ in types)
    return "\n".join(
        [
            f"declare void {callee}({pointers})",
            f"define internal {result} @plain.{name}({', '.join(f'{type} %x{n}' for n, type in types)}) {{",
            *(f"%p{n} = alloca {type}\nstore {type} %x{n}, ptr %p{n}" for n, type in types),
            f"call void {callee}({pointers})\n%y = load {result}, ptr %p0\nret {result} %y\n}}",
        ]
    )


def emulated(text):
    text = TILE_INSTRUCTION.sub(lambda found: f"@amx_{found[1]}{found[2].replace('i8', 'i32')}", text)
    return re.sub(r"@llvm\.x86\.avx512\w*\.", "@plain.", VECTOR_INSTRUCTION.sub(through_memory, text))


def emulate(patch, cache_folder):
    """While `patch` lasts, this process takes code for AMX. What it compiles must stay out of the usual cache."""
    instructions()
    real = machine_code.function_code
    patch.setenv("VYREC_CACHE", str(cache_folder))
    patch.setattr(machine_code, "function_code", lambda text, cpu: real(emulated(text), host()))
    patch.setattr(device, "describe_cpu", lambda _: NAMED_CPUS["amx"])
