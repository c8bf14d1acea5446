"""Reads the manifest's weights off a lowered program."""

import math
from collections.abc import Mapping
from typing import Any

from vyrec.backends.dispatch_table import offset_of
from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Layout, layout_of
from vyrec.dialects.locations import layer_of
from vyrec.errors import CompileError
from vyrec.runtime.manifest import Entry, Manifest, Weight
from vyrec.runtime.pieces import pieces


def describe_cut(op: nn.WeightLike, shape: nn.Shape) -> dict[str, Any]:
    """The fields that say where a weight's stored bytes are."""
    matrices, rows, width = (1, 1, *shape)[-3:]
    return {
        "source": op.source.data,
        "stored_row_bytes": op.stored.format.row_bytes(op.stored.shape[-1]),
        "stored_format": op.stored.format.name,
        "stored_shape": op.stored.shape,
        "first_row": op.first_row.data,
        "row_step": op.row_step.data,
        "transposed": op.transposed.data,
        "matrices": matrices,
        "rows": rows,
        "width": width,
        "below": op.below.data,
        "argsort": op.argsort.data,
        "scales": op.scales,
        "numbers": op.numbers.data if op.numbers else (),
        "file": op.stored_in,
        "picks": op.picks.data if op.picks else (),
        "twin": op.twin.data if op.twin else "",
    }


def describe_input(input: exec.Input) -> Weight:
    cut = describe_cut(input.weight, input.data.type.shape)
    cut.update(part=input.data.part)
    return Weight(**cut, offset=0, matrix_bytes=0, panel_rows=1, panel_bytes=0, loader=None)


def describe_weight(op: exec.WeightOp, numbers: Mapping[exec.DispatchOp, int] = {}) -> Weight:
    layout = layout_of(op.result)
    readers = sorted((user for user in exec.dispatches_on(op.result) if user in numbers), key=numbers.__getitem__)
    matrices, rows, _ = (1, 1, *layout.shape)[-3:]
    as_stored = layout == Layout(layout.shape, op.stored.format) and not op.transposed.data
    if layout.strides or not (op.loader or as_stored or layout.mapped or op.from_twin.data):
        raise CompileError(f"{op.source.data} does not lie as it is stored. Give it a loader, and no strides.")
    panel_rows = layout.panels.rows if layout.panels else 1
    matrix_bytes = sum(part.size({}) for part in layout.mapped_parts) if layout.mapped else layout.size({}) // matrices
    return Weight(
        **describe_cut(op, layout.shape),
        offset=offset_of(op),
        matrix_bytes=matrix_bytes,
        panel_rows=panel_rows,
        panel_bytes=matrix_bytes // math.ceil(rows / panel_rows),
        loader=op.loader.data if op.loader else None,
        inputs=tuple(map(describe_input, exec.inputs_of(op))) if op.inputs else None,
        piece_rows=op.piece_rows.data,
        from_twin=op.from_twin.data,
        layer=layer_of(readers[0]) if readers else "",
        mapped=layout.mapped is not None,
        streamed_for=tuple(numbers[reader] for reader in readers if op.streamed.data),
    )


def fits_loader(weight: Weight, loader: Entry | None) -> bool:
    """Whether a computed weight gives its loader arrays of the sizes that it reads."""
    piece = next(pieces(weight))
    if loader is None or not loader.bounds.keys() <= piece.sizes.keys():
        return False
    named = {size for buffer in loader.buffers for size in buffer.shape if isinstance(size, str)}
    if not named <= piece.sizes.keys() or any(piece.sizes[size] > most for size, most in loader.bounds.items()):
        return False
    return [buffer.size(piece.sizes) for buffer in loader.buffers[:-1]] == piece.input_bytes


def check_loaders(manifest: Manifest) -> None:
    weights = [weight for entry in manifest.programs.values() for weight in entry.weights]
    for weight in weights:
        if weight.inputs is not None and not fits_loader(weight, manifest.programs.get(weight.loader or "")):
            raise CompileError(f"@{weight.loader} does not take the `inputs` and `piece_rows` of {weight.source}.")
    stored = (weight for weight in weights if weight.inputs is None and not weight.from_twin)
    for (name, _), weight in {(w.loader, w.scales is None): w for w in stored if w.loader}.items():
        loader, piece = manifest.programs.get(name), next(pieces(weight))
        takes_all = loader is not None and len(loader.buffers) == len(piece.input_bytes) + 1
        if loader is None or not takes_all or not loader.bounds.keys() <= piece.sizes.keys():
            inputs = "`stored` and `scales`" if weight.scales else "`stored`"
            raise CompileError(f"@{name} loads a weight, so it must be a program from {inputs} to `packed`.")
