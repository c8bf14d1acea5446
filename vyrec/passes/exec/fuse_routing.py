"""With few tokens, let each task of the experts' first product choose its own expert, which saves a phase."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from vyrec.dialects import nn
from vyrec.dialects.syntax import Items
from vyrec.passes.exec.kernel_library import KernelLibrary
from vyrec.passes.exec.sites import sites


@dataclass(frozen=True)
class FuseRouting(ModulePass):
    name = "fuse-routing"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        routes, library = {site.writes["experts"]: site for site in sites(op, nn.RouteOp)}, KernelLibrary(op)
        for site in list(sites(op, nn.MatmulOp)):
            # A product with an input for each slot comes later, when the choice is there to read.
            if site.work.experts is None or len(nn.shape_of(site.work.x)) > 2 or site.work.shares is not None:
                continue
            reads = dict(site.reads)
            if (route := routes.get(reads.pop("experts"))) is None or route.work.table is not None:
                continue
            reads |= {"logits" if name == "logits" else "routing_bias": buffer for name, buffer in route.reads.items()}
            settings = site.work.settings() | {"routing": Items(tuple(route.work.rule))}
            site.replace(library, settings, reads)
        op.body.block.add_ops(library.unplaced())
