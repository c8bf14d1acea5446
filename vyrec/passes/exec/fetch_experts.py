"""Ask the disk for all of a layer's chosen experts once the router has chosen, where they are read in place."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import layout_of
from vyrec.passes.exec.fetching import Fetches, insert_before
from vyrec.passes.exec.sites import sites


@dataclass(frozen=True)
class FetchExperts(ModulePass):
    name = "fetch-experts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        fetches, first_readers = Fetches(op, exec.FetchOp), dict[SSAValue, exec.DispatchOp]()
        for site in sites(op, nn.MatmulOp):
            runs, stack = site.reads.get("runs"), site.reads["weight"]
            if runs is not None and layout_of(stack).mapped and isinstance(stack.owner, exec.WeightOp):
                reader = first_readers.setdefault(runs, site.dispatch)
                stack.owner.detach()
                Rewriter.insert_op(stack.owner, InsertPoint.before(reader))
                insert_before(fetches.dispatch(site.reads["order"], runs, stack), reader)
