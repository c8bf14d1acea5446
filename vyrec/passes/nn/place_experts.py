"""Offload the routed experts of some layers from a GPU to its `host`, or leave them `mapped` in the checkpoint.

Offloaded experts become a program of the nested module `@host`, which is compiled for `cpu`. From `stream_from` rows
on, the GPU computes them itself, from weights that are streamed to it. `batch` is the most tokens that a step takes.
The layers may be those of any program that shares the step's memory, such as a drafter.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.dialects import exec, nn
from vyrec.dialects.graph import Graph
from vyrec.dialects.locations import inherit, layer_number
from vyrec.dialects.module import HOST, configure, host_of, setting, symbols
from vyrec.dialects.syntax import Items
from vyrec.errors import CompileError, ConfigError
from vyrec.passes.exec.kernel_library import Names
from vyrec.passes.exec.sharing import sharing_with
from vyrec.passes.target import target_of
from vyrec.targets import Target, from_text

OF_TOKENS = ("tokens", "outputs", "segments")
"""The sizes that can be as large as a step."""


def stacks_of(moe: nn.MoeOp) -> list[nn.WeightOp]:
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


def added_to(host: ModuleOp, program: nn.ProgramOp) -> str:
    """The name by which to call it. Programs that have the same layer call one copy of its experts."""
    if (namesake := symbols(host).get(name := program.sym_name.data)) and namesake.is_structurally_equivalent(program):
        return name
    if namesake:
        program.sym_name = StringAttr(Names(host).fresh(name))
    host.body.block.add_op(program)
    return program.sym_name.data


def move_to_host(op: nn.NnOp, inputs: Sequence[str], host: ModuleOp, name: str, most_rows: int) -> None:
    """`inputs` are the operands that are sent to the host. Its others must be weights."""
    graph, inside = Graph(name, {str(nn.shape_of(op.result)[0]): most_rows}), dict[SSAValue, SSAValue]()
    for role, value in op.named_operands().items():
        if value is not None and isinstance(value.owner, nn.WeightOp):
            graph.block.add_op(value.owner.clone(inside))
        elif role in inputs and value is not None:
            inside[value] = graph.input(role, nn.tensor_of(value))
        elif value is not None:
            raise CompileError(f"layer {layer_number(op)} cannot run on the host: its {role} is not a weight")
    graph.block.add_op(op.clone(inside))
    name = added_to(host, graph.finish(y=inside[op.result]))
    uses, sent = list(op.result.uses), (getattr(op, role) for role in inputs)
    call = nn.OffloadOp.of(op.result.type, op.result, *sent, callee=name, rows=most_rows)
    Rewriter.insert_op(inherit(call, op), InsertPoint.after(op))
    for use in uses:
        use.operation.operands[use.index] = call.result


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

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not (self.host or self.mapped or self.batch):
            return
        is_cpu, step = target_of(op).is_host, step_in(op)
        if self.host if is_cpu else not set(self.mapped) <= set(self.host):
            raise ConfigError("place-experts: only a GPU has a host, and only a CPU can read mapped experts.")
        if min(self.stream_from, self.batch) < 0 or self.stream_from == 1 or self.batch > 1 << 16 or host_of(op):
            raise ConfigError("place-experts runs once, with stream_from from 2 up and a batch of at most 65,536.")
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
        host = new_host(module, cpu)
        for moe in moes:
            assert isinstance(program := moe.parent_op(), nn.ProgramOp)
            batch = program.largest["tokens"]
            most_rows = min(self.stream_from - 1, batch) if self.stream_from else batch
            move_to_host(moe, ("x", "tokens"), host, f"experts.{layer_number(moe)}", most_rows)
            for stack in stacks_of(moe):
                stack.place = StringAttr("streamed")
        needed = {op.loader for op in host.walk() if isinstance(op, nn.WeightOp)}
        host.body.block.add_ops(
            op.clone() for op in module.ops if isinstance(op, exec.LoaderOp) and op.sym_name in needed
        )
