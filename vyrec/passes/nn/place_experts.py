"""Offload the routed experts of some layers from a GPU to its `host`, or leave them `mapped` in the checkpoint.

Offloaded experts become a program of the nested module `@host`, which is compiled for `cpu`. The GPU still routes, and
adds up their outputs. From `stream_from` rows on it computes them too, from weights that are streamed to it. `hot`
lists the experts that it keeps and always computes: equally many for each layer of `host`, one layer after another.

`batch` is the most tokens that a step takes. The layers may be those of any program that shares the step's memory, such
as a drafter.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import Rewriter

from vyrec.dialects import exec, nn
from vyrec.dialects.locations import inherit, layer_number
from vyrec.dialects.module import host_of
from vyrec.dialects.syntax import Items
from vyrec.dialects.traversal import children, descendants
from vyrec.errors import CompileError, ConfigError
from vyrec.passes.exec.sharing import sharing_with, step_in
from vyrec.passes.nn.decompose.layers import route
from vyrec.passes.nn.offloading import leave_mapped, move_to_host, new_host
from vyrec.passes.patterns import rewrite_graphs
from vyrec.passes.target import target_of
from vyrec.targets import from_text

OF_TOKENS = ("tokens", "outputs", "segments")
"""The sizes that can be as large as a step."""
STACKS = ("gate", "up", "down")


def stacks_of(moe: nn.MoeOp | nn.ExpertsOp) -> list[nn.WeightOp]:
    stacks = [stack.owner for stack in (moe.gate, moe.up, moe.down) if stack.has_one_use()]
    if len(weights := [stack for stack in stacks if isinstance(stack, nn.WeightOp)]) < 3:
        raise CompileError(f"the experts of layer {layer_number(moe)} cannot be placed: they are not its own weights")
    return weights


@dataclass
class PartExperts(RewritePattern):
    """Parts the experts of `layers` from their routing, and lists them in `found`."""

    layers: Collection[nn.MoeOp]
    found: list[nn.ExpertsOp]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if isinstance(op, nn.MoeOp) and op in self.layers:
            routing, (tokens, hidden) = route(rewriter, op), nn.shape_of(op.result)
            type = nn.Tensor.of([tokens, op.top_k.data, hidden])
            gating = {"limit": op.limit, "activation": op.activation}
            experts = nn.ExpertsOp.of(type, op.x, routing.experts, op.gate, op.up, op.down, **gating)
            self.found.append(experts)
            rewriter.replace(op, [experts, nn.CombineOp.of(op.result.type, experts.result, routing.result)])


def picked(stack: nn.WeightOp, picks: Sequence[int], place: str) -> nn.WeightOp:
    count, *matrix = nn.shape_of(stack.result)
    type = nn.Tensor.of([len(picks), *matrix], nn.format_of(stack.result))
    part = stack.but(type, picks=tuple(picks), out_of=count, place=place)
    part.result.name_hint = stack.result.name_hint
    return part


def keep_hot(call: nn.OffloadOp, hot: Sequence[int]) -> None:
    """Leaves the host, and the streamed stacks, only the other experts."""
    experts, (combine,) = call.y.owner, (use.operation for use in call.result.uses)
    assert isinstance(experts, nn.ExpertsOp) and isinstance(combine, nn.CombineOp)
    stacks, count, layer = stacks_of(experts), nn.shape_of(experts.gate)[0], layer_number(experts)
    order = [*hot, *(expert for expert in range(count) if expert not in hot)]
    if sorted(order) != list(range(count)) or len(hot) == count:
        raise ConfigError(
            f"place-experts: `hot` must name some of layer {layer}'s experts 0 to {count - 1}, each once."
        )
    if any(stack.g_idx.data == "scattered" for stack in stacks):
        raise ConfigError(f"place-experts: the experts of layer {layer} are in act-order. Leave `hot` out.")
    values = tuple(float(order.index(expert)) for expert in range(count))
    ranks = nn.ConstantOp.of(nn.Tensor.of([count]), values=values, ranks_of=call.callee)
    split = nn.SplitExpertsOp.of([experts.experts.type] * 3, experts.experts, ranks.result, hot=len(hot))
    added, outputs = list[Operation]([ranks, split]), list[SSAValue]()
    for numbers, picks, place in ((split.result, hot, "held"), (split.cold, order[len(hot) :], "streamed")):
        parts = {role: picked(stack, picks, place) for role, stack in zip(STACKS, stacks, strict=True)}
        part = experts.but(experts=numbers, **{role: stack.result for role, stack in parts.items()})
        added += *parts.values(), part
        outputs.append(part.result)
    offload = call.but(y=outputs[1], experts=split.on_host)
    sums = outputs[0], offload.result, split.result, combine.weights
    added += offload, nn.CombineSplitOp.of(combine.result.type, *sums, hot=len(hot))
    Rewriter.replace_op(combine, [inherit(op, combine) for op in added])
    for op in (call, experts, *stacks):
        Rewriter.erase_op(op)


def layers_among(moes: Sequence[nn.MoeOp], numbers: Collection[int]) -> list[nn.MoeOp]:
    if lacking := set(numbers).difference(map(layer_number, moes)):
        raise ConfigError(f"place-experts: layer {min(lacking)} has no routed experts.")
    return [moe for moe in moes if layer_number(moe) in numbers]


@dataclass(frozen=True)
class PlaceExperts(ModulePass):
    name = "place-experts"

    host: tuple[int, ...] = ()
    mapped: tuple[int, ...] = ()
    cpu: str = "cpu"
    stream_from: int = 0
    batch: int = 0
    hot: tuple[int, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not (self.host or self.mapped or self.batch or self.hot):
            return
        is_cpu, step = target_of(op).is_host, step_in(op)
        if self.host if is_cpu else not set(self.mapped) <= set(self.host):
            raise ConfigError("place-experts: only a GPU has a host, and only a CPU can read mapped experts.")
        if min(self.stream_from, self.batch) < 0 or self.stream_from == 1 or self.batch > 1 << 16 or host_of(op):
            raise ConfigError("place-experts runs once, with stream_from from 2 up and a batch of at most 65,536.")
        if self.hot and (not self.host or len(self.hot) % len(self.host)):
            raise ConfigError("place-experts: `hot` must list equally many experts for each layer of `host`.")
        programs = sharing_with(step)
        for program in programs if self.batch else ():
            # A second program shares the step's arena, but does too little work to gain from a larger batch.
            batch = self.batch if program is step else min(self.batch, program.largest.get("tokens", 0))
            bounds = ((size, batch if size in OF_TOKENS else most) for size, most in program.largest.items())
            program.bounds = Items(tuple(bounds))
        moes = [moe for program in programs for moe in children(program, nn.MoeOp)]
        for moe in layers_among(moes, self.mapped):
            for stack in stacks_of(moe):
                leave_mapped(stack)
        if self.host:
            self.add_host(op, layers_among(moes, self.host))

    def add_host(self, module: ModuleOp, moes: list[nn.MoeOp]) -> None:
        if not (cpu := from_text(self.cpu)).is_host:
            raise ConfigError(f"place-experts: the host must be a CPU, not {self.cpu}.")
        host, count = new_host(module, cpu), len(self.hot) // len(self.host)
        hot = {layer: self.hot[place * count :][:count] for place, layer in enumerate(self.host)}
        rewrite_graphs(module, PartExperts(moes, found := list[nn.ExpertsOp]()))
        for experts in found:
            program = experts.parent_op()
            assert isinstance(program, nn.ProgramOp)
            batch, layer, stacks = program.largest["tokens"], layer_number(experts), stacks_of(experts)
            most_rows = min(self.stream_from - 1, batch) if self.stream_from else batch
            call = move_to_host(experts, {"x": "x", "experts": "experts"}, host, f"experts.{layer}", most_rows, STACKS)
            for stack in stacks:
                stack.place = StringAttr("streamed")
            if count:
                keep_hot(call, hot[layer or 0])
        needed = {op.loader for op in descendants(host, nn.WeightOp)}
        host.body.block.add_ops(op.clone() for op in children(module, exec.LoaderOp) if op.sym_name in needed)
