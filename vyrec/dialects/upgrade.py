"""Brings what earlier releases stored up to date: ops in IR text, and the names of passes.

Text is parsed with the old ops' syntax, which includes today's. Each such op is then spelt in today's ops, so nothing
else in the compiler sees one.
"""

from collections.abc import Callable
from typing import Any, cast

from xdsl.dialects.builtin import DenseArrayBase, ModuleOp, StringAttr, i32
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, opt_prop_def, prop_def, result_def
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.dialects import exec, loop, nn, vec
from vyrec.dialects.emitter import Value
from vyrec.dialects.functions import gated
from vyrec.dialects.locations import inherit
from vyrec.dialects.nn.base import OPTIONAL_OPERANDS
from vyrec.dialects.shortcuts import SEGMENTS, segment_sizes
from vyrec.dialects.syntax import Flag, Int, Items, Op, Real
from vyrec.formats.catalogue import FORMATS, U32

ON_GRAPHS = ("fuse-swiglu", "fuse-residual", "fuse-rope")
ON_DISPATCHES = ("fuse-prologues", "fuse-combine", "fuse-routing", "fuse-mixing")
PASS_NAMES = dict.fromkeys(ON_GRAPHS + ON_DISPATCHES, "fuse-kernels")
PASS_NAMES |= {
    "fuse-convert": "fold-convert",
    "specialise-for-few": "specialise-for-decode",
    "halve-activations": "cast-activations",
    "skip-choosing": "skip-indexer",
}
DOT_KINDS = {"quads": "dot4", "signed_quads": "signed_dot4", "signed_squares": "mmla", "pairs": "maddubs"}
OP_NAMES = {
    "nn.attention_parts": "nn.attention_splits",
    "nn.join_parts": "nn.merge_splits",
    "nn.rank": "nn.indexer_scores",
    "nn.choose_rows": "nn.top_k_indices",
    "vec.pair_halves": "vec.pack_f16",
    "vec.fma_halves": "vec.fma_f16",
}
SETTING_NAMES = dict.fromkeys(("nn.cache", "exec.cache"), {"trail": "sliding"})
SETTING_NAMES |= dict.fromkeys(("nn.program", "exec.program"), {"trails": "sliding_caches"})
"""By the name of their op."""
GROWN_OPS = (nn.MoeOp, nn.RouteOp, nn.AttentionOp, nn.AttentionSplitsOp, nn.RotaryAttentionOp, nn.OffloadOp, loop.DotOp)
"""They have gained optional operands, after those that they had."""
MATMUL_NEEDS = {
    "gate_bias": "gate",
    "limit": "gate",
    "gain": "eps",
    "eps": "prepare",
    "routing_bias": "logits",
    "logits": "routing",
    "routing": "logits",
    "shares": "experts",
    "streams": "mixing",
    "mixing": "streams",
}
"""What each operand or setting of the old `nn.matmul` cannot go without."""


def pass_name(name: str) -> str:
    """Of the pass that does the named one's work today."""
    return PASS_NAMES.get(name, name)


def placement(place: dict[str, Any]) -> dict[str, Any]:
    """Of a pass, as its `before`, `after` or `level`. One that stood beside a fusion of graphs still gets graphs."""
    if place.get("before") in ON_GRAPHS or place.get("after") in ON_GRAPHS:
        return {"before": "quantise-activations"}
    return {side: name and pass_name(name) for side, name in place.items()}


class Speller:
    """Inserts today's ops before an old one."""

    def __init__(self, old: Op) -> None:
        self.old, self.root = old, cast(Op | None, None)

    def add(self, op: Op) -> SSAValue:
        Rewriter.insert_op(inherit(op, self.old), InsertPoint.before(self.old))
        return op.results[0]

    def add_root(self, op: Op) -> SSAValue:
        self.root = op
        return self.add(op)

    def map(self, function: Callable[..., Value], x: SSAValue, *others: SSAValue | None) -> SSAValue:
        """`x` itself, if one of the `others` is not given."""
        if None in others:
            return x
        return self.add(nn.MapOp.applying(function, wide(x), x, *filter(None, others)))

    def scale_and_add(self, y: SSAValue, scale: Real, residual: SSAValue | None) -> SSAValue:
        y = y if scale.data == 1 else self.map(lambda y: y * scale.data, y)
        return self.map(lambda y, residual: residual + y, y, residual)


