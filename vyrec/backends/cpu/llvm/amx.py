"""The `amx` ops in LLVM IR."""

import struct
from collections.abc import Sequence

from vyrec.backends.cpu.llvm.builder import CpuBuilder
from vyrec.backends.llvm.function import Rules
from vyrec.dialects import amx
from vyrec.dialects.syntax import Int
from vyrec.errors import CompileError

DOTS = {"int8": "tdpbsud", "bf16": "tdpbf16ps"}
PALETTE = 1


def instruction(f: CpuBuilder, name: str, tiles: Sequence[Int] = (), *arguments: tuple[str, str]) -> None:
    if not f.cpu.has_amx:  # LLVM would abort the process.
        raise CompileError(f"the target '{f.cpu}' has no AMX")
    f.call("void", f"llvm.x86.{name}", *(("i8", str(tile.data)) for tile in tiles), *arguments)


def configure(f: CpuBuilder, op: amx.ConfigureOp) -> None:
    """The instruction reads 64 bytes: the palette, then for 16 tiles the bytes in a row, and then their rows."""
    rows, sizes = zip(*op.shapes.data, *[(0, 0)] * (16 - len(op.shapes.data)), strict=True)
    config = struct.pack("<B15x16H16B", PALETTE, *sizes, *rows)
    name, text = f"@tiles.{config.hex()}", "".join(f"\\{byte:02X}" for byte in config)
    f.globals[name] = f'{name} = private constant [64 x i8] c"{text}", align 64'
    instruction(f, "ldtilecfg", (), ("ptr", name))


def move(f: CpuBuilder, op: amx.LoadOp | amx.StoreOp) -> None:
    name = "tileloadd64" if isinstance(op, amx.LoadOp) else "tilestored64"
    instruction(f, name, [op.tile], ("ptr", f.address(op)), ("i64", str(op.stride.data)))


TILE_RULES: Rules = {
    amx.ConfigureOp: configure,
    amx.ReleaseOp: lambda f, op: instruction(f, "tilerelease"),
    amx.ZeroOp: lambda f, op: instruction(f, "tilezero", [op.tile]),
    amx.LoadOp: move,
    amx.StoreOp: move,
    amx.DotOp: lambda f, op: instruction(f, DOTS[op.kind.data], [op.tile, op.a, op.b]),
}
