"""Writes weights in the kernels' own layout, a piece at a time, with the loaders that `vyrec.load` runs."""

import os
from contextlib import closing
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from vyrec.backends.cpu import machine_code
from vyrec.backends.cpu.generate_interface.interface import (
    MAGIC,
    ORIGIN_AT,
    SEAL_AT,
    SEAL_FACTOR,
    STAMP_AT,
    WEIGHTS_AT,
    Interface,
    fingerprint,
)
from vyrec.backends.cpu.generate_workers import GenerateWorkers
from vyrec.dialects import exec, vec
from vyrec.dialects.module import configure, symbols
from vyrec.dialects.text import new_context
from vyrec.driver.compiler.manifest.programs import build_manifest
from vyrec.driver.digests import digest_sample
from vyrec.driver.terminal import progress_bar
from vyrec.errors import ArtifactError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.open_files import OpenFile
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.cpu.code import Code
from vyrec.runtime.cpu.executable import CpuExecutable
from vyrec.runtime.cpu.memory import allocate
from vyrec.runtime.cpu.workers import Workers
from vyrec.runtime.machine import usable_cores
from vyrec.runtime.manifest import Entry
from vyrec.runtime.pieces import Piece, pieces
from vyrec.runtime.weights import StoredWeights, WeightSource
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
    return Artifact(build_manifest(loaders), machine_code.object_code(loaders))


def pack(
    module: ModuleOp, step: Entry, interface: Interface, source: WeightSource, threads: int | None, file: BinaryIO
) -> None:
    def write(offset: int, content: bytes | memoryview) -> None:
        file.seek(offset)
        file.write(content)

    def packed(piece: Piece) -> np.ndarray:
        if (name := piece.weight.loader) is None:
            return source.read(piece)
        loaders[name].pack(piece, source, memory := allocate(piece.packed_bytes))
        return memory[: piece.packed_bytes]

    # Those of the programs that share the step's memory lie after its own, and a library cannot call them.
    weights = [weight for weight in step.weights if weight.offset < interface.weight_bytes]
    source.check(weights)
    os.posix_fallocate(file.fileno(), 0, interface.file_bytes)  # A full disk shows now, not after the work.
    artifact = loaders_for_host(module, {weight.loader for weight in weights if weight.loader})
    programs = artifact.manifest.programs
    with (
        closing(Workers(Code(artifact.code), threads or usable_cores())) as workers,
        progress_bar("packing weights", total=interface.weight_bytes, unit="B", unit_scale=True) as bar,
    ):
        loaders = {name: CpuExecutable(entry, workers) for name, entry in programs.items()}
        for piece in chain.from_iterable(map(pieces, weights)):
            write(WEIGHTS_AT + piece.offset, packed(piece).data)
            bar.update(piece.packed_bytes)
    for constant in (constant for constant in step.constants if constant.offset < interface.weight_bytes):
        write(WEIGHTS_AT + constant.offset, np.array(constant.values, "<f4").tobytes())
    file.flush()
    with OpenFile(Path(file.name)) as written:
        words = [int.from_bytes(written[start : start + 8], "little") for start in interface.samples]
    seal = reduce(lambda seal, word: (seal * SEAL_FACTOR + word) % 2**64, words, 0)
    write(0, MAGIC)
    marks = {STAMP_AT: interface.stamp, SEAL_AT: seal, interface.file_bytes - 8: interface.stamp}
    if isinstance(source, StoredWeights):
        marks[ORIGIN_AT] = origin_of(source.checkpoint)
    for offset, mark in marks.items():
        write(offset, mark.to_bytes(8, "little"))


def origin_of(checkpoint: Checkpoint) -> int:
    return fingerprint(digest_sample(checkpoint))


def check_not_stale(path: Path, interface: Interface, checkpoint: Checkpoint) -> None:
    """A library would run the weights of another fine-tune that were left in its folder."""
    if not os.path.isfile(path) or not any(tensor.version for tensor in checkpoint.tensors.values()):
        return
    with OpenFile(path) as file:
        stamp, origin = (int.from_bytes(file[start : start + 8], "little") for start in (STAMP_AT, ORIGIN_AT))
    if stamp == interface.stamp and origin not in (0, origin_of(checkpoint)):
        raise ArtifactError(
            f"{path} was packed from other weights than those of {checkpoint.path}, and the new library would run "
            "them. Add --pack-weights to replace it, or choose another -o or --prefix."
        )
