"""How a pass leaves a weight in its checkpoint, or moves an op from a GPU to its host."""

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.dialects import nn
from vyrec.dialects.graph import Graph
from vyrec.dialects.locations import inherit, layer_number
from vyrec.dialects.module import HOST, Names, configure, setting, symbols
from vyrec.dialects.syntax import Items
from vyrec.errors import CompileError, ConfigError
from vyrec.targets import Target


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
