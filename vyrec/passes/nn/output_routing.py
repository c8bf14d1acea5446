"""Give each layer's chosen experts as an output of the step, under the layer's label, as `layers.3.moe`."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from vyrec.dialects import nn
from vyrec.dialects.locations import layer_of
from vyrec.dialects.module import symbols
from vyrec.dialects.traversal import children
from vyrec.passes.exec.sharing import STEP
from vyrec.passes.nn.outputs import add_output


@dataclass(frozen=True)
class OutputRouting(ModulePass):
    name = "output-routing"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if isinstance(step := symbols(op).get(STEP), nn.ProgramOp):
            for route in children(step, nn.RouteOp):
                add_output(step, layer_of(route), route.experts)
