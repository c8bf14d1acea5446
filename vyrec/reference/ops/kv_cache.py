"""The KV cache, and writes to it."""

import numpy as np

from vyrec.dialects import nn
from vyrec.reference.numbers import Array, round_result
from vyrec.reference.ops.table import implements
from vyrec.reference.paging import Cache, Paging


@implements(nn.CacheWriteOp)
def cache_write(x: Array, cache: Cache, op: nn.CacheWriteOp, rounds: bool, ratio: int = 1, **paging: Array) -> Cache:
    cache.write(round_result(nn.format_of(op.result), x) if rounds else x, Paging(**paging), ratio)
    return cache


@implements(nn.SlidingWriteOp)
def sliding_write(x: Array, cache: Cache, places: Array, slots: Array, op: nn.SlidingWriteOp, rounds: bool) -> Cache:
    page, row = np.divmod(slots[places], nn.PAGE)
    cache.grow(page, nn.shape_of(op.result)[1:])
    cache.data[page, :, row] = round_result(nn.format_of(op.result), x) if rounds else x
    return cache


@implements(nn.CacheOp)
def cache(own_cache: Cache, sliding: tuple[int, ...] = (), recurrent: bool = False, shared: bool = False) -> Cache:
    return own_cache
