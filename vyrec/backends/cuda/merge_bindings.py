"""Where every dispatch gives a kernel one buffer twice, let it read that through one argument.

Latent attention's keys are its values, so a page then takes one copy in shared memory.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects import exec
from vyrec.dialects.exec.sizes import all_dispatches
from vyrec.dialects.module import symbols
from vyrec.passes.backend import BackendPass


@dataclass(frozen=True)
class MergeBindings(BackendPass):
    name = "merge-bindings"

    def rewrite(self, module: ModuleOp) -> None:
        twins, known = dict[str, set[tuple[int, int]]](), symbols(module)
        for op in all_dispatches(module):
            reads = list(op.reads)
            own = {(reads.index(buffer), number) for number, buffer in enumerate(reads) if buffer in reads[:number]}
            twins[op.callee.data] = twins.get(op.callee.data, own) & own
        for name, pairs in twins.items():
            if isinstance(kernel := known.get(name), exec.KernelOp):
                for first, second in sorted(pairs):
                    kernel.body.block.args[second].replace_all_uses_with(kernel.body.block.args[first])
