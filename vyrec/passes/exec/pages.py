"""What lies where in a page of the KV cache.

One page holds rows of every layer of every program that shares it, so the runtime grows the cache without knowing of
layers. It has either the full-attention rows of its positions, or some slots of one sliding-window cache, or some rows
of one recurrent state.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, cast

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer, Layout, aligned, layout_of
from vyrec.dialects.syntax import Int, Items
from vyrec.dialects.traversal import children
from vyrec.errors import CompileError
from vyrec.passes.exec.sharing import CacheName, named_caches, sharing_with

MOST_STATE_PAGES = 256
"""Beyond these, pages grow instead. A step lists the pages of each state that it reads or writes."""
Buffers = dict[nn.CacheOp, exec.CacheOp]


def with_rows(cache: nn.CacheOp, rows: int | None) -> nn.Tensor:
    pages, heads, own_rows, width = nn.shape_of(cache.result)
    return nn.Tensor.of([pages, heads, rows or own_rows, width], nn.format_of(cache.result))


def strides_of(tensor: nn.Tensor) -> list[int]:
    return Layout(tensor.shape, tensor.format).byte_strides({})


def bytes_in_page(tensor: nn.Tensor) -> int:
    return aligned(strides_of(tensor)[0])


def bytes_of(caches: Iterable[nn.CacheOp], rows: int | None = None) -> int:
    return sum(bytes_in_page(with_rows(cache, rows)) for cache in caches)


def state_rows(cache: nn.CacheOp, pages: int) -> int:
    """In each of the `pages` of a recurrent state."""
    if not isinstance(user := cache.result.get_user_of_unique_use(), nn.RecurrentOp):
        raise CompileError("a recurrent cache must be the state of just one op, such as nn.delta_rule.")
    return math.ceil(user.state_rows / pages)


def state_bytes(states: Iterable[nn.CacheOp], pages: int) -> int:
    """In each of those pages."""
    return sum(bytes_of([cache], state_rows(cache, pages)) for cache in states)


def slots_input(graph: nn.ProgramOp, cache: nn.CacheOp) -> str:
    names = dict[Any, str](zip(graph.body.block.args, graph.inputs.data, strict=True))
    write = cache.result.get_user_of_unique_use()
    if not isinstance(write, nn.SlidingWriteOp) or write.slots not in names:
        raise CompileError(
            f"@{graph.sym_name.data}: a sliding-window cache needs one nn.sliding_write, whose slots are an input."
        )
    return names[write.slots]


def windows_by_input(graph: nn.ProgramOp, caches: Iterable[nn.CacheOp]) -> dict[str, list[nn.CacheOp]]:
    groups = defaultdict[str, list[nn.CacheOp]](list)
    for cache in caches:
        if cache.sliding.data:
            groups[slots_input(graph, cache)].append(cache)
    return groups


def has_only_windows(programs: Iterable[exec.ProgramOp]) -> bool:
    """Whether all their caches are sliding windows. Block tables then need no pages behind them."""
    caches = [op for program in programs for op in children(program, exec.CacheOp)]
    return bool(caches) and all(cache.sliding is not None for cache in caches)


class Page:
    """The size of a page, and the offset in it of each full-attention cache."""

    def __init__(self) -> None:
        self.size = self._end = 0
        self.state_pages: dict[nn.ProgramOp, int] = {}
        self.offsets: dict[CacheName, int] = {}
        self._types: dict[CacheName, nn.Tensor] = {}

    def keep(self, program: exec.ProgramOp) -> None:
        """The places of a program that is already formed."""
        caches = children(program, exec.CacheOp)
        self.size = max([self.size, *(layout_of(cache.result).byte_strides({})[0] for cache in caches)])
        for name, cache in named_caches(program, [cache for cache in caches if cache.is_full_attention]).items():
            layout = layout_of(cache.result)
            self._add(name, nn.Tensor.of(layout.shape, layout.format), cache.offset.data if cache.offset else 0)

    def make_room(self, graph: nn.ProgramOp, caches: Sequence[nn.CacheOp]) -> dict[nn.CacheOp, int]:
        """For a program's caches. Gives the offsets of those of full attention."""
        named = named_caches(graph, [cache for cache in caches if not (cache.sliding.data or cache.recurrent.data)])
        for name, cache in named.items():
            self._add(name, nn.tensor_of(cache.result), self.offsets.get(name, self._end))
        slots = {sliding[0]: sliding[3] for sliding in graph.sliding_caches.data}
        windows = (bytes_of(group, slots.get(name, 1)) for name, group in windows_by_input(graph, caches).items())
        self.size = max([self.size, self._end, *windows])
        if states := [cache for cache in caches if cache.recurrent.data]:
            self._fit_states(graph, states)
        return {cache: self.offsets[name] for name, cache in named.items()}

    def buffer(self, cache: nn.CacheOp, offset: int, rows: int | None = None, **kind: Any) -> exec.CacheOp:
        _, *inner = strides_of(tensor := with_rows(cache, rows))
        ratio = getattr(cache.result.get_user_of_unique_use(), "ratio", 1)
        return exec.CacheOp.of(Buffer.of(tensor, [self.size, *inner]), offset=offset, ratio=ratio, **kind)

    def _fit_states(self, graph: nn.ProgramOp, states: Sequence[nn.CacheOp]) -> None:
        """Cut them into the fewest pages that need be no larger than those of the KV cache."""
        counts = range(1, MOST_STATE_PAGES + 1)
        self.size = max(self.size, state_bytes(states, graph.state_pages.data or counts[-1]))
        fewest = counts[bisect_left(counts, True, key=lambda pages: state_bytes(states, pages) <= self.size)]
        self.state_pages[graph] = graph.state_pages.data or fewest

    def _add(self, name: CacheName, tensor: nn.Tensor, offset: int) -> None:
        if (known := self._types.setdefault(name, tensor)) != tensor:
            raise CompileError(
                f"{name.layer} has a KV cache of {known} in one program, and of {tensor} in another. "
                "Layers with one label share their cache, so give one of them another."
            )
        self.offsets[name], self._end = offset, max(self._end, offset + bytes_in_page(tensor))


