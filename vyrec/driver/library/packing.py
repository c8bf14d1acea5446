"""Writes weights in the kernels' own layout, a piece at a time, with the loaders that `vyrec.load` runs."""

import os
from contextlib import closing
from itertools import chain
from typing import BinaryIO

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects import exec, vec
from vyrec.dialects.module import configure, symbols
from vyrec.dialects.text import new_context
from vyrec.driver.manifests import build_manifest
from vyrec.driver.terminal import progress_bar
from vyrec.lowering import llvm, machine_code
from vyrec.passes.generate_interface.interface import MAGIC, WEIGHTS_AT, Interface
from vyrec.passes.generate_workers import GenerateWorkers
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.cpu.code import Code
from vyrec.runtime.cpu.executable import CpuExecutable
from vyrec.runtime.cpu.memory import allocate
from vyrec.runtime.cpu.workers import Workers
from vyrec.runtime.machine import usable_cores
from vyrec.runtime.manifest import Entry
from vyrec.runtime.weights import Piece, WeightSource, inputs_of, pieces
from vyrec.targets.cpu import host


def loaders_for_host(module: ModuleOp, names: set[str]) -> Artifact:
    """Loaders use no instruction of one CPU, and LLVM splits vectors of any width. So any CPU packs for any other."""
    known, needed = symbols(module), sorted(names)
    for name in needed:  # It grows as callees are found.
        calls = (op.callee.data for op in known[name].walk() if isinstance(op, exec.DispatchOp | vec.CallOp))
        needed += [callee for callee in dict.fromkeys(calls) if callee not in needed]
    loaders = ModuleOp([known[name].clone() for name in needed])
    configure(loaders, target=host())
    GenerateWorkers().apply(new_context(), loaders)
    return Artifact(build_manifest(loaders), machine_code.object_code(llvm.translate(loaders), host()))


def pack(
    module: ModuleOp, step: Entry, interface: Interface, source: WeightSource, threads: int | None, file: BinaryIO
) -> None:
    def write(offset: int, content: bytes | memoryview) -> None:
        file.seek(offset)
        file.write(content)

    def packed(piece: Piece) -> np.ndarray:
        if (name := piece.weight.loader) is None:
            return source.read(piece)
        memory = allocate(piece.packed_bytes)
        loaders[name].run((*inputs_of(piece, source), memory), [piece.sizes[size] for size in programs[name].bounds])
        return memory[: piece.packed_bytes]

    source.check(step.weights)
    os.posix_fallocate(file.fileno(), 0, interface.file_bytes)  # A full disk shows now, not after the work.
    artifact = loaders_for_host(module, {weight.loader for weight in step.weights if weight.loader})
    programs = artifact.manifest.programs
    with (
        closing(Workers(Code(artifact.code), threads or usable_cores())) as workers,
        progress_bar("packing weights", total=step.weight_bytes, unit="B", unit_scale=True) as bar,
    ):
        loaders = {name: CpuExecutable(entry, workers) for name, entry in programs.items()}
        for piece in chain.from_iterable(map(pieces, step.weights)):
            write(WEIGHTS_AT + piece.offset, packed(piece).data)
            bar.update(piece.packed_bytes)
    for constant in step.constants:
        write(WEIGHTS_AT + constant.offset, np.array(constant.values, "<f4").tobytes())
    stamp = interface.stamp.to_bytes(8, "little")
    write(0, MAGIC + stamp)
    write(interface.file_bytes - len(stamp), stamp)
