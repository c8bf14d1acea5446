"""The kernels of a module, each built once however many layers and programs dispatch it."""

import re
from collections.abc import Hashable, Mapping, Sequence
from itertools import count

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from vyrec.dialects import exec
from vyrec.dialects.buffer import Buffer, layout_of
from vyrec.dialects.module import symbols
from vyrec.dialects.origins import inherit, layer_of
from vyrec.dialects.syntax import Op

Settings = Mapping[str, Attribute]


class Names:
    """Gives out symbol names that a module does not have yet."""

    def __init__(self, module: ModuleOp) -> None:
        self.taken = set(symbols(module))

    def fresh(self, stem: str) -> str:
        numbered = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
        self.taken.add(name := next(name for name in numbered if name not in self.taken))
        return name


class KernelLibrary:
    def __init__(self, module: ModuleOp) -> None:
        self.names = Names(module)
        self.kernels: dict[Hashable, exec.KernelOp] = {}

    def dispatch(
        self,
        kind: type[Op],
        settings: Settings,
        reads: Mapping[str, SSAValue],
        writes: Sequence[SSAValue],
        origin: Operation | None = None,
    ) -> exec.DispatchOp:
        """A dispatch of the kernel that computes one `nn` op, given the buffers of its operands by name.

        Layers of one kind share their kernels, which are named after it. `origin` is the op that this stands for.
        """
        layer = re.sub(r"\W", "_", layer_of(origin).rpartition(".")[2] if origin else "", flags=re.ASCII)
        key = layer, kind, frozenset(settings.items()), tuple(reads), tuple(b.type for b in (*reads.values(), *writes))
        if (kernel := self.kernels.get(key)) is None:
            name = describe(kind, reads.get("weight", writes[0]))
            name = self.names.fresh(name if name.startswith(layer) else f"{layer}_{name}")
            body = kernel_body(kind, settings, reads, writes)
            kernel = self.kernels[key] = exec.KernelOp.of(None, sym_name=name, body=body)
            kernel.location = origin.location if origin else kernel.location
        return inherit(exec.DispatchOp.of(None, list(reads.values()), writes, callee=kernel.sym_name), origin)

    def unplaced(self) -> list[exec.KernelOp]:
        """The kernels that are not in the module yet."""
        return [kernel for kernel in self.kernels.values() if kernel.parent is None]


def describe(kind: type[Op], buffer: SSAValue) -> str:
    """As `matmul_q4_k_2048x768`."""
    layout = layout_of(buffer)
    sizes = "x".join(str(size) for size in layout.shape if isinstance(size, int))
    return "_".join(filter(None, (kind.name.partition(".")[2], layout.format.name, sizes)))


def kernel_body(kind: type[Op], settings: Settings, reads: Mapping[str, SSAValue], writes: Sequence[SSAValue]) -> Block:
    body = Block()

    def argument(name: str, like: SSAValue) -> SSAValue:
        value = body.insert_arg(like.type, len(body.args))
        value.name_hint = name
        return value

    def tensor_in(buffer: SSAValue) -> Attribute:
        return Buffer(layout_of(buffer)).tensor

    operands = {name: exec.ReadOp.of(tensor_in(buffer), argument(name, buffer)) for name, buffer in reads.items()}
    work = kind.of([*map(tensor_in, writes)], **{name: read.result for name, read in operands.items()}, **settings)
    body.add_ops([*operands.values(), work])
    for (name, _), result, buffer in zip(kind.get_irdl_definition().results, work.results, writes, strict=True):
        body.add_op(exec.WriteOp.of(None, result, argument(name, buffer)))
    return body
