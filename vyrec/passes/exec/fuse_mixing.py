"""With few tokens, let the product that ends a branch mix it into the residual's streams, which saves a phase."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from vyrec.dialects import nn
from vyrec.formats.catalogue import F32
from vyrec.passes.exec.kernel_library import KernelLibrary
from vyrec.passes.exec.sites import erase_if_unread, sites


@dataclass(frozen=True)
class FuseMixing(ModulePass):
    name = "fuse-mixing"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        mixes, library = [site for site in sites(op, nn.MixStreamsOp) if site.has_few_rows], KernelLibrary(op)
        products = {site.writes["result"]: site for site in sites(op, nn.MatmulOp)} if mixes else {}
        for site in mixes:
            branch = site.reads["branch"]
            product = products.get(branch)
            if product is None or product.work.streams or branch.uses.get_length() > 2:
                continue
            if nn.format_of(product.work.result) is F32:
                reads = {**product.reads, "streams": site.reads["x"], "mixing": site.reads["mixing"]}
                site.replace(library, product.work.settings(), reads, nn.MatmulOp, origin=product.dispatch)
                erase_if_unread(product.dispatch)
        op.body.block.add_ops(library.unplaced())
