"""The dispatches that ask the disk for parts of a mapped weight ahead of their use."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.dialects import exec
from vyrec.dialects.locations import inherit
from vyrec.dialects.module import Names
from vyrec.passes.exec.kernel_library import describe


class Fetches:
    """Of one kind, in a module for a CPU. Those of equal buffers share a kernel."""

    def __init__(self, module: ModuleOp, kind: type[exec.FetchOp | exec.FetchRowsOp]) -> None:
        self.module, self.kind, self.names = module, kind, Names(module)
        self._kernels = dict[tuple[Attribute, ...], exec.KernelOp]()

    def dispatch(self, *buffers: SSAValue) -> exec.DispatchOp:
        """The buffers are the op's operands, of which the weight is the last."""
        if (types := tuple(buffer.type for buffer in buffers)) not in self._kernels:
            body, name = Block(arg_types=types), self.names.fresh(describe(self.kind, buffers[-1]))
            body.add_op(fetch := self.kind.of(None, *body.args))
            for role, argument in fetch.named_operands().items():
                argument.name_hint = role
            self._kernels[types] = exec.KernelOp.of(None, sym_name=name, body=body)
            self.module.body.block.add_op(self._kernels[types])
        return exec.DispatchOp.of(None, buffers, [], callee=self._kernels[types].sym_name)


def insert_before(fetch: exec.DispatchOp, reader: exec.DispatchOp) -> None:
    fetch.when = reader.when
    Rewriter.insert_op(inherit(fetch, reader), InsertPoint.before(reader))
