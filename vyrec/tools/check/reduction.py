"""Test reduction: a narrower program, or one layer. Kinds of layer, attributes, formats and ragged sizes stay."""

import math
from contextlib import suppress
from itertools import accumulate

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter
from xdsl.utils.exceptions import VerifyException

from vyrec.dialects import nn
from vyrec.dialects.locations import layer_of
from vyrec.dialects.module import configure
from vyrec.dialects.syntax import Int, Items, Op
from vyrec.dialects.text import verify
from vyrec.driver.compiler.manifest.programs import context_of
from vyrec.errors import CompileError
from vyrec.passes.nn.liveness import live_ops
from vyrec.tools.check.fewer_heads import with_fewer_heads
from vyrec.tools.check.layers import whole_layer
from vyrec.tools.check.reference_ir import programs_of
from vyrec.tools.check.sequences import Reach

HIDDEN, VOCABULARY, MLP, EXPERT, RANK, EXPERTS, HEADS = 96, 256, 160, 32, 64, 12, 4
HASHED = 101
"""About so many rows of its table stay for each head of Engram."""
INDEXER_HEADS = 12
"""With fewer, all would often be off at once, and ranks would tie at zero."""
INDEXERS = nn.IndexerOp | nn.PooledIndexerOp
KEEP_THEIR_SIZES = nn.ConstantOp | nn.RopeAnglesOp | nn.CompressorOp | INDEXERS | nn.StreamLogitsOp | nn.SinkhornOp


def size_of(program: nn.ProgramOp) -> int:
    """In its weights, and in its inputs of fixed size."""
    weights = [op.result for op in program.body.block.ops if isinstance(op, nn.WeightOp) and not op.below.data]
    shapes = map(nn.shape_of, (*weights, *program.body.block.args))
    return sum(math.prod(shape) for shape in shapes if isinstance(shape[0], int))


