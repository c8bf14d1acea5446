"""A builder of the primitives into which layers decompose."""

import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from vyrec.dialects import nn
from vyrec.dialects.emitter import Value
from vyrec.dialects.functions import gated
from vyrec.dialects.nn.tensor import CACHE_PAGES
from vyrec.formats.encoding import Format
from vyrec.passes.nn.decompose.caches import CacheFormats, Rows
from vyrec.passes.patterns import emit


@dataclass(frozen=True)
class Primitives:
    """Inserts primitives before a layer, and works out their types."""

    rewriter: PatternRewriter
    cache_formats: CacheFormats
    kv_caches: dict[Hashable, tuple[SSAValue, SSAValue]]
    """The written keys and values of the layers so far, by all that decides their contents."""
    context: int = 0
    """The longest sequence that the module is compiled for, if it says."""

    def add(self, kind: type[nn.NnOp], *shape: Any, **named: Any) -> SSAValue:
        return emit(self.rewriter, kind, nn.Tensor.of(shape), **named)

    def matmul(self, x: SSAValue, weight: SSAValue, order: SSAValue | None = None, **named: Any) -> SSAValue:
        rows = nn.shape_of(x)[:-1] if order is None else nn.shape_of(order)
        return self.add(nn.MatmulOp, *rows, nn.shape_of(weight)[-2], x=x, weight=weight, order=order, **named)

    def map(self, function: Callable[..., Value], x: SSAValue, *others: SSAValue) -> SSAValue:
        return self.rewriter.insert(nn.MapOp.applying(function, nn.Tensor.of(nn.shape_of(x)), x, *others)).result

    def linear(self, x: SSAValue, weight: SSAValue, bias: SSAValue | None) -> SSAValue:
        product = self.matmul(x, weight)
        return product if bias is None else self.map(operator.add, product, bias)

    def gated(self, gate: SSAValue, up: SSAValue, layer: nn.MlpOp | nn.MoeOp | nn.ExpertsOp) -> SSAValue:
        return self.map(lambda gate, up: gated(gate, up, layer.limit, layer.activation.data), gate, up)

    def norm(self, x: SSAValue, gain: SSAValue | None, layer: nn.MlaLike) -> SSAValue:
        return self.add(nn.RmsNormOp, *nn.shape_of(x), x=x, gain=gain, eps=layer.eps)

    def rope(self, x: SSAValue, layer: Any, **named: Any) -> SSAValue:
        return self.add(nn.RopeOp, *nn.shape_of(x), x=x, angles=layer.angles, pairs=layer.pairs, **named)

    def rope_for_scores(self, x: SSAValue, layer: Any, **named: Any) -> SSAValue:
        """Of a query or a key. If the cache is quantised, each of its groups is also rotated."""
        format = self.cache_formats.of("plain", nn.shape_of(x)[-1])
        return self.rope(x, layer, hadamard=format.group if format.is_quantised else 1, **named)

    def split_heads(self, x: SSAValue, width: int) -> SSAValue:
        tokens, whole = nn.shape_of(x)
        return self.add(nn.ReshapeOp, tokens, whole // width, width, x=x)

    def join_heads(self, x: SSAValue) -> SSAValue:
        tokens, heads, width = nn.shape_of(x)
        return self.add(nn.ReshapeOp, tokens, heads * width, x=x)

    def cut(self, x: SSAValue, at: int) -> tuple[SSAValue, SSAValue]:
        *outer, width = nn.shape_of(x)
        return self.add(nn.SliceOp, *outer, at, x=x), self.add(nn.SliceOp, *outer, width - at, x=x, start=at)

    def cached(self, x: SSAValue, layer: Any, ratio: int = 1, rows: Rows = "plain") -> SSAValue:
        """A cache, once this step's rows `x` are in it. Layers that keep the same rows get the same one."""
        for write in (use.operation for use in x.uses):
            if not (isinstance(write, nn.CacheWriteOp) and isinstance(write.cache.owner, nn.CacheOp)):
                continue
            if (paging(write), write.ratio.data) == (paging(layer), ratio) and write.is_before_in_block(layer):
                return write.result
        _, heads, width = nn.shape_of(x)
        type = nn.Tensor.of([CACHE_PAGES, heads, nn.rows_in_page(ratio), width], self.cache_formats.of(rows, width))
        cache = emit(self.rewriter, nn.CacheOp, type)
        return emit(self.rewriter, nn.CacheWriteOp, type, x=x, cache=cache, **paging(layer), ratio=ratio)

    def sliding_cache(
        self, x: SSAValue, layer: Any, span: int, back: int, format: Format | None = None, shared: bool = False
    ) -> SSAValue:
        """A new sliding-window cache, once this step's rows `x` are in it."""
        _, heads, width = nn.shape_of(x)
        type = nn.Tensor.of([CACHE_PAGES, heads, nn.PAGE, width], format or self.cache_formats.of("plain", width))
        cache = emit(self.rewriter, nn.CacheOp, type, sliding=(span, back), shared=shared)
        return emit(self.rewriter, nn.SlidingWriteOp, type, x=x, cache=cache, places=layer.places, slots=layer.slots)


def paging(layer: Any) -> dict[str, SSAValue]:
    return {"positions": layer.positions, "tables": layer.tables, "pages": layer.pages}


def slot_mapping(layer: Any) -> dict[str, SSAValue]:
    return {"positions": layer.positions, "places": layer.places, "slots": layer.slots}