def wide(value: SSAValue) -> nn.Tensor:
    return nn.Tensor.of(nn.shape_of(value))


class OldOp(Op):
    result = result_def(nn.Tensor)

    def spell(self, s: Speller) -> SSAValue:
        """Insert the ops that it stands for, and give their result."""
        raise NotImplementedError

    def kept(self, kind: type[Op]) -> dict[str, Any]:
        """Those of its operands and settings that `kind` has."""
        definition = kind.get_irdl_definition()
        names = {*definition.properties, *(name for name, _ in definition.operands)}
        return {name: value for name, value in (self.named_operands() | self.settings()).items() if name in names}

    def needs(self, name: str, other: str) -> None:
        given = self.named_operands() | self.settings()
        self.require(given.get(name) is None or given.get(other), f"{name} needs {other}")


@irdl_op_definition
class OldMatmul(OldOp):
    name = "nn.matmul"
    x = operand_def(nn.Tensor)
    weight = operand_def(nn.Tensor)
    bias = opt_operand_def(nn.Tensor)
    gate = opt_operand_def(nn.Tensor)
    gate_bias = opt_operand_def(nn.Tensor)
    order = opt_operand_def(nn.Tensor)
    runs = opt_operand_def(nn.Tensor)
    residual = opt_operand_def(nn.Tensor)
    experts = opt_operand_def(nn.Tensor)
    gain = opt_operand_def(nn.Tensor)
    shares = opt_operand_def(nn.Tensor)
    logits = opt_operand_def(nn.Tensor)
    routing_bias = opt_operand_def(nn.Tensor)
    streams = opt_operand_def(nn.Tensor)
    mixing = opt_operand_def(nn.Tensor)
    scale = prop_def(Real, default_value=Real(1.0))
    precise = prop_def(Flag, default_value=Flag(False))
    prepare = opt_prop_def(StringAttr)
    eps = opt_prop_def(Real)
    routing = opt_prop_def(Items)
    limit = opt_prop_def(Real)
    irdl_options = OPTIONAL_OPERANDS

    def spell(self, s: Speller) -> SSAValue:
        for name, other in MATMUL_NEEDS.items():
            self.needs(name, other)
        named = self.kept(nn.MatmulOp) | {"x": self._input(s), "experts": self._experts(s)}
        *rows, outputs = nn.shape_of(self.result)
        rows = list(nn.shape_of(self.shares)) if self.shares else rows
        type = nn.Tensor.of([*rows, nn.shape_of(self.weight)[-2] if self.streams else outputs])
        y = s.map(lambda y, bias: y + bias, s.add_root(nn.MatmulOp.of(type, **named)), self.bias)
        if self.gate:
            gate = s.add(nn.MatmulOp.of(type, **named | {"weight": self.gate}))
            gate = s.map(lambda y, bias: y + bias, gate, self.gate_bias)
            y = s.map(lambda up, gate: gated(gate, up, self.limit), y, gate)
        if self.shares:
            y = s.add(nn.CombineOp.of(nn.Tensor.of([rows[0], type.shape[-1]]), y, self.shares))
        y = s.scale_and_add(y, self.scale, self.residual)
        return s.add(nn.MixStreamsOp.of(self.result.type, self.streams, y, self.mixing)) if self.streams else y

    def _input(self, s: Speller) -> SSAValue:
        if self.prepare is None:
            return self.x
        self.require(self.prepare.data in FORMATS, f"prepare is '{self.prepare.data}', which is no format")
        type = wide(self.x).stored_as(FORMATS[self.prepare.data])
        return s.add(
            nn.RmsNormOp.of(type, self.x, self.gain, eps=self.eps) if self.eps else nn.ConvertOp.of(type, self.x)
        )

    def _experts(self, s: Speller) -> SSAValue | None:
        if self.logits is None or self.routing is None:
            return self.experts
        self.require(not self.experts, "takes only one of order, experts and logits")
        is_whole = list(map(type, self.routing.data)) == [int, str, int, int, int]
        self.require(is_whole, 'logits need a routing such as [6, "softmax", 1, 1, 1]')
        rule = nn.Rule(*self.routing.data)
        weights = nn.Tensor.of([nn.shape_of(self.logits)[0], rule.top_k])
        s.add(
            route := nn.RouteOp.of([weights, weights.stored_as(U32)], self.logits, self.routing_bias, **rule._asdict())
        )
        return route.experts


