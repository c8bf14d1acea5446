"""In a small batch, let each token-expert pair read its own expert. Few would share one, and a sort costs a barrier."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from vyrec.dialects import nn
from vyrec.passes.exec.erasing import erase_if_unread
from vyrec.passes.exec.kernel_library import KernelLibrary
from vyrec.passes.exec.sites import sites


@dataclass(frozen=True)
class SkipSorting(ModulePass):
    name = "skip-sorting"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        sorts = {site.writes["result"]: site for site in sites(op, nn.SortByExpertOp) if site.is_small_batch}
        library = KernelLibrary(op)
        for site in sites(op, nn.MatmulOp) if sorts else ():
            if site.op.order is None or (sort := sorts.get(site.reads["order"])) is None:
                continue
            reads = {name: buffer for name, buffer in site.reads.items() if name not in ("order", "runs")}
            site.replace(library, site.op.settings(), {**reads, **sort.reads})
            erase_if_unread(sort.dispatch)
        library.commit()
