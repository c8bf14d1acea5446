"""The KV cache, and the ops that write a step's rows to it."""

from typing import Any

from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import MemoryAllocEffect

from vyrec.dialects.nn.access import Access, KvAppend
from vyrec.dialects.nn.base import NnOp
from vyrec.dialects.nn.domains import Domain
from vyrec.dialects.nn.tensor import Tensor, format_of, shape_of
from vyrec.dialects.syntax import Flag, Int, Items, Op
from vyrec.formats.kv_cache import CacheFormat

PAGE = 64
"""Positions in a page of the KV cache."""


def rows_in_page(ratio: int) -> int:
    """Of a cache that has a row for each `ratio` positions."""
    return -(-PAGE // ratio)


@irdl_op_definition
class CacheOp(Op):
    """Memory that outlives a step, `[cache_pages, heads, rows, width]`. Each of these ops is a cache of its own.

    With `sliding = [block, look_back]`, position `u` reads no row before that of `u - u % block - look_back`, so those
    can be freed. A `recurrent` one holds the state of an op such as `nn.delta_rule`. Its rows fill any number of pages.

    A `shared` sliding-window cache is one for all programs that have it in a layer of the same label. The step lays it
    out, and fills it even if it never reads it.

    Unless it is `recurrent`, it may have a quantised format whose name starts with `kv_`, such as `kv_q8_0_64`.
    """

    name = "nn.cache"
    sliding = prop_def(Items, default_value=Items(()))
    recurrent = prop_def(Flag, default_value=Flag(False))
    shared = prop_def(Flag, default_value=Flag(False))
    result = result_def(Tensor)
    traits = traits_def(MemoryAllocEffect())

    def verify_(self) -> None:
        shape, sliding = shape_of(self.result), self.sliding.data
        fits = len(shape) == 4 and all(isinstance(size, int) for size in shape[1:])
        self.require(
            fits and (self.recurrent.data or shape[2] <= PAGE), f"expected [cache_pages, heads, at most {PAGE}, width]"
        )
        self.require(not (sliding and self.recurrent.data), "a recurrent state has no sliding window")
        self.require(sliding or not self.shared.data, "only a sliding-window cache takes `shared`")
        is_pair = list(map(type, sliding)) == [int, int] and sliding[0] > 0 and sliding[1] >= 0
        self.require(is_pair or not sliding, "a sliding-window cache must be [block, look_back]")
        format = format_of(self.result)
        is_storable = isinstance(format, CacheFormat) and not self.recurrent.data
        self.require(is_storable or not format.is_quantised, f"this cache cannot be quantised as {format}")


class WritesCacheOp(NnOp):
    """Its result is `cache`, changed in place."""

    x = operand_def(Tensor)
    cache = operand_def(Tensor)

    @property
    def read_by_rows(self) -> str:
        return "x"

    def in_place(self) -> dict[SSAValue, SSAValue]:
        return {self.result: self.cache}

    def verify_write(self, rows: int | None) -> Any:
        tokens, heads, width = self.sizes("x", None, None, None)
        self.sizes("cache", None, heads, rows, width)
        self.require(self.result.type == self.cache.type, "the result is the cache")
        return tokens

    def accesses(self) -> dict[str, Access]:
        return super().accesses() | {"cache": KvAppend()}

    def operations(self) -> int:
        return 0


@irdl_op_definition
class CacheWriteOp(WritesCacheOp):
    """Writes `x [tokens, heads, width]` to each token's row of the KV cache, in place.

    With a `ratio`, only a token that ends a block of that many positions has a row.
    """

    name = "nn.cache_write"
    positions = operand_def(Tensor)
    tables = operand_def(Tensor)
    pages = operand_def(Tensor)
    ratio = prop_def(Int, default_value=Int(1))

    def verify_(self) -> None:
        self.positive("ratio")
        self.verify_paging(self.verify_write(rows_in_page(self.ratio.data)))

    def accesses(self) -> dict[str, Access]:
        return super().accesses() | {"cache": KvAppend(self.ratio.data)}

    def domains(self) -> dict[str, Domain]:
        return super().domains() | self.paged_domains(self.cache, self.ratio.data)


@irdl_op_definition
class SlidingWriteOp(WritesCacheOp):
    """Writes `x [tokens, heads, width]` to each token's slot of a sliding-window cache, much as `nn.cache_write`."""

    name = "nn.sliding_write"
    places = operand_def(Tensor)
    slots = operand_def(Tensor)

    def verify_(self) -> None:
        self.verify_slots(self.verify_write(None))

    @property
    def fills_shared_cache(self) -> bool:
        return isinstance(cache := self.cache.owner, CacheOp) and cache.shared.data

    def domains(self) -> dict[str, Domain]:
        return super().domains() | self.window_domains(self.cache)