@irdl_op_definition
class OldSwiglu(OldOp):
    name = "nn.swiglu"
    gate = operand_def(nn.Tensor)
    up = operand_def(nn.Tensor)
    limit = opt_prop_def(Real)

    def spell(self, s: Speller) -> SSAValue:
        return s.map(lambda gate, up: gated(gate, up, self.limit), self.gate, self.up)


@irdl_op_definition
class OldCombine(OldOp):
    name = "nn.combine"
    outputs = operand_def(nn.Tensor)
    weights = operand_def(nn.Tensor)
    residual = opt_operand_def(nn.Tensor)
    scale = prop_def(Real, default_value=Real(1.0))

    def spell(self, s: Speller) -> SSAValue:
        y = s.add_root(nn.CombineOp.of(wide(self.result), self.outputs, self.weights))
        return s.scale_and_add(y, self.scale, self.residual)


class OldWrite(OldOp):
    x = operand_def(nn.Tensor)
    cache = operand_def(nn.Tensor)
    pairs = prop_def(StringAttr, default_value=StringAttr("adjacent"))
    eps = opt_prop_def(Real)
    leading = prop_def(Flag, default_value=Flag(False))
    irdl_options = OPTIONAL_OPERANDS

    def spell_as(self, s: Speller, kind: type[Op]) -> SSAValue:
        self.needs("gain", "eps")
        x, given = self.x, self.named_operands()
        if given["angles"] or self.eps:
            before = nn.RopeOp if given["angles"] else nn.RmsNormOp
            x = s.add(before.of(wide(x), **self.kept(before)))
        return s.add_root(kind.of(self.result.type, **self.kept(kind) | {"x": x}))


@irdl_op_definition
class OldCacheWrite(OldWrite):
    name = "nn.cache_write"
    positions = operand_def(nn.Tensor)
    tables = operand_def(nn.Tensor)
    pages = operand_def(nn.Tensor)
    angles = opt_operand_def(nn.Tensor)
    gain = opt_operand_def(nn.Tensor)
    ratio = prop_def(Int, default_value=Int(1))

    def spell(self, s: Speller) -> SSAValue:
        return self.spell_as(s, nn.CacheWriteOp)


@irdl_op_definition
class OldTrailWrite(OldWrite):
    name = "nn.trail_write"
    places = operand_def(nn.Tensor)
    slots = operand_def(nn.Tensor)
    angles = opt_operand_def(nn.Tensor)
    gain = opt_operand_def(nn.Tensor)

    def spell(self, s: Speller) -> SSAValue:
        return self.spell_as(s, nn.SlidingWriteOp)


