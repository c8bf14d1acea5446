"""Lets passes on `exec` programs see a dispatch as the `nn` op that it computes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from vyrec.dialects import exec, nn
from vyrec.dialects.module import symbols
from vyrec.dialects.shortcuts import operands_of, ops_inside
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


def sites(module: ModuleOp, kind: type[Root]) -> Iterator[DispatchSite[Root]]:
    """The dispatches of the kernels that hold just one op, of that kind."""
    kernels = {
        name: (
            root,
            root.settings(),
            {name: kernel.body.block.args.index(buffer) for name, buffer in kernel.buffers().items()},
        )
        for name, kernel in symbols(module).items()
        if isinstance(kernel, exec.KernelOp)
        for root in (kernel.ops if len(kernel.ops) == 1 else ())
        if isinstance(root, kind)
    }
    for dispatch in [op for op in ops_inside(module) if isinstance(op, exec.DispatchOp) and op.callee.data in kernels]:
        root, settings, positions = kernels[dispatch.callee.data]
        buffers, count = operands_of(dispatch), len(dispatch.reads)
        reads = {name: buffers[at] for name, at in positions.items() if at < count}
        writes = {name: buffers[at] for name, at in positions.items() if name not in reads}
        yield DispatchSite(dispatch, root, settings, reads, writes)
