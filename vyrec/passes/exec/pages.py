"""What lies where in a page of the cache.

One page holds rows of every layer, so the runtime grows the cache without knowing of layers. It has either the lasting
rows of its positions, or some slots of one trail.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer, Layout, aligned
from vyrec.errors import CompileError


def with_rows(cache: nn.CacheOp, rows: int | None) -> nn.Tensor:
    pages, heads, own_rows, width = nn.shape_of(cache.result)
    return nn.Tensor.of([pages, heads, rows or own_rows, width], nn.format_of(cache.result))


def strides_of(tensor: nn.Tensor) -> list[int]:
    return Layout(tensor.shape, tensor.format).byte_strides({})


def bytes_of(caches: Sequence[nn.CacheOp], rows: int | None = None) -> int:
    return sum(aligned(strides_of(with_rows(cache, rows))[0]) for cache in caches)


def slots_input(graph: nn.ProgramOp, cache: nn.CacheOp) -> str:
    names = dict[Any, str](zip(graph.body.block.args, graph.inputs.data, strict=True))
    write = cache.result.get_user_of_unique_use()
    if not isinstance(write, nn.TrailWriteOp) or write.slots not in names:
        raise CompileError(f"@{graph.sym_name.data}: a trail needs one nn.trail_write, whose slots are an input.")
    return names[write.slots]


def lay_out_pages(
    graph: nn.ProgramOp, caches: Sequence[nn.CacheOp]
) -> tuple[dict[nn.CacheOp, exec.CacheOp], list[tuple[str, int, int, int]]]:
    """The buffer of each cache, and the program's `trails`."""
    lasting, by_input = [cache for cache in caches if not cache.trail.data], defaultdict[str, list[nn.CacheOp]](list)
    for cache in caches:
        if cache.trail.data:
            by_input[slots_input(graph, cache)].append(cache)
    given = {trail[0]: trail[3] for trail in graph.trails.data}
    page = max([bytes_of(lasting), *(bytes_of(group, given.get(name, 1)) for name, group in by_input.items())])
    buffers, trails = {}, []

    def place(group: Sequence[nn.CacheOp], rows: int | None = None, trail: str | None = None) -> None:
        offset = 0
        for cache in group:
            share, *inner = strides_of(tensor := with_rows(cache, rows))
            ratio = getattr(cache.result.get_user_of_unique_use(), "ratio", 1)
            buffers[cache] = exec.CacheOp.of(Buffer.of(tensor, [page, *inner]), offset=offset, ratio=ratio, trail=trail)
            offset += aligned(share)

    place(lasting)
    for name, group in by_input.items():
        place(group, rows := given.get(name) or min(page // bytes_of(group, rows=1), nn.PAGE), name)
        spans, backs = zip(*(cache.trail.data for cache in group), strict=True)
        trails.append((name, math.lcm(*spans), max(backs), rows))
    return buffers, list(graph.trails.data) or trails
