"""Reads the manifest off a lowered module."""

import math
from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects import exec, nn, vec
from vyrec.dialects.buffer import Layout, layout_of
from vyrec.dialects.module import host_of, setting
from vyrec.dialects.origins import layer_of
from vyrec.driver.costs import describe_call, describe_dispatch
from vyrec.driver.launches import describe_kernels, describe_launches, describe_scratch, functions_of, offset_of
from vyrec.driver.options import LONGEST_CONTEXT
from vyrec.errors import CompileError
from vyrec.runtime.manifest import Buffer, Constant, Entry, Manifest, Weight
from vyrec.runtime.weights import pieces


def build_manifest(module: ModuleOp, binaries: Mapping[str, bytes] | None = None) -> Manifest:
    """`binaries` are the kernels of a GPU."""
    host = build_manifest(nested) if (nested := host_of(module)) else None
    functions = None if binaries is None else functions_of(module)
    programs = [op for op in module.ops if isinstance(op, exec.ProgramOp)]
    manifest = Manifest(
        target=setting(module, "target"),
        precision=setting(module, "precision"),
        weights=setting(module, "weights") or None,
        context=context_of(module),
        checkpoint=setting(module, "checkpoint") or None,
        programs={op.sym_name.data: describe_program(op, n, functions, host) for n, op in enumerate(programs)},
        host=host,
        kernels=describe_kernels(module, binaries or {}),
    )
    weights = (weight for entry in manifest.programs.values() for weight in entry.weights)
    for (name, _), weight in {(w.loader, w.scales is None): w for w in weights if w.loader}.items():
        loader, piece = manifest.programs.get(name), next(pieces(weight))
        takes_all = loader is not None and len(loader.buffers) == len(piece.input_bytes) + 1
        if loader is None or not takes_all or not loader.bounds.keys() <= piece.sizes.keys():
            inputs = "`stored` and `scales`" if weight.scales else "`stored`"
            raise CompileError(f"@{name} loads a weight, so it must be a program from {inputs} to `packed`.")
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
    held = [op for op in ops if isinstance(op, exec.WeightOp | exec.ConstantOp) and not exec.is_scratch(op)]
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
            Constant(offset=offset_of(op), values=op.values.data) for op in ops if isinstance(op, exec.ConstantOp)
        ),
        dispatches=tuple(
            describe_call(op, host) if host and op.host_rows.data else describe_dispatch(op, program) for op in numbers
        ),
        weight_bytes=extent(held, program.largest),
        arena_bytes=extent([op for op in ops if exec.is_scratch(op)], program.largest),
        page_positions=nn.PAGE,
        page_bytes=max(pages, default=0),
        trails=program.trails.data,
        launches=launches,
        scratch=describe_scratch(program) if launches else (),
    )


def describe_buffers(program: nn.ProgramLike, types: list[nn.Tensor]) -> tuple[Buffer, ...]:
    inputs = program.inputs.data
    return tuple(
        Buffer(name=name, role="input" if name in inputs else "output", format=type.format.name, shape=type.shape)
        for name, type in zip(inputs + program.outputs.data, types, strict=True)
    )


def describe_weight(op: exec.WeightOp, numbers: Mapping[exec.DispatchOp, int] = {}) -> Weight:
    layout = layout_of(op.result)
    readers = sorted((user for user in exec.dispatches_on(op.result) if user in numbers), key=numbers.__getitem__)
    matrices, rows, width = (1, 1, *layout.shape)[-3:]
    as_stored = layout == Layout(layout.shape, op.stored.format) and not op.transposed.data
    if layout.strides or not (op.loader or as_stored or layout.mapped):
        raise CompileError(f"{op.source.data} does not lie as it is stored. Give it a loader, and no strides.")
    panel_rows = layout.panels.rows if layout.panels else 1
    matrix_bytes = sum(part.size({}) for part in layout.mapped_parts) if layout.mapped else layout.size({}) // matrices
    return Weight(
        source=op.source.data,
        stored_row_bytes=op.stored.format.row_bytes(op.stored.shape[-1]),
        stored_format=op.stored.format.name,
        stored_shape=op.stored.shape,
        first_row=op.first_row.data,
        row_step=op.row_step.data,
        transposed=op.transposed.data,
        matrices=matrices,
        rows=rows,
        width=width,
        offset=offset_of(op),
        matrix_bytes=matrix_bytes,
        panel_rows=panel_rows,
        panel_bytes=matrix_bytes // math.ceil(rows / panel_rows),
        loader=op.loader.data if op.loader else None,
        below=op.below.data,
        scales=op.scales,
        layer=layer_of(readers[0]) if readers else "",
        mapped=layout.mapped is not None,
        streamed_for=tuple(numbers[reader] for reader in readers if op.streamed.data),
    )


def extent(ops: Sequence[exec.MemoryOp], sizes: Mapping[str, int]) -> int:
    return max((offset_of(op) + layout_of(op.result).held(sizes) for op in ops), default=0)
