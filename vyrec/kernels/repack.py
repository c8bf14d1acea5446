"""Loading a matrix of an INT4, INT8 or NVFP4 checkpoint from its several tensors."""

from typing import Any

from xdsl.dialects.builtin import f32

from vyrec.dialects import exec
from vyrec.dialects.emitter import Value
from vyrec.formats.packings import Fields
from vyrec.kernels.language import Kernel, Ref, ceil_div
from vyrec.kernels.pack import GROUP, QUANTISERS, block_height, entries_of, refuse_format, target_rows

FIELDS = {"codes": "quant", "scale": "scale", "scales": "scale", "zeros": "zero", "factor": "factor"}
"""What each field of a block takes from the checkpoint, unchanged."""


def repack(k: Kernel, op: exec.RepackOp, packed: Ref, **parts: Ref) -> None:
    """A block's columns are rows of the matrix, as they are in a panel."""
    (outputs, inputs), format, grouping = packed.shape, packed.format, op.grouping
    transposed = op.transposed.data
    keeps_fields = format in grouping.block_formats() and not transposed and grouping.g_idx != "scattered"
    if format.is_quantised and not (format.name in QUANTISERS or keeps_fields):
        refuse_format(format)
    height = block_height(packed, min(GROUP, format.weights))

    def read(role: str, *index: Any) -> Value:
        """No sizes of a call can lead outside a part."""
        axes = zip(index, parts[role].shape, strict=True)
        return parts[role][tuple(k.scalar(place).min(size - 1) for place, size in axes)]

    with k.grid(k.column_count(outputs)) as (number,):
        columns = k.columns(number, outputs)
        stored_rows = parts["scales"].shape[grouping.tool.by_inputs]
        lead = k.scalar(stored_rows - (inputs if transposed else outputs)).max(0)
        own, target = columns.min(outputs - 1), target_rows(k, packed, columns)

        def fields(rows: Value) -> Fields:
            return Fields(grouping, read, rows + lead, own) if transposed else Fields(grouping, read, own + lead, rows)

        for step in k.loop(0, ceil_div(inputs, height)):
            first = step * height
            if keeps_fields:
                for field in format.fields:
                    entries = entries_of(k, format, field, first, height)
                    packed.store(field, (target, entries), getattr(fields(entries), FIELDS[field]))
                continue
            rows = first + k.rows(height)
            values = fields(rows).value(lambda integers: integers.to(f32))
            if format.is_quantised:
                scale, quants = QUANTISERS[format.name](k, values)
                packed.store("scale", (target, first), scale)
                packed.store("codes", (target, rows), quants)
            else:
                packed[target, rows] = values