@irdl_op_definition
class OldSparseAttention(OldOp):
    name = "nn.sparse_attention"
    query = operand_def(nn.Tensor)
    positions = operand_def(nn.Tensor)
    recent = opt_operand_def(nn.Tensor)
    places = opt_operand_def(nn.Tensor)
    slots = opt_operand_def(nn.Tensor)
    rows = opt_operand_def(nn.Tensor)
    tables = opt_operand_def(nn.Tensor)
    pages = opt_operand_def(nn.Tensor)
    chosen = opt_operand_def(nn.Tensor)
    rope_query = opt_operand_def(nn.Tensor)
    rope_keys = opt_operand_def(nn.Tensor)
    sinks = opt_operand_def(nn.Tensor)
    angles = opt_operand_def(nn.Tensor)
    scale = prop_def(Real)
    window = opt_prop_def(Int)
    ratio = prop_def(Int, default_value=Int(1))
    pool = prop_def(Int, default_value=Int(1))
    block = prop_def(Int, default_value=Int(1))
    pairs = prop_def(StringAttr, default_value=StringAttr("adjacent"))
    irdl_options = OPTIONAL_OPERANDS

    def spell(self, s: Speller) -> SSAValue:
        y = s.add_root(nn.SparseAttentionOp.of(wide(self.result), **self.kept(nn.SparseAttentionOp)))
        return s.add(nn.RopeOp.of(y.type, y, self.angles, pairs=self.pairs, back=True)) if self.angles else y


OLD_OPS: dict[str, type[Operation]] = {
    kind.name: kind for kind in (OldMatmul, OldSwiglu, OldCombine, OldCacheWrite, OldTrailWrite, OldSparseAttention)
}
CURRENT_OPS = {kind.name: kind for kind in nn.NN.operations if issubclass(kind, Op)}


def is_generic_and_current(op: OldOp) -> bool:
    """MLIR's generic form spells out a count for each operand, so it shows which release printed it."""
    if SEGMENTS not in (definition := op.get_irdl_definition()).properties:
        return False
    return len(op.properties.get(SEGMENTS, ())) != len(definition.operands)  # type: ignore[arg-type]


def add_absent_operands(op: Op) -> None:
    """The generic form of an earlier release has no count for the optional operands that came later."""
    stored = op.properties.get(SEGMENTS, segment_sizes((1,) * len(op.operands)))  # With one optional, it had none.
    if isinstance(stored, DenseArrayBase) and stored.elt_type == i32:
        sizes = tuple(map(int, stored.iter_values()))
        op.properties[SEGMENTS] = segment_sizes(sizes + (0,) * (len(op.get_irdl_definition().operands) - len(sizes)))


def upgrade(module: ModuleOp) -> None:
    """Of one that was parsed with `OLD_OPS`."""
    ops = list(module.walk())
    for dot in (op for op in ops if isinstance(op, vec.DotOp)):
        if isinstance(kind_name := dot.properties.get("kind"), StringAttr) and kind_name.data in DOT_KINDS:
            dot.kind = StringAttr(DOT_KINDS[kind_name.data])
    for op in (op for op in ops if isinstance(op, GROWN_OPS)):
        add_absent_operands(op)
    for old in (op for op in ops if isinstance(op, OldOp)):
        if old.name in CURRENT_OPS and is_generic_and_current(old):
            kind = CURRENT_OPS[old.name]
            known = kind.get_irdl_definition().properties
            settings = {name: value for name, value in old.properties.items() if name in known}
            current = kind.create(operands=old.operands, result_types=old.result_types, properties=settings)
            current.attributes = old.attributes
            Rewriter.replace_op(old, inherit(current, old))
            continue
        old.verify()
        kernel = old.parent_op()
        was_alone = isinstance(kernel, exec.KernelOp) and len(kernel.ops) == 1
        result = old.spell(speller := Speller(old))
        if result.type != old.result.type:
            result = Rewriter.replace_value_with_new_type(result, old.result.type)
        result.name_hint, result.owner.attributes = old.result.name_hint, old.attributes  # type: ignore[union-attr]
        Rewriter.replace_op(old, [], [result])
        if isinstance(kernel, exec.KernelOp) and speller.root and was_alone:
            kernel.root_at = Int(kernel.ops.index(speller.root))
