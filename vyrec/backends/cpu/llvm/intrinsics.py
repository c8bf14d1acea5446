"""How LLVM spells each CPU's own instructions."""

from typing import Any

from vyrec.errors import CompileError
from vyrec.targets import Cpu
from vyrec.targets.cpu import AUXILIARY_WORDS, TILE_REQUEST

BASELINES = {"x86_64": "+sse2", "aarch64": "+neon"}
WILL_NEED = 3
"""Linux's MADV_WILLNEED."""


def triple(cpu: Cpu) -> str:
    return f"{cpu.architecture}-unknown-linux-gnu"


def dot_instruction(cpu: Cpu, kind: str, lanes: int) -> tuple[str, ...]:
    """The intrinsic or instruction for a `vec.dot`, then the types of its result and its operands."""
    bits, is_x86 = 32 * lanes, cpu.architecture == "x86_64"
    bytes_, shorts, words = (f"<{bits // width} x i{width}>" for width in (8, 16, 32))
    floats, bfloats = f"<{lanes} x float>", f"<{2 * lanes} x bfloat>"
    packed = "llvm.x86.avx512.{}.512" if lanes == 16 else "llvm.x86.avx2.{}"
    available, *spelling = {
        "dot4": (cpu.byte_dot == kind, f"llvm.x86.avx512.vpdpbusd.{bits}", words, words, bytes_, bytes_),
        "signed_dot4": (cpu.byte_dot == kind, "llvm.aarch64.neon.sdot.v4i32.v16i8", words, words, bytes_, bytes_),
        "mmla": (cpu.has_mmla, "llvm.aarch64.neon.smmla.v4i32.v16i8", words, words, bytes_, bytes_),
        "maddubs": (is_x86, packed.format("pmaddubs.w" if lanes == 16 else "pmadd.ub.sw"), shorts, bytes_, bytes_),
        "add_pairs": (True, "add", shorts, shorts, shorts),
        "scale_pairs": (is_x86, packed.format("pmul.hr.sw"), shorts, shorts, shorts),
        "widen_pairs": (is_x86, packed.format("pmaddw.d" if lanes == 16 else "pmadd.wd"), words, shorts, shorts),
        "bf16_pairs": (cpu.has_bf16_dot, f"llvm.x86.avx512bf16.dpbf16ps.{bits}", floats, floats, bfloats, bfloats),
    }[kind]
    if not available or lanes != cpu.lanes:  # LLVM would abort the process.
        raise CompileError(f"the target '{cpu}' has no '{kind}' dot product on {lanes} lanes")
    return tuple(map(str, spelling))


def byte_permute(cpu: Cpu, lanes: int) -> str:
    """The intrinsic with which each byte picks one of the 16 beside it in a table."""
    if lanes != cpu.lanes:
        raise CompileError(f"the target '{cpu}' cannot look up bytes on {lanes} lanes")
    return {4: "llvm.aarch64.neon.tbl1.v16i8", 8: "llvm.x86.avx2.pshuf.b", 16: "llvm.x86.avx512.pshuf.b.512"}[lanes]


def wide_permute(cpu: Cpu, lanes: int, width: int) -> str | None:
    """The intrinsic with which each element of that width picks from two whole registers, if there is one."""
    return f"llvm.x86.avx512.vpermi2var.{'hi' if width == 16 else 'd'}.512" if lanes == cpu.lanes == 16 else None


def probe_call(cpu: Cpu, kind: str, at: tuple[int, ...]) -> tuple[str, str, list[tuple[str, str]], int | None]:
    """The result type, callee and arguments behind a `vec.probe`, and which field to take if it gives several."""
    match cpu.architecture, kind:
        case "x86_64", "cpuid":  # LLVM has no intrinsic for it.
            instruction = 'asm sideeffect "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}"'
            return "{i32, i32, i32, i32}", instruction, [("i32", str(number)) for number in at[:2]], at[2]
        case "x86_64", "xcr0":
            return "i64", "llvm.x86.xgetbv", [("i32", "0")], None
        case "x86_64", "request_tiles":
            instruction = 'asm sideeffect "syscall", "={ax},{ax},{di},{si},~{cx},~{r11},~{flags}"'
            return "i64", instruction, [("i64", str(number)) for number in TILE_REQUEST], None
        case "aarch64", "hwcap" | "hwcap2":
            return "i64", "getauxval", [("i64", str(AUXILIARY_WORDS[kind]))], None
    raise CompileError(f"the target '{cpu}' has no '{kind}'")


def system_call(cpu: Cpu, kind: str) -> tuple[Any, ...]:
    """The result type, name and arguments of the call behind a `vec.system`."""
    if kind not in ("pause", "yield", "clock"):
        raise CompileError(f"a CPU has no '{kind}'")
    if kind == "yield":
        return "i32", "sched_yield"
    if kind == "clock":
        return "i64", "llvm.readcyclecounter"  # On Arm it reads the virtual timer, which any process may.
    return (
        ("void", "llvm.x86.sse2.pause") if cpu.architecture == "x86_64" else ("void", "llvm.aarch64.hint", ("i32", "1"))
    )
