"""With few tokens, let one task take all of a token's experts and add up their outputs, which saves a phase."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from vyrec.dialects import nn
from vyrec.passes.kernel_library import KernelLibrary
from vyrec.passes.sites import erase_if_unread, sites

UNSORTED_PRODUCT = {"x", "weight", "experts"}


@dataclass(frozen=True)
class FuseCombine(ModulePass):
    name = "fuse-combine"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        products = {
            site.writes["result"]: site for site in sites(op, nn.MatmulOp) if site.reads.keys() == UNSORTED_PRODUCT
        }
        library = KernelLibrary(op)
        for site in list(sites(op, nn.CombineOp)) if products else ():
            reads = dict(site.reads)
            product = products.get(reads.pop("outputs"))
            if product is None or product.work.scale.data != 1:
                continue
            reads["shares"] = reads.pop("weights")
            settings = product.work.settings() | site.work.settings()
            fused = library.dispatch(nn.MatmulOp, settings, {**product.reads, **reads}, [site.writes["result"]])
            site.replace(fused)
            erase_if_unread(product.dispatch)
        op.body.block.add_ops(library.unplaced())
