"""Lets passes on `exec` programs see a dispatch as the `nn` op that it computes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from vyrec.dialects import exec, nn
from vyrec.dialects.exec.sizes import all_dispatches
from vyrec.dialects.shortcuts import operands_of
from vyrec.dialects.traversal import children
from vyrec.passes.exec.kernel_library import KernelLibrary, Settings
from vyrec.passes.exec.predicates import is_small_batch
from vyrec.targets.gpu import SMALL_BATCH

Root = TypeVar("Root", bound=nn.NnOp)


@dataclass(frozen=True, eq=False)
class DispatchSite(Generic[Root]):
    dispatch: exec.DispatchOp
    op: Root
    settings: Settings
    reads: Mapping[str, SSAValue]
    writes: Mapping[str, SSAValue]
    """Both by their names in `op`."""

    @property
    def program(self) -> exec.ProgramOp:
        return self.dispatch.program

    @property
    def is_small_batch(self) -> bool:
        return is_small_batch(self.dispatch.when)

    @property
    def is_prefill(self) -> bool:
        """Whether it runs only when some size is large."""
        return any(least > SMALL_BATCH for _, least, _ in self.dispatch.when.data)

    def replace(self, library: KernelLibrary, settings: Settings, reads: Mapping[str, SSAValue]) -> None:
        """Compute the same buffers under the same condition, with another kernel."""
        dispatch = library.dispatch(type(self.op), settings, reads, self.dispatch.writes, self.dispatch)
        dispatch.when = self.dispatch.when
        Rewriter.replace_op(self.dispatch, dispatch)


def sites(module: ModuleOp, kind: type[Root]) -> list[DispatchSite[Root]]:
    """The programs' dispatches of the kernels that hold just one op, of that kind."""
    kernels = dict[str, tuple[Root, Settings, dict[str, int]]]()
    for kernel in children(module, exec.KernelOp):
        if len(ops := kernel.ops) == 1 and isinstance(root := ops[0], kind):
            positions = {name: kernel.body.block.args.index(buffer) for name, buffer in kernel.buffers().items()}
            kernels[kernel.sym_name.data] = root, root.settings(), positions

    def site(dispatch: exec.DispatchOp) -> DispatchSite[Root]:
        root, settings, positions = kernels[dispatch.callee.data]
        buffers, count = operands_of(dispatch), len(dispatch.reads)
        reads = {name: buffers[at] for name, at in positions.items() if at < count}
        writes = {name: buffers[at] for name, at in positions.items() if at >= count}
        return DispatchSite(dispatch, root, settings, reads, writes)

    return [site(op) for op in all_dispatches(module) if op.callee.data in kernels] if kernels else []
