"""A program as nodes that feed each other, before or after it becomes dispatches, and its equal layers folded."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from textwrap import shorten, wrap

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.irdl import OptionalDef

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer
from vyrec.dialects.locations import NUMBERED, layer_of
from vyrec.dialects.module import symbols
from vyrec.dialects.nn.tensor import show_shape
from vyrec.dialects.syntax import Op
from vyrec.driver.compiler.manifest.launches import condition_of

WEIGHTS = nn.WeightOp | nn.ConstantOp | exec.WeightOp | exec.ConstantOp
WIDTH = 40


@dataclass(eq=False)
class Node:
    lines: tuple[str, ...]
    sources: list["Node"] = field(default_factory=list)
    layer: int | None = None
    part: str = ""
    """As `moe` or `head`."""
    note: str = ""
    is_argument: bool = False


def show_type(value: SSAValue) -> str:
    tensor = value.type.tensor if isinstance(value.type, Buffer) else nn.tensor_of(value)
    return f"{tensor.format} {show_shape(tensor.shape)}"


def root_of(value: SSAValue) -> SSAValue:
    while isinstance(value.owner, nn.ViewOp | exec.ViewOp):
        value = value.owner.operands[0]
    return value


def show_attributes(op: Op) -> list[str]:
    shown = []
    for name, known in op.get_irdl_definition().properties.items():
        if (setting := op.settings().get(name)) not in (None, known.default_value):
            value = getattr(setting, "data", setting)
            shown.append(f"{name}={value:.4g}" if isinstance(value, float) else shorten(f"{name}={value}", 2 * WIDTH))
    return wrap(", ".join(shown), WIDTH)


class Flow:
    """Collects nodes in the order in which they run. Weights, and inputs that layers share, are lines of a node."""

    def __init__(self, program: nn.ProgramLike) -> None:
        self.nodes: list[Node] = []
        self.writers = defaultdict[SSAValue, list[Node]](list)
        self.inputs = dict[SSAValue, str](zip(program.body.block.args, program.inputs.data, strict=False))

    def add(
        self, op: Operation, ops: list[Op], reads: Mapping[str, SSAValue], writes: list[SSAValue], note: str
    ) -> None:
        numbered, part = NUMBERED.match(layer_of(op)), NUMBERED.sub("", layer_of(op))
        operands = (operand for inner in ops for operand in inner.get_irdl_definition().operands)
        optional = {name for name, kind in operands if isinstance(kind, OptionalDef)}
        weights, shared, sources = [], [], []
        for name, value in reads.items():
            if isinstance((root := root_of(value)).owner, WEIGHTS):
                weights.append(f"{root.name_hint or name}: {show_type(value)}")
            elif numbered and root in self.inputs:
                shared.append(self.inputs[root])
            else:
                if root in self.inputs and not self.writers[root]:
                    self.writers[root].append(self.argument(self.inputs[root], root, []))
                sources += self.writers[root]
        extras = [name for name in reads if name in optional and name not in shared]
        lines = (
            *wrap(f"{part}{': ' * bool(part)}" + " + ".join([*(inner.name for inner in ops), *extras]), WIDTH),
            *dict.fromkeys(line for inner in ops for line in show_attributes(inner)),
            *weights,
            *wrap(", ".join(shared), WIDTH),
            *(f"-> {show_type(value)}" for value in writes),
        )
        self.nodes.append(node := Node(lines, sources, int(numbered[1]) if numbered else None, part, note))
        for value in writes:
            self.writers[root_of(value)].append(node)

    def argument(self, name: str, value: SSAValue, sources: list[Node]) -> Node:
        self.nodes.append(Node((name, show_type(value)), sources, is_argument=True))
        return self.nodes[-1]

    def finish(self, names: tuple[str, ...], outputs: tuple[SSAValue, ...]) -> list[Node]:
        for name, value in zip(names, outputs, strict=True):
            self.argument(name, value, self.writers[root_of(value)])
        return self.nodes


def operands_of(op: Op) -> dict[str, SSAValue]:
    named = dict[str, SSAValue]()
    for name, given in op.named_operands().items():
        is_list = given is not None and not isinstance(given, SSAValue)
        named |= {f"{name} {at}": value for at, value in enumerate(given)} if is_list else {name: given}
    return {name: value for name, value in named.items() if value is not None}


def nodes_of_graph(program: nn.ProgramOp) -> list[Node]:
    flow, (*ops, output) = Flow(program), program.body.block.ops
    for op in ops:
        if isinstance(op, Op) and not isinstance(op, WEIGHTS | nn.CacheOp | nn.ViewOp):
            flow.add(op, [op], operands_of(op), list(op.results), "")
    return flow.finish(program.outputs.data, tuple(output.operands))


def nodes_of_dispatches(program: exec.ProgramOp, module: ModuleOp, sizes: Mapping[str, int]) -> list[Node]:
    """Of those that run at `sizes`."""
    flow, kernels = Flow(program), symbols(module)
    for op in dispatches_at(program, sizes):
        kernel = kernels[op.callee.data]
        assert isinstance(kernel, exec.KernelOp)
        reads = {
            name: op.operands[buffer.index]
            for name, buffer in kernel.buffers().items()
            if isinstance(buffer, BlockArgument) and buffer.index < len(op.reads)
        }
        flow.add(op, kernel.ops, reads, list(op.writes), f"@{op.callee.data}")
    return flow.finish(program.outputs.data, program.body.block.args[len(program.inputs.data) :])


def dispatches_at(program: exec.ProgramOp, sizes: Mapping[str, int]) -> list[exec.DispatchOp]:
    return [op for op in program.body.block.ops if isinstance(op, exec.DispatchOp) and condition_of(op).holds(sizes)]


def token_counts(program: exec.ProgramOp) -> dict[str, Mapping[str, int]]:
    """The sizes at which to draw a program, by a title. A GPU runs other kernels for a small batch than for prefill."""
    one, many = dict.fromkeys(program.largest, 1), program.largest
    one |= {size: most for size, most in many.items() if size == "page_entries"}  # An indexer needs a long context.
    if not set(dispatches_at(program, one)).isdisjoint(dispatches_at(program, many)):
        return {"": many}  # One list, in which only attention may have a twin.
    return {"for many tokens": many, "for one token": one}


@dataclass(frozen=True)
class Folding:
    groups: list[list[int]]
    """The numbers of layers that are alike."""
    shown: dict[Node, Node]
    """For each node, its like in the first layer of its group."""
    edges: list[tuple[Node, Node, bool]]
    """Between shown nodes: source, reader, and whether it leads back up, to a later repeat of a layer."""


def fold(nodes: list[Node]) -> Folding:
    layers, alike = defaultdict[int, list[Node]](list), defaultdict[tuple, list[int]](list)
    for node in nodes:
        if node.layer is not None:
            layers[node.layer].append(node)
    shown = {node: node for node in nodes}
    for number, members in layers.items():
        place = {node: at for at, node in enumerate(members)}
        group = alike[tuple((node.lines, node.part, *map(place.get, node.sources)) for node in members)]
        group.append(number)
        shown.update(zip(members, layers[group[0]], strict=True))
    order = {node: at for at, node in enumerate(nodes)}
    pairs = dict.fromkeys((shown[source], shown[node]) for node in nodes for source in node.sources)
    return Folding(list(alike.values()), shown, [(a, b, order[a] >= order[b]) for a, b in pairs])
