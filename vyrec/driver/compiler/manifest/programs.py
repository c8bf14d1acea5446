"""Reads the manifest off a lowered module."""

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from xdsl.dialects.builtin import ModuleOp

from vyrec.backends.dispatch_table import offset_of
from vyrec.dialects import exec, nn, vec
from vyrec.dialects.buffer import layout_of
from vyrec.dialects.module import host_of, setting
from vyrec.driver.compiler.manifest.costs import describe_dispatches
from vyrec.driver.compiler.manifest.launches import (
    describe_kernels,
    describe_launches,
    describe_scratch,
    functions_of,
)
from vyrec.driver.compiler.manifest.sharing import with_shared_memory
from vyrec.driver.compiler.manifest.weights import check_loaders, describe_weight
from vyrec.driver.options import LONGEST_CONTEXT
from vyrec.errors import CompileError
from vyrec.passes.exec.pages import has_only_windows
from vyrec.passes.exec.sharing import held_by
from vyrec.passes.target import target_of
from vyrec.runtime.abi import REMAINING
from vyrec.runtime.manifest import Buffer, Constant, Entry, Manifest, WindowLayout


def build_manifest(module: ModuleOp, binaries: Mapping[str, bytes] | None = None) -> Manifest:
    """`binaries` are the kernels of a GPU."""
    host = build_manifest(nested) if (nested := host_of(module)) else None
    functions = None if binaries is None else functions_of(module)
    programs = [op for op in module.ops if isinstance(op, exec.ProgramOp)]
    entries = {op.sym_name.data: describe_program(op, n, functions, host) for n, op in enumerate(programs)}
    if has_only_windows(programs):
        entries = {name: entry.model_copy(update={"only_windows": True}) for name, entry in entries.items()}
    manifest = Manifest(
        target=setting(module, "target"),
        precision=setting(module, "precision"),
        weights=setting(module, "weights") or None,
        kv_cache=setting(module, "kv_cache"),
        context=context_of(module),
        checkpoint=setting(module, "checkpoint") or None,
        programs=with_shared_memory(programs, entries),
        host=host,
        kernels=describe_kernels(module, binaries or {}),
    )
    check_loaders(manifest)
    return manifest


def context_of(module: ModuleOp) -> int | None:
    text = setting(module, "context")
    if text and not (text.isdecimal() and 1 <= int(text) <= LONGEST_CONTEXT):
        raise CompileError(f"vyrec.context is {text!r}. Use an integer from 1 to {LONGEST_CONTEXT:,}.")
    return int(text) if text else None


def describe_program(
    program: exec.ProgramOp, number: int, functions: Mapping[str, vec.FunctionOp] | None, host: Manifest | None = None
) -> Entry:
    launches = () if functions is None else tuple(describe_launches(program, functions))
    ops = list(program.body.block.ops)
    numbers = {op: n for n, op in enumerate(op for op in ops if isinstance(op, exec.DispatchOp))}
    layouts = [layout_of(argument) for argument in program.body.block.args]
    pages = (layout_of(op.result).byte_strides({})[0] for op in ops if isinstance(op, exec.CacheOp))
    return Entry(
        name=program.sym_name.data,
        number=number,
        buffers=describe_buffers(program, [nn.Tensor.of(layout.shape, layout.format) for layout in layouts]),
        bounds=program.largest,
        index_limits=program.index_limits.data,
        at_most=program.at_most.data,
        weights=tuple(describe_weight(op, numbers) for op in ops if isinstance(op, exec.WeightOp)),
        constants=tuple(
            Constant(offset=offset_of(op), values=op.values.data, ranks_of=op.ranks_of.data if op.ranks_of else "")
            for op in ops
            if isinstance(op, exec.ConstantOp)
        ),
        dispatches=tuple(describe_dispatches(program, host)),
        weight_bytes=extent(held_by(program), program.largest),
        arena_bytes=extent([op for op in ops if exec.is_scratch(op)], program.largest),
        page_positions=nn.PAGE,
        page_bytes=max(pages, default=0),
        sliding_caches=program.sliding_caches.data,
        window_layouts=tuple(describe_windows(program)),
        state_pages=program.state_pages.data,
        warm_up=program.largest.get(REMAINING, 1) - 1,
        launches=launches,
        scratch=() if target_of(cast(ModuleOp, program.parent_op())).is_host else describe_scratch(program),
    )


def describe_windows(program: exec.ProgramOp) -> Iterator[WindowLayout]:
    for op in program.body.block.ops:
        if isinstance(op, exec.CacheOp) and op.sliding is not None:
            layout = layout_of(op.result)
            yield WindowLayout(op.sliding.data, offset_of(op), int(layout.shape[1]), *layout.byte_strides({})[1:3])


def describe_buffers(program: nn.ProgramLike, types: list[nn.Tensor]) -> tuple[Buffer, ...]:
    inputs = program.inputs.data
    return tuple(
        Buffer(name=name, role="input" if name in inputs else "output", format=type.format.name, shape=type.shape)
        for name, type in zip(inputs + program.outputs.data, types, strict=True)
    )


def extent(ops: Sequence[exec.MemoryOp], sizes: Mapping[str, int]) -> int:
    return max((offset_of(op) + layout_of(op.result).held(sizes) for op in ops), default=0)
