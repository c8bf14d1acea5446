"""With few tokens, let one task take all of a token's experts and add up their outputs, which saves a phase."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from vyrec.backends.gpu.schedules.sizes import narrowest
from vyrec.dialects import nn
from vyrec.passes.exec.kernel_library import KernelLibrary
from vyrec.passes.exec.sites import erase_if_unread, sites
from vyrec.passes.target import target_of
from vyrec.targets import Gpu, Target

UNSORTED_PRODUCT = {"x", "weight", "experts"}


def fits(combine: nn.CombineOp, target: Target) -> bool:
    """A task's outputs for all the slots meet in shared memory."""
    return not isinstance(target, Gpu) or 4 * nn.shape_of(combine.weights)[1] * narrowest(target) <= target.shared // 2


@dataclass(frozen=True)
class FuseCombine(ModulePass):
    name = "fuse-combine"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        products = {
            site.writes["result"]: site for site in sites(op, nn.MatmulOp) if site.reads.keys() == UNSORTED_PRODUCT
        }
        library, target = KernelLibrary(op), target_of(op)
        for site in list(sites(op, nn.CombineOp)) if products else ():
            reads = dict(site.reads)
            product = products.get(reads.pop("outputs"))
            if product is None or product.work.scale.data != 1 or not fits(site.work, target):
                continue
            reads["shares"] = reads.pop("weights")
            settings = product.work.settings() | site.work.settings()
            site.replace(library, settings, {**product.reads, **reads}, nn.MatmulOp)
            erase_if_unread(product.dispatch)
        op.body.block.add_ops(library.unplaced())
