"""In `fast` precision, round each matmul's input to the format that the target multiplies with its weights fastest."""

import math
import operator
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from vyrec import targets
from vyrec.dialects import nn
from vyrec.dialects.module import is_exact
from vyrec.formats.catalogue import (
    A8_FORMATS,
    A8_PAIRS,
    ACTIVATIONS,
    BF16,
    F16,
    F32,
    FIXED16,
    LARGEST_FIXED,
    WIDEST_GROUP,
)
from vyrec.formats.encoding import Format
from vyrec.formats.kv_cache import is_in_words
from vyrec.passes.patterns import can_vanish, emit, rewrite_graphs
from vyrec.passes.target import target_of


def bytes_to_meet(quants: Format, target: targets.Target) -> Format:
    saturates = target.byte_dot == "maddubs" and len(quants.quant_range) > 0x80 and not quants.multiplier
    return A8_PAIRS if saturates and quants.group == A8_PAIRS.group else ACTIVATIONS[quants.group]


def format_to_meet(weight: SSAValue, target: targets.Target) -> Format:
    format, inputs = nn.format_of(weight), nn.shape_of(weight)[-1]
    if format.is_quantised and not format.has_float_quants:
        return bytes_to_meet(format, target)
    fits_bf16 = format is BF16 or format.has_float_quants
    return BF16 if fits_bf16 and target.has_bf16_dot and inputs % 2 == 0 else F32  # The instruction takes pairs.


@dataclass
class RoundInput(RewritePattern):
    target: targets.Target
    rounded: dict[tuple[SSAValue, Format], SSAValue] = field(default_factory=dict)

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.ProductOp, rewriter: PatternRewriter) -> None:
        format = format_to_meet(op.weight, self.target)
        if format is F32 or op.precise.data or nn.format_of(op.x) is not F32:
            return
        if any(format_to_meet(matrix, self.target) is not format for matrix in op.matrices()):
            return  # Only float32 meets them all.
        if (op.x, format) not in self.rounded:
            self.rounded[op.x, format] = emit(rewriter, nn.ConvertOp, nn.tensor_of(op.x).stored_as(format), x=op.x)
        rewriter.replace(op, op.but(x=self.rounded[op.x, format]))


class RoundQuery(RewritePattern):
    """Tensor cores would round a query for each page of keys. A matmul that makes it can do so once.

    Beside float16 weights or wider ones the query stays whole, since that rounding would stand out.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.AttentionOp | nn.SparseAttentionOp, rewriter: PatternRewriter) -> None:
        maker = op.query.owner
        is_free = (
            isinstance(maker, nn.MatmulOp) and op.query.has_one_use() and nn.format_of(maker.weight) not in (F16, F32)
        )
        if is_free and nn.format_of(op.query) is F32 and nn.format_of(op.keys) is not F32:
            query = emit(rewriter, nn.ConvertOp, nn.tensor_of(op.query).stored_as(F16), x=op.query)
            rewriter.replace(op, op.but(query=query))


@dataclass
class QuantiseQuery(RewritePattern):
    """A CPU multiplies a quantised KV cache's keys as integers, as it does weights."""

    target: targets.Target

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: nn.AttentionOp | nn.SparseAttentionOp | nn.IndexerScoresOp, rewriter: PatternRewriter
    ) -> None:
        named, rounded = op.named_operands(), {}
        for query, caches in (("query", ("keys", "rows", "recent")), ("rope_query", ("rope_keys",))):
            formats = {query_format(nn.format_of(named[name]), self.target) for name in caches if named.get(name)}
            if len(formats) == 1 and (format := formats.pop()) is not F32 and nn.format_of(x := named[query]) is F32:
                rounded[query] = emit(rewriter, nn.ConvertOp, nn.tensor_of(x).stored_as(format), x=x)
        if rounded:
            rewriter.replace(op, op.but(**rounded))