def shared_windows(step: nn.ProgramLike) -> tuple[dict[CacheName, exec.CacheOp], Sequence[Any]]:
    """The step's `shared` caches, and its `sliding_caches`."""
    ops = step.body.block.ops
    if isinstance(step, exec.ProgramOp):
        formed = [op for op in ops if isinstance(op, exec.CacheOp) and op.shared.data]
        return named_caches(step, formed), step.sliding_caches.data
    assert isinstance(step, nn.ProgramOp)
    buffers, paging = lay_out_pages(step, caches := [op for op in ops if isinstance(op, nn.CacheOp)])
    named = named_caches(step, [cache for cache in caches if cache.shared.data])
    return {name: buffers[cache] for name, cache in named.items()}, cast(Items, paging["sliding_caches"]).data


def in_windows_of(step: nn.ProgramLike, graph: nn.ProgramOp, caches: Sequence[nn.CacheOp]) -> tuple[Buffers, list[Any]]:
    """The buffers of a second program's `shared` caches, and the step's `sliding_caches` in which they lie."""
    (theirs, sliding_caches), buffers = shared_windows(step), {}

    def suits(found: exec.CacheOp, cache: nn.CacheOp) -> bool:
        (span, back), slots, layout = cache.sliding.data, slots_input(graph, cache), layout_of(found.result)
        is_kept = any(name == slots and not size % span and kept >= back for name, size, kept, _ in sliding_caches)
        is_alike = nn.Tensor.of(layout.shape, layout.format) == with_rows(cache, layout.shape[2])
        return is_kept and is_alike and found.sliding == StringAttr(slots)

    for name, cache in named_caches(graph, caches).items():
        if not cache.shared.data:
            raise CompileError(f"@{graph.sym_name.data} shares only some of its sliding windows. Share all, or none.")
        if name not in theirs or not suits(theirs[name], cache):
            raise CompileError(
                f"@{graph.sym_name.data} shares the sliding window of {name.layer}, but the step keeps none as wide "
                "and as long. Give the step an nn.window_rows of that label."
            )
        buffers[cache] = theirs[name].but()
    return buffers, [each for each in sliding_caches if each[0] in windows_by_input(graph, caches)]


