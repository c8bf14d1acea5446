"""Attention to a window and to chosen rows, by the same online softmax as any other."""

from collections.abc import Iterator

from vyrec.dialects import nn
from vyrec.dialects.emitter import Value
from vyrec.kernels.kv_context import GatheredKv, in_pages, in_sliding_cache
from vyrec.kernels.language import Kernel, Ref, ceil_div
from vyrec.kernels.softmax import Queries, Softmax


def sources(
    k: Kernel, op: nn.SparseAttentionOp, token: Value, length: Value, optional: dict[str, Ref]
) -> Iterator[tuple[Ref, GatheredKv]]:
    """Each cache that a token reads, with the rows that it picks there."""
    together = k.tiling.keys or k.tiling.columns
    if op.window is not None:
        place = optional["places"][token]
        count = length.min(op.window.data)
        yield (
            optional["recent"],
            GatheredKv(k, count, lambda back: in_sliding_cache(optional["slots"], place - back), together),
        )
    if op.rows is not None:
        chosen, table, seen = optional.get("chosen"), optional["tables"][token], length // op.ratio.data

        def locate(slot: Value) -> tuple[Value, Value]:
            row = slot
            if chosen is not None:
                row = (seen > chosen.shape[1]).select(chosen[token, slot].min(seen - 1).max(0), slot)
            return in_pages(optional["pages"], table, row, op.ratio.data)

        yield optional["rows"], GatheredKv(k, seen if chosen is None else seen.min(chosen.shape[1]), locate, together)


def sparse_attention(
    k: Kernel, op: nn.SparseAttentionOp, query: Ref, positions: Ref, result: Ref, **optional: Ref
) -> None:
    """The rows of both products are heads of one token, since each token picks rows of its own."""
    (tokens, all_heads, width), height = result.shape, k.tiling.rows[0]
    head_tiles = k.column_count(width) if k.tiling.staged else 1
    with k.grid(tokens, ceil_div(all_heads, height), head_tiles) as (token, number, head_tile):
        heads = (number * height + k.rows(height)).min(all_heads - 1)
        softmax = Softmax(k, optional.get("rows") or optional["recent"], head_tile)
        if op.sinks is not None:
            softmax.add_sinks(optional["sinks"][heads])
        for cache, context in sources(k, op, token, positions[token] + 1, optional):
            queries = Queries.of(query, cache, optional, token, heads, op.scale.data)
            for page in k.loop(0, context.page_count, softmax.carry):
                softmax.add_page(queries, cache, context, context.select_page(page))
        for columns, values in softmax.results():
            result[token, heads, columns] = values