def query_format(keys: Format, target: targets.Target) -> Format:
    return bytes_to_meet(keys, target) if is_in_words(keys) and not keys.has_float_quants else F32


class RoundLatents(RewritePattern):
    """Latent attention is bound by arithmetic, which BF16 halves. Beside 8-bit activations, that rounding is small."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.AttentionOp, rewriter: PatternRewriter) -> None:
        if not (writes := latent_writes(op)):
            return
        for write in writes:
            store_as(BF16, write, rewriter)
        queries = {
            name: emit(rewriter, nn.ConvertOp, nn.tensor_of(query).stored_as(BF16), x=query)
            for name, query in (("query", op.query), ("rope_query", op.rope_query))
            if query is not None
        }
        rewriter.replace(op, op.but(**queries))


class FixLatents(RewritePattern):
    """The same with 16-bit integers. A normalised row has a known length, so it needs no scale, and no sum overflows.

    So the cache holds the rows before the norm's gain, which goes to the query and to the result instead.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.AttentionOp, rewriter: PatternRewriter) -> None:
        width = nn.shape_of(op.keys)[-1]
        if (
            not (writes := latent_writes(op))
            or width % WIDEST_GROUP
            or math.sqrt(width) >= LARGEST_FIXED * FIXED16.unit
        ):
            return
        rows = writes[0].x
        normed = rows.owner.x if isinstance(rows.owner, nn.ReshapeOp) and can_vanish(rows) else rows
        if not (isinstance(norm := normed.owner, nn.RmsNormOp) and can_vanish(normed)):
            return
        if nn.shape_of(normed)[-1] != width or (gain := norm.gain) is None:
            return
        store_as(FIXED16, writes[0], rewriter)
        rewriter.replace(norm, norm.but(gain=None))
        query = rewriter.insert(nn.MapOp.applying(operator.mul, nn.tensor_of(op.query), op.query, gain)).result
        attended = rewriter.insert(op.but(nn.tensor_of(op.result).stored_as(F32), query=query)).result
        rewriter.replace(op, nn.MapOp.applying(operator.mul, nn.tensor_of(op.result), attended, gain))


def latent_writes(op: nn.AttentionOp) -> list[nn.CacheWriteOp]:
    """Those of its latents and of any rotated keys, if it has them to itself and is beside quantised weights."""
    maker = op.query.owner
    if not (op.keys is op.values and isinstance(maker, nn.MatmulOp) and nn.format_of(maker.x) in A8_FORMATS):
        return []
    owners = [cache.owner for cache in (op.keys, op.rope_keys) if cache is not None]
    writes = [write for write in owners if isinstance(write, nn.CacheWriteOp) and is_private(write, op)]
    return writes if len(writes) == len(owners) else []


def store_as(format: Format, write: nn.CacheWriteOp, rewriter: PatternRewriter) -> None:
    for value in (write.cache, write.result):
        rewriter.replace_value_with_new_type(value, nn.tensor_of(value).stored_as(format))


def is_private(write: nn.CacheWriteOp, reader: nn.AttentionOp) -> bool:
    """Whether a float16 cache has just this writer and this reader."""
    is_fresh = isinstance(write.cache.owner, nn.CacheOp) and write.cache.has_one_use()
    return is_fresh and nn.format_of(write.cache) is F16 and all(use.operation is reader for use in write.result.uses)


@dataclass(frozen=True)
class QuantiseActivations(ModulePass):
    name = "quantise-activations"
    changes_results = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if is_exact(op):
            return
        rewrite_graphs(op, RoundInput(target := target_of(op)))
        if target.loads_unaligned:  # The keys' rows are transposed as they are loaded.
            rewrite_graphs(op, QuantiseQuery(target))
        if target.has_mma:
            rewrite_graphs(op, RoundQuery())
        elif target.has_bf16_dot:
            rewrite_graphs(op, RoundLatents())
        elif target.has_int16_dot:
            rewrite_graphs(op, FixLatents())
