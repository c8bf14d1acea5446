"""The kernels of a module, each built once however many layers and programs dispatch it."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from vyrec.dialects import exec
from vyrec.dialects.buffer import Buffer, layout_of
from vyrec.dialects.locations import inherit, layer_of
from vyrec.dialects.module import Names
from vyrec.dialects.syntax import Op
from vyrec.passes.exec.erasing import erase_unused_kernels

Settings = Mapping[str, Attribute]


class Member(NamedTuple):
    """An op of a kernel, with the buffers of its operands by name, and those of its results."""

    kind: type[Op]
    settings: Settings
    reads: Mapping[str, SSAValue]
    writes: Sequence[SSAValue]


class KernelLibrary:
    def __init__(self, module: ModuleOp) -> None:
        self.module, self.names = module, Names(module)
        self.kernels: dict[Hashable, exec.KernelOp] = {}

    def dispatch(
        self,
        kind: type[Op],
        settings: Settings,
        reads: Mapping[str, SSAValue],
        writes: Sequence[SSAValue],
        origin: Operation | None = None,
    ) -> exec.DispatchOp:
        """A dispatch of the kernel that computes one `nn` op. `origin` is the op that this stands for."""
        return self.fused([Member(kind, settings, reads, writes)], 0, origin)

    def fused(self, members: Sequence[Member], root_at: int, origin: Operation | None) -> exec.DispatchOp:
        """The same for several ops. Only the last one's results are written; the others' buffers join the ops.

        Layers of one kind share their kernels, which are named after it.
        """
        layer = re.sub(r"\W", "_", layer_of(origin).rpartition(".")[2] if origin else "", flags=re.ASCII)
        inputs, root = inputs_of(members, root_at), members[root_at]
        if (kernel := self.kernels.get(key := (layer, root_at, *map(signature_in(members), members)))) is None:
            name = describe(root.kind, root.reads.get("weight", root.writes[0]))
            name = self.names.fresh(name if name.startswith(layer) else f"{layer}_{name}")
            body = kernel_body(members, inputs)
            kernel = self.kernels[key] = exec.KernelOp.of(None, sym_name=name, root_at=root_at, body=body)
            kernel.location = origin.location if origin else kernel.location
        reads = [buffer for _, buffer in inputs]
        return inherit(exec.DispatchOp.of(None, reads, members[-1].writes, callee=kernel.sym_name), origin)

    def unplaced(self) -> list[exec.KernelOp]:
        """The kernels that are not in the module yet."""
        return [kernel for kernel in self.kernels.values() if kernel.parent is None]

    def commit(self, replaced: Iterable[str] = ()) -> None:
        """Add the new kernels to the module, and erase the `replaced` ones that nothing dispatches any more."""
        self.module.body.block.add_ops(self.unplaced())
        erase_unused_kernels(self.module, set(replaced))


def inputs_of(members: Sequence[Member], root_at: int) -> list[tuple[str, SSAValue]]:
    """The root's come first. Ops that read one buffer under one name share an argument."""
    made = {buffer for member in members[:-1] for buffer in member.writes}
    reads = (item for member in (members[root_at], *members) for item in member.reads.items())
    return list(dict.fromkeys(item for item in reads if item[1] not in made))


def signature_in(members: Sequence[Member]) -> Callable[[Member], Hashable]:
    """Equal for the ops of equal kernels. Among several, it also tells which buffers are the same."""
    numbers = dict[SSAValue, int]()

    def signature(member: Member) -> Hashable:
        buffers = (*member.reads.values(), *member.writes)
        places = tuple(numbers.setdefault(buffer, len(numbers)) for buffer in buffers) if len(members) > 1 else ()
        return (
            member.kind,
            frozenset(member.settings.items()),
            tuple(member.reads),
            tuple(b.type for b in buffers),
            places,
        )

    return signature


def describe(kind: type[Op], buffer: SSAValue) -> str:
    """As `matmul_q4_k_2048x768`."""
    layout = layout_of(buffer)
    sizes = "x".join(str(size) for size in layout.shape if isinstance(size, int))
    return "_".join(filter(None, (kind.name.partition(".")[2], layout.format.name, sizes)))


def kernel_body(members: Sequence[Member], inputs: Sequence[tuple[str, SSAValue]]) -> Block:
    body, names = Block(), set[str]()

    def argument(name: str, like: SSAValue) -> SSAValue:
        value = body.insert_arg(like.type, len(body.args))
        value.name_hint = name = exec.unique_name(name, names)
        names.add(name)
        return value

    def tensor_in(buffer: SSAValue) -> Attribute:
        return Buffer(layout_of(buffer)).tensor

    reads = {item: exec.ReadOp.of(tensor_in(item[1]), argument(*item)) for item in inputs}
    body.add_ops(reads.values())
    made = dict[SSAValue, SSAValue]()
    for kind, settings, named, writes in members:
        operands = {name: made.get(buffer) or reads[name, buffer].result for name, buffer in named.items()}
        body.add_op(op := kind.of([*map(tensor_in, writes)], **operands, **settings))
        made.update(zip(writes, op.results, strict=True))
    for (name, _), result, buffer in zip(kind.get_irdl_definition().results, op.results, writes, strict=True):
        body.add_op(exec.WriteOp.of(None, result, argument(name, buffer)))
    return body