def page_for(graph: nn.ProgramOp, caches: Sequence[nn.CacheOp]) -> tuple[Page, dict[nn.CacheOp, int]]:
    """One with room for all programs that share it, and the offsets of this one's full-attention caches."""
    page, others = Page(), [program for program in sharing_with(graph) if program is not graph]
    for program in (formed := [program for program in others if isinstance(program, exec.ProgramOp)]):
        page.keep(program)
    offsets = page.make_room(graph, caches)
    for later in (program for program in others if isinstance(program, nn.ProgramOp)):
        page.make_room(later, children(later, nn.CacheOp))
    if not (graph.sliding_caches.data or formed or page.offsets or page.state_pages):
        page.size *= nn.PAGE  # Nothing else sizes it, and attention reads a head's slots fastest where they adjoin.
    return page, offsets


def own_windows(page: Page, graph: nn.ProgramOp, caches: Sequence[nn.CacheOp]) -> tuple[Buffers, list[Any]]:
    """The buffers of sliding-window caches that the program lays out itself, and its `sliding_caches`."""
    buffers, sliding_caches = Buffers(), list[Any]()
    stated_rows = {name: rows for name, _, _, rows in graph.sliding_caches.data}
    for name, group in windows_by_input(graph, caches).items():
        rows, offset = stated_rows.get(name) or min(page.size // bytes_of(group, rows=1), nn.PAGE), 0
        for cache in group:
            buffers[cache] = page.buffer(cache, offset, rows, sliding=name, shared=cache.shared)
            offset += bytes_of([cache], rows)
        blocks, look_backs = zip(*(cache.sliding.data for cache in group), strict=True)
        sliding_caches.append((name, math.lcm(*blocks), max(look_backs), rows))
    return buffers, sliding_caches


def state_buffers(page: Page, states: Sequence[nn.CacheOp], pages: int) -> Buffers:
    buffers, offset = Buffers(), 0
    for cache in states:
        buffers[cache] = page.buffer(cache, offset, state_rows(cache, pages), recurrent=True)
        offset += state_bytes([cache], pages)
    return buffers


def lay_out_pages(graph: nn.ProgramOp, caches: Sequence[nn.CacheOp]) -> tuple[Buffers, dict[str, Attribute]]:
    """The buffer of each cache, and the program's attributes that describe its pages, which others may share."""
    (page, offsets), step = page_for(graph, caches), sharing_with(graph)[0]
    windows = [cache for cache in caches if cache.sliding.data]
    states = [cache for cache in caches if cache.recurrent.data]
    if step is graph or not any(cache.shared.data for cache in windows):
        buffers, sliding_caches = own_windows(page, graph, windows)
    elif states:
        raise CompileError(f"@{graph.sym_name.data} shares sliding windows, so it cannot have a recurrent state.")
    else:
        buffers, sliding_caches = in_windows_of(step, graph, windows)
    state_pages = page.state_pages.get(graph, graph.state_pages.data)
    buffers |= {cache: page.buffer(cache, offset) for cache, offset in offsets.items()}
    buffers |= state_buffers(page, states, state_pages)
    sliding = Items(graph.sliding_caches.data or tuple(sliding_caches))
    return buffers, {"sliding_caches": sliding, "state_pages": Int(state_pages)}
