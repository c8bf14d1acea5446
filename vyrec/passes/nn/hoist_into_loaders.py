"""Compute what depends on weights and constants alone once, while the model loads.

Each such value that the rest of a program reads becomes a weight of its own, which is then converted and packed as a
stored one is. Weights that are computed in the same way share an `exec.loader`.
"""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import Pure

from vyrec.dialects import exec, nn
from vyrec.dialects.module import Names, is_exact, setting, symbols
from vyrec.dialects.text import show
from vyrec.dialects.traversal import children
from vyrec.formats.catalogue import A8_FORMATS, F32
from vyrec.formats.encoding import Format
from vyrec.passes.nn.weight_formats import CONVERSIONS, format_after, must_keep_format

LEAVES = nn.WeightOp | nn.ConstantOp


def can_be_weight(value: SSAValue) -> bool:
    format = nn.format_of(value)
    return len(nn.shape_of(value)) <= 3 and not format.is_integer and format not in A8_FORMATS


def known_at_load(program: nn.ProgramOp) -> dict[Operation, bool]:
    """The ops on weights and constants, in order, and whether each takes work: a view of a stored weight takes none."""
    known = dict[Operation, bool]()
    for op in program.body.block.ops:
        if isinstance(op, LEAVES):
            if isinstance(op, nn.ConstantOp) or op.place.data == "held":
                known[op] = False
        elif isinstance(op, nn.NnOp) and len(op.results) == 1 and op.has_trait(Pure):
            sources = [known.get(x.owner) if isinstance(x.owner, Operation) else None for x in op.operands]
            if sources and None not in sources:
                known[op] = any(sources) or not isinstance(op, nn.ViewOp)
    return known


def ancestors(op: Operation, order: dict[Operation, int]) -> list[Operation]:
    """With the op itself, in the program's order."""
    found, waiting = {op}, [op]
    while waiting:
        fresh = {x.owner for x in waiting.pop().operands if isinstance(x.owner, Operation)} - found
        found |= fresh
        waiting += fresh
    return sorted(found, key=order.__getitem__)


class Hoister:
    def __init__(self, module: ModuleOp, is_converted: bool) -> None:
        self.is_converted = is_converted
        self.module, self.names, self.loaders = module, Names(module), dict[str, str]()

    def hoist_all(self) -> None:
        for program in children(self.module, nn.ProgramOp):
            self.hoist(program)

    def hoist(self, program: nn.ProgramOp) -> None:
        known = known_at_load(program)
        order, used = {op: number for number, op in enumerate(known)}, set[Operation]()
        # From the last op back, so that a value that only feeds a hoisted one needs no weight of its own.
        for op in reversed(known):
            if not op.results[0].uses:
                if known[op] or op in used:
                    Rewriter.erase_op(op)
            elif known[op] and can_be_weight(op.results[0]):
                used.update(ops := ancestors(op, order))
                Rewriter.replace_op(op, self.weight_for(ops))

    def weight_for(self, ops: list[Operation]) -> nn.WeightOp:
        result, weights = ops[-1].results[0], [op for op in ops if isinstance(op, nn.WeightOp)]
        sizes, size = {each: math.prod(nn.shape_of(each.result)) for each in weights}, math.prod(nn.shape_of(result))
        # The one that the result is a changed copy of, as far as sizes tell.
        main = max(weights, key=lambda weight: (sizes[weight] == size, sizes[weight]), default=None)
        type, (inputs, body) = nn.tensor_of(result), self.body_of(ops)
        if main and type.format is F32 and not isinstance(ops[-1], nn.ConvertOp) and not main.stored.format.is_integer:
            type = type.stored_as(self.format_for(result, nn.format_of(main.result)))
        named = {"source": main.source if main else "constants", "loader": self.loader_for(body)}
        weight = nn.WeightOp.of(type, stored=type.stored_as(F32), inputs=tuple(inputs), **named)
        weight.location = ops[-1].location
        result.name_hint = result.name_hint or (main.result.name_hint if main else None)
        return weight

    def format_for(self, value: SSAValue, before: Format) -> Format:
        *outer, width = nn.shape_of(value)
        if self.is_converted and outer and before.name in CONVERSIONS and width % before.weights == 0:
            return F32 if must_keep_format(value) else before
        return format_after(before, value, is_exact(self.module))

    def body_of(self, ops: list[Operation]) -> tuple[list[exec.Input], Block]:
        """The stored weights that the ops depend on, and a copy of the work on them."""
        inputs, body, inside = list[exec.Input](), Block(), dict[SSAValue, SSAValue]()

        def argument(weight: nn.WeightOp) -> SSAValue:
            inputs.append(exec.Input.of(weight))
            return body.insert_arg(weight.result.type, len(body.args))

        def copy(op: Operation) -> None:
            body.add_op(twin := op.clone(inside))
            twin.attributes.clear()
            twin.results[0].name_hint = None

        for op in ops:
            if not isinstance(op, nn.WeightOp):
                copy(op)
            elif op.inputs:
                earlier = exec.loader_of(op, symbols(self.module)).body.block
                inside.update(zip(earlier.args, [argument(each.weight) for each in exec.inputs_of(op)], strict=True))
                *work, end = earlier.ops
                for each in work:
                    copy(each)
                inside[op.result] = inside[end.operands[0]]
            elif self.is_converted and not must_keep_format(op.result):  # Only the result is to be rounded.
                inside[op.result] = argument(op.but(nn.tensor_of(op.result).stored_as(F32)))
            else:
                inside[op.result] = argument(op)
        body.add_op(nn.OutputOp.of(None, [inside[ops[-1].results[0]]]))
        return inputs, body

    def loader_for(self, body: Block) -> str:
        assert body.last_op
        loader = exec.LoaderOp.of(None, sym_name="", body=body)
        if (text := show(loader)) not in self.loaders:
            sizes = "x".join(map(str, nn.shape_of(body.last_op.operands[0])))
            self.loaders[text] = self.names.fresh(f"compute_{sizes}")
            loader.sym_name = StringAttr(self.loaders[text])
            Rewriter.insert_op(loader, InsertPoint.at_end(self.module.body.block))
        return self.loaders[text]


@dataclass(frozen=True)
class HoistIntoLoaders(ModulePass):
    name = "hoist-into-loaders"
    changes_results = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        Hoister(op, is_converted=False).hoist_all()


@dataclass(frozen=True)
class HoistIntoLoadersAgain(ModulePass):
    """Do the same for work that passes have added since `convert-weights`, and keep the formats that it chose."""

    name = "hoist-into-loaders-again"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        Hoister(op, is_converted=bool(setting(op, "weights"))).hoist_all()
