"""A plugin that gives each layer's chosen experts as an output of the step, for verify.py."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

import vyrec
from vyrec.dialects import nn
from vyrec.dialects.locations import layer_of
from vyrec.passes.nn.outputs import add_output
from vyrec.passes.nn.place_experts import step_in


@vyrec.register_pass(after="decompose")
@dataclass(frozen=True)
class Routing(ModulePass):
    """An output has the label of its layer, as `layers.3.moe`."""

    name = "routing"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        step = step_in(op)
        for route in [each for each in step.body.block.ops if isinstance(each, nn.RouteOp)]:
            add_output(step, layer_of(route), route.experts)
