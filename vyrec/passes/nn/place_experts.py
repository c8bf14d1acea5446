"""Offload the routed experts of some layers from a GPU to its `host`, or leave them `mapped` in the checkpoint.

Offloaded experts become a program of the nested module `@host`, which is compiled for `cpu`. The GPU still routes, and
adds up their outputs. From `stream_from` rows on it computes them too, from weights that are streamed to it. `hot`
lists the experts that it keeps and always computes: equally many for each layer of `host`, one layer after another.

`batch` is the most tokens that a step takes. The layers may be those of any program that shares the step's memory, such
as a drafter.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.dialects import exec, nn
from vyrec.dialects.graph import Graph
from vyrec.dialects.locations import inherit, layer_number
from vyrec.dialects.module import HOST, configure, host_of, setting, symbols
from vyrec.dialects.syntax import Items
from vyrec.errors import CompileError, ConfigError
from vyrec.passes.exec.kernel_library import Names
from vyrec.passes.exec.sharing import sharing_with
from vyrec.passes.nn.decompose.layers import route
from vyrec.passes.patterns import rewrite_graphs
from vyrec.passes.target import target_of
from vyrec.targets import Target, from_text

OF_TOKENS = ("tokens", "outputs", "segments")
"""The sizes that can be as large as a step."""
STACKS = ("gate", "up", "down")


def stacks_of(moe: nn.MoeOp | nn.ExpertsOp) -> list[nn.WeightOp]:
    stacks = [stack.owner for stack in (moe.gate, moe.up, moe.down) if stack.has_one_use()]
    if len(weights := [stack for stack in stacks if isinstance(stack, nn.WeightOp)]) < 3:
        raise CompileError(f"the experts of layer {layer_number(moe)} cannot be placed: they are not its own weights")
    return weights


def leave_mapped(weight: nn.WeightOp) -> None:
    """It keeps its stored values, whatever `vyrec.weights` asks for."""
    if weight.inputs:
        raise ConfigError(
            f"{weight.source.data} is computed at load, by an adapter or a pass, so it cannot be read in place from "
            "its file. Give the model more memory, use smaller --weights, or save a checkpoint with the change merged."
        )
    tensor, scales = nn.tensor_of(weight.result), weight.scales
    starts_inside = scales and any(scales.lead(weight.stored.shape, start) for start in weight.starts(tensor.shape))
    if weight.transposed.data or starts_inside:
        raise CompileError(f"{weight.source.data} cannot be read in place, so the model must fit in memory")
    if scales and not scales.can_be_mapped:
        raise ConfigError(
            f"{weight.source.data} has zero points or is in act-order, so it cannot be read in place from its file. "
            "Give the model more memory, or use it as symmetric compressed-tensors, NVFP4 or GGUF."
        )
    format = weight.lossless_formats(tensor.shape)[0] if scales else weight.stored.format
    Rewriter.replace_value_with_new_type(weight.result, tensor.stored_as(format))
    weight.place, weight.panels = StringAttr("mapped"), Items(())


def new_host(module: ModuleOp, cpu: Target) -> ModuleOp:
    module.body.block.add_op(host := ModuleOp([], sym_name=StringAttr(HOST)))
    configure(host, target=cpu, precision=setting(module, "precision"))
    return host


def added_to(host: ModuleOp, program: nn.ProgramOp, twins: Mapping[str, nn.WeightOp]) -> str:
    """The name by which to call it. Programs that have the same layer call one copy of its experts."""

    def named(name: str) -> str:
        program.sym_name = StringAttr(name)
        for role, weight in twins.items():
            weight.twin = StringAttr(f"{name}.{role}")
        return name

    if namesake := symbols(host).get(name := named(program.sym_name.data)):
        if namesake.is_structurally_equivalent(program):
            return name
        name = named(Names(host).fresh(name))
    host.body.block.add_op(program)
    return name


def move_to_host(
    op: nn.NnOp, inputs: Mapping[str, str], host: ModuleOp, name: str, most_rows: int, twins: Sequence[str] = ()
) -> nn.OffloadOp:
    """`inputs` are the operands that are sent to the host, with their names in `nn.offload`. Others must be weights.

    The GPU is to fill those among `twins` from the host's.
    """
    graph, inside = Graph(name, {str(nn.shape_of(op.result)[0]): most_rows}), dict[SSAValue, SSAValue]()
    weights = dict[str, nn.WeightOp]()
    for role, value in op.named_operands().items():
        if value is not None and isinstance(value.owner, nn.WeightOp):
            graph.block.add_op(weights.setdefault(role, value.owner.clone(inside)))
        elif role in inputs and value is not None:
            inside[value] = graph.input(role, nn.tensor_of(value))
        elif value is not None:
            raise CompileError(f"layer {layer_number(op)} cannot run on the host: its {role} is not a weight")
    graph.block.add_op(op.clone(inside))
    name = added_to(host, graph.finish(y=inside[op.result]), {role: weights[role] for role in twins})
    for role in twins:
        getattr(op, role).owner.twin = weights[role].twin
    uses, sent = list(op.result.uses), {operand: getattr(op, role) for role, operand in inputs.items()}
    call = nn.OffloadOp.of(op.result.type, y=op.result, **sent, callee=name, rows=most_rows)
    Rewriter.insert_op(inherit(call, op), InsertPoint.after(op))
    for use in uses:
        use.operation.operands[use.index] = call.result
    return call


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


def step_in(module: ModuleOp) -> nn.ProgramOp:
    if not isinstance(step := symbols(module).get("step"), nn.ProgramOp):
        raise CompileError("only a whole model can be placed, and there is no nn.program @step")
    return step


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
        moes = [moe for program in programs for moe in program.body.block.ops if isinstance(moe, nn.MoeOp)]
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
            assert isinstance(program := experts.parent_op(), nn.ProgramOp)
            batch, layer, stacks = program.largest["tokens"], layer_number(experts), stacks_of(experts)
            most_rows = min(self.stream_from - 1, batch) if self.stream_from else batch
            call = move_to_host(experts, {"x": "x", "experts": "experts"}, host, f"experts.{layer}", most_rows, STACKS)
            for stack in stacks:
                stack.place = StringAttr("streamed")
            if count:
                keep_hot(call, hot[layer or 0])
        needed = {op.loader for op in host.walk() if isinstance(op, nn.WeightOp)}
        host.body.block.add_ops(
            op.clone() for op in module.ops if isinstance(op, exec.LoaderOp) and op.sym_name in needed
        )