class Narrower:
    """Builds a narrow copy of a program. A layer decides the shapes of its weights; other ops follow the stream."""

    def __init__(self, program: nn.ProgramOp) -> None:
        self.program, self.ops = program, list(program.body.block.ops)
        weights = [op for op in self.ops if isinstance(op, nn.WeightOp)]
        self.unit = max(
            [32, *(format.weights for op in weights for format in (op.stored.format, nn.format_of(op.result)))]
        )
        self.sizes = dict[int, int]()
        sliced = {nn.shape_of(op.x)[1:] for op in self.ops if isinstance(op, nn.SliceOp)}
        for op in self.ops:
            if isinstance(op, nn.EmbedOp | nn.LmHeadOp):
                vocabulary, hidden = nn.shape_of(op.table if isinstance(op, nn.EmbedOp) else op.weight)
                self.sizes[vocabulary] = self.width(vocabulary, VOCABULARY)
                if isinstance(op, nn.LmHeadOp) or (hidden,) not in sliced:  # Or the table has a part for each layer.
                    self.sizes[hidden] = self.width(hidden, HIDDEN)
            elif isinstance(op, nn.RepeatOp):
                hidden, whole = nn.shape_of(op.x)[1], nn.shape_of(op.result)[1]
                self.sizes[whole] = whole // hidden * self.sizes.get(hidden, hidden)
            elif isinstance(op, nn.EngramGateOp):
                streams, hidden = nn.shape_of(op.gain)
                self.sizes[(streams + 1) * hidden] = (streams + 1) * self.sizes.get(hidden, hidden)
        self.body = Block(arg_types=[self.narrow(argument) for argument in program.body.block.args])
        self.twins = dict[SSAValue, SSAValue](zip(program.body.block.args, self.body.args, strict=True))
        self.weights = dict[tuple[SSAValue, nn.Shape], SSAValue]()
        self.projections, self.recurrent = dict[SSAValue, int](), dict[SSAValue, nn.Shape]()
        for op in self.ops:
            if isinstance(op, nn.RotaryAttentionOp):
                self.narrow_projections(op)
            elif isinstance(op, nn.DeltaRuleOp):
                self.recurrent |= with_fewer_heads(op, self.unit)
            elif isinstance(op, nn.IndexerOp | nn.WindowAttentionOp | nn.MlaLike) and op.query_input:
                self.project(op.query_input, self.width(nn.shape_of(op.query_input)[1], RANK))
            if isinstance(op, nn.IndexerOp) and not isinstance(op.keys.owner, nn.CompressorOp):
                self.project(op.keys, nn.shape_of(op.keys)[2])

    def width(self, size: int, wanted: int) -> int:
        """What does not fill a whole block stays."""
        return min(size, -(-wanted // self.unit) * self.unit + size % self.unit)

    def narrow(self, value: SSAValue) -> nn.Tensor:
        return nn.Tensor.of([self.sizes.get(size, size) for size in nn.shape_of(value)], nn.format_of(value))

    def heads(self, op: nn.SelfAttentionOp, queries: int, keys: int) -> tuple[int, int]:
        """The widths of fewer query heads and key heads. The former must still fill whole blocks."""
        head = nn.shape_of(op.x if len(nn.shape_of(op.x)) == 3 else op.angles)[2]
        sharing = min(queries // keys, HEADS)
        for few in range(min(keys, 2 * head), keys + 1, head):
            if sharing * few % math.gcd(queries, self.unit) == 0:
                return sharing * few, few
        return queries, keys

    def narrow_projections(self, op: nn.RotaryAttentionOp) -> None:
        queries, keys = self.heads(op, *(math.prod(nn.shape_of(x)[1:]) for x in (op.x, op.keys)))
        for value, width in ((op.x, queries), (op.keys, keys), (op.values, keys)):
            self.project(value, width)

    def project(self, value: SSAValue, width: int) -> None:
        """Give that width to the product from which a value is made, or a multiple if it is a part, as of a gate."""
        own = math.prod(nn.shape_of(value)[1:])
        while isinstance(maker := value.owner, Operation) and maker.operands and not isinstance(maker, nn.MatmulOp):
            value = maker.operands[0]
        self.projections[value] = width * max(math.prod(nn.shape_of(value)[1:]) // own, 1)

    def result_type(self, op: Operation, result: SSAValue) -> nn.Tensor:
        shape, format = nn.shape_of(result), nn.format_of(result)
        if result in self.recurrent:
            return nn.Tensor.of(self.recurrent[result], format)
        if result in self.projections:
            return nn.Tensor.of([shape[0], self.projections[result]], format)
        if isinstance(op, nn.ReshapeOp):
            size = math.prod(nn.shape_of(self.twins[op.x])[1:])
            return nn.Tensor.of([shape[0], size // math.prod(shape[2:]), *shape[2:]], format)
        if isinstance(op, nn.SliceOp) and len(shape) == 3:  # Of each head.
            return nn.Tensor.of([*nn.shape_of(self.twins[op.x])[:2], shape[2]], format)
        if not isinstance(op, nn.MatmulOp | nn.LmHeadOp):
            for operand in (operand for operand in op.operands if nn.shape_of(operand) == shape):
                return nn.Tensor.of(nn.shape_of(self.twins[operand]), format)
        return nn.tensor_of(result) if isinstance(op, KEEP_THEIR_SIZES) else self.narrow(result)

    def sparse_shapes(self, op: nn.CompressorOp | nn.IndexerOp | nn.WindowAttentionOp) -> dict[str, nn.Shape]:
        hidden = nn.shape_of(self.twins[op.x])[1]
        if isinstance(op, nn.CompressorOp):
            kept = {"offsets": nn.shape_of(op.offsets), "gain": nn.shape_of(op.gain)}
            return kept | dict.fromkeys(("value", "gate"), (nn.shape_of(op.value)[0], hidden))
        rank = nn.shape_of(self.twins[op.query_input])[1]
        if isinstance(op, nn.IndexerOp):
            heads = min(nn.shape_of(op.head_weights)[0], INDEXER_HEADS)
            return {"query": (heads * nn.shape_of(op.keys)[2], rank), "head_weights": (heads, hidden)}
        (heads,), (width,), (groups, outputs, inputs) = map(nn.shape_of, (op.sinks, op.kv_gain, op.group_output))
        if heads > HEADS and groups > 1 and HEADS // 2 * width % math.gcd(inputs, self.unit) == 0:
            heads, groups = (HEADS, 2) if 2 * outputs % nn.format_of(op.output).weights == 0 else (heads, groups)
        outputs = self.width(outputs, RANK)
        shapes: dict[str, nn.Shape] = {"query": (heads * width, rank), "kv": (width, hidden), "kv_gain": (width,)}
        grouped = {"group_output": (groups, outputs, heads * width // groups), "output": (hidden, groups * outputs)}
        return shapes | grouped | {"sinks": (heads,)}

    def weight_shapes(self, op: Operation) -> dict[str, nn.Shape]:
        if isinstance(op, nn.MatmulOp) and len(nn.shape_of(op.weight)) == 2:
            outputs, inputs = self.result_type(op, op.result).shape[1], nn.shape_of(self.twins[op.x])[1]
            return {"weight": (outputs, inputs)}
        if isinstance(op, nn.LookUpOp) and isinstance(hashing := self.twins[op.rows].owner, nn.NgramRowsOp):
            return {"table": (sum(hashing.counts.data), nn.shape_of(op.table)[1])}
        if isinstance(op, nn.MapOp) and isinstance((x := op.inputs[0]).owner, nn.MatmulOp):
            biases = (name for name, each in op.named_operands().items() if nn.shape_of(each) == nn.shape_of(x)[-1:])
            return dict.fromkeys(biases, nn.shape_of(self.twins[x])[-1:])
        if isinstance(op, nn.RmsNormOp | nn.LayerNormOp):
            return {name: nn.shape_of(self.twins[op.x])[-1:] for name in op.named_operands() if name != "x"}
        if isinstance(op, nn.CompressorOp | nn.IndexerOp | nn.WindowAttentionOp):
            return self.sparse_shapes(op)
        if isinstance(op, nn.PooledIndexerOp):
            hidden, rank = (nn.shape_of(self.twins[x])[1] for x in (op.x, op.query_input))
            (pool, width), heads = nn.shape_of(op.offsets), min(nn.shape_of(op.head_weights)[0], INDEXER_HEADS)
            of_keys: dict[str, nn.Shape] = {"key": (width, hidden), "gate": (width, hidden)}
            of_keys |= {"gain": (width,), "bias": (width,), "offsets": (pool, width)}
            return of_keys | {"query": (heads * width, rank), "head_weights": (heads, hidden)}
        if not isinstance(op, nn.MlpOp | nn.MoeOp | nn.GqaOp | nn.MlaLike):
            return {}
        hidden = nn.shape_of(self.twins[op.x])[1]
        match op:
            case nn.MlpOp():
                width = self.width(nn.shape_of(op.gate)[0], MLP)
                matrices = {"gate": (width, hidden), "up": (width, hidden), "down": (hidden, width)}
                return matrices | {"gate_bias": (width,), "up_bias": (width,)}
            case nn.MoeOp():
                (experts, width, _), rule = nn.shape_of(op.gate), op.rule
                a_group = max(EXPERTS // rule.groups, rule.top_k // rule.kept_groups + 1, rule.group_top + 1)
                experts, width = min(experts, a_group * rule.groups), self.width(width, EXPERT)
                stacks = dict.fromkeys(("gate", "up"), (experts, width, hidden)) | {"down": (experts, hidden, width)}
                return {**stacks, "router": (experts, hidden), "bias": (experts,), "expert_scales": (experts,)}
            case nn.GqaOp():
                queries, keys = self.heads(op, nn.shape_of(op.query)[0], nn.shape_of(op.key)[0])
                shapes = dict.fromkeys(("key", "value"), (keys, hidden))
                return shapes | {"query": (queries, hidden), "output": (hidden, queries)}
        (heads, latent, plain), rotated, value = (
            nn.shape_of(op.key_up),
            op.shared_width,
            nn.shape_of(op.value_up)[1],
        )
        heads = heads if HEADS * value % nn.format_of(op.output).weights else min(heads, HEADS)
        latent = self.width(latent, RANK)
        rank = self.width(nn.shape_of(op.query_down)[0], RANK) if op.query_down else hidden
        rank = nn.shape_of(self.twins[op.query_input])[1] if op.query_input else rank
        return {
            "query_down": (rank, hidden),
            "query_gain": (rank,),
            "query": (heads * (plain + rotated), rank),
            "kv_down": (latent + rotated, hidden),
            "kv_gain": (latent,),
            "key_up": (heads, latent, plain),
            "value_up": (heads, value, latent),
            "output": (hidden, heads * value),
        }

    def weight(self, op: nn.WeightOp, shape: nn.Shape) -> SSAValue:
        """One that was cut from among other rows still is. A computed one becomes stored: its loader has one size."""
        if (op.result, shape) not in self.weights:
            matrices, rows, width = (1, 1, *shape)[-3:]
            rows, width = (width, rows) if op.transposed.data else (rows, width)
            first = rows * bool(op.first_row.data)
            step = (first + rows) * bool(op.row_step.data)
            stored = nn.Tensor.of(
                [first + rows + step * (matrices - 1), width][len(shape) == 1 and not first :], op.stored.format
            )
            twin = op.but(nn.Tensor.of(shape, nn.format_of(op.result)), stored=stored, first_row=first, row_step=step)
            twin.loader = twin.inputs = None
            self.body.add_op(twin)
            self.weights[op.result, shape], twin.result.name_hint = twin.result, op.result.name_hint
        return self.weights[op.result, shape]

    def copy(self) -> nn.ProgramOp:
        for op in (op for op in self.ops if not isinstance(op, nn.WeightOp)):
            named = op.named_operands() if isinstance(op, Op) else {}
            shapes = {named[name]: shape for name, shape in self.weight_shapes(op).items()}
            for operand in op.operands:
                if isinstance(operand.owner, nn.WeightOp):
                    shape = self.recurrent.get(operand) or shapes.get(operand, self.narrow(operand).shape)
                    self.twins[operand] = self.weight(operand.owner, shape)
            if isinstance(op, nn.MoeOp) and op.table and isinstance(table := self.twins[op.table].owner, nn.WeightOp):
                table.below = Int(shapes[op.router][0])
            self.body.add_op(twin := op.clone(self.twins))
            if isinstance(twin, nn.SliceOp):
                twin.start = Int(twin.start.data * nn.shape_of(twin.x)[-1] // nn.shape_of(op.operands[0])[-1])
            if isinstance(twin, nn.NgramRowsOp):
                twin.counts = Items(tuple(min(count, HASHED + n) for n, count in enumerate(twin.counts.data)))
                twin.offsets = Items((0, *accumulate(twin.counts.data[:-1])))
            for result, new in zip(op.results, twin.results, strict=True):
                self.twins[result] = Rewriter.replace_value_with_new_type(new, self.result_type(op, result))
        for argument in self.program.body.block.args:
            self.twins[argument].name_hint = argument.name_hint
        return nn.ProgramOp.of(None, **self.program.settings(), body=self.body)


def narrowed(module: ModuleOp) -> ModuleOp:
    """A program whose ops tie their sizes in ways that are not known here keeps them all."""
    module = module.clone()
    for program in programs_of(module).values():
        with suppress(CompileError, VerifyException):
            verify(holder := ModuleOp([narrow := Narrower(program).copy()]))
            holder.body.block.detach_op(narrow)
            Rewriter.replace_op(program, narrow)
    # An indexer has a rank for each row of the context.
    reaches = [Reach.of(program, context_of(module) or 0) for program in programs_of(module).values()]
    if lengths := [min(r.selective + 2 * r.period, r.longest) for r in reaches if r.longest < math.inf]:
        configure(module, context=max(lengths))
    return module


def alone(module: ModuleOp, name: str, layer: str | None = None) -> ModuleOp:
    """One program. Given a layer, the others add nothing to the residual stream, and so fall away."""
    module = module.clone()
    for other in [op for op in module.ops if not isinstance(op, nn.ProgramOp) or op.sym_name.data != name]:
        Rewriter.erase_op(other)
    block = programs_of(module)[name].body.block
    for op in block.ops if layer is not None else ():
        is_other = layer_of(op) and whole_layer(layer_of(op)) != whole_layer(layer or "")
        if isinstance(op, nn.AddOp | nn.MixStreamsOp) and is_other:
            op.result.replace_all_uses_with(op.residual if isinstance(op, nn.AddOp) else op.x)
    *body, output = block.ops
    live = set(live_ops(output))
    for op in reversed(body):
        if op not in live:
            block.erase_op(op)
    return module
