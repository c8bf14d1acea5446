"""Each head's keys and values, from the cached latents of MLA or from a quantised cache."""

import math

from vyrec.dialects import nn
from vyrec.kernels.language import DEPTH, Kernel, Ref, ceil_div
from vyrec.kernels.matmul import product_grid


def transpose_weight(k: Kernel, op: nn.TransposeWeightOp, weight: Ref, result: Ref) -> None:
    """A block's columns are rows of the result, as they are in a panel."""
    heads, outputs, inputs = result.shape
    height = math.gcd(k.tiling.rows[0], inputs)
    with k.grid(heads, inputs // height, k.column_count(outputs)) as (head, chunk, number):
        rows, columns = chunk * height + k.rows(height), k.columns(number, outputs)
        result[head, columns, rows] = weight[head, rows, columns]


def expand_latents(k: Kernel, op: nn.ExpandLatentsOp, x: Ref, weight: Ref, pages: Ref, result: Ref) -> None:
    entries, heads, _, outputs = result.shape
    count = entries * nn.PAGE
    with product_grid(k, ceil_div(count, k.tiling.task_rows), [heads], outputs) as (chunk, head, number):
        columns = k.columns(number, outputs)
        for rows in k.chunk_blocks(chunk, count):
            entry, row = rows // nn.PAGE, rows % nn.PAGE
            latents = x.at(pages[entry], 0, row, DEPTH)
            result[entry, head, row, columns] = k.dot(latents, weight.at(head, columns, DEPTH), x.shape[-1])


def unpack_pages(k: Kernel, op: nn.UnpackPagesOp, x: Ref, pages: Ref, result: Ref, entries: Ref) -> None:
    count, heads, _, width = result.shape
    with k.grid(count, heads, ceil_div(nn.PAGE, k.tiling.task_rows), k.column_count(width)) as (
        entry,
        head,
        chunk,
        number,
    ):
        columns, page = k.columns(number, width), pages[entry]
        for rows in k.chunk_blocks(chunk, nn.PAGE):
            result[entry, head, rows, columns] = x[page, head, rows, columns]
        for _ in k.only_if((head + chunk + number).equals(0)):
            entries[entry] = entry
