"""Programs: graphs of ops with named inputs and outputs."""

from typing import cast

from xdsl.dialects.builtin import StringAttr
from xdsl.irdl import (
    irdl_op_definition,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import IsTerminator, SymbolOpInterface

from vyrec.dialects.nn.kv_cache import PAGE
from vyrec.dialects.nn.tensor import Tensor, shape_of
from vyrec.dialects.shortcuts import IsolatedFromAbove
from vyrec.dialects.syntax import Int, Items, Op


class ProgramLike(Op):
    """An entry point. `bounds` lists each named size with its largest value, as in `[["tokens", 512]]`."""

    sym_name = prop_def(StringAttr)
    inputs = prop_def(Items)
    outputs = prop_def(Items)
    bounds = prop_def(Items, default_value=Items(()))
    sliding_caches = prop_def(Items, default_value=Items(()))
    state_pages = prop_def(Int, default_value=Int(0))
    body = region_def("single_block")

    @property
    def largest(self) -> dict[str, int]:
        return dict(self.bounds.data)

    def verify_interface(self) -> None:
        names = self.inputs.data + self.outputs.data
        distinct = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
        self.require(distinct, "`inputs` and `outputs` must be distinct strings")
        pairs = all(isinstance(pair, tuple) and list(map(type, pair)) == [str, int] for pair in self.bounds.data)
        self.require(pairs, 'bounds must look like [["tokens", 512]]')
        self.require(self.state_pages.data >= 0, "state_pages cannot be negative")
        for sliding in self.sliding_caches.data:
            is_whole = isinstance(sliding, tuple) and list(map(type, sliding)) == [str, int, int, int]
            fits = is_whole and sliding[0] in self.inputs.data and min(sliding[1], sliding[2] + 1, sliding[3]) > 0
            self.require(
                fits and sliding[3] <= PAGE, 'a sliding-window cache must look like ["window_slots", 1, 127, 10]'
            )


@irdl_op_definition
class ProgramOp(ProgramLike):
    """A graph of layers. `inputs` and `outputs` name the buffers of its arguments and of `nn.output`'s operands.

    With `sliding_caches` or `state_pages`, as in `exec.program`, its pages keep those counts.
    """

    name = "nn.program"
    traits = traits_def(IsolatedFromAbove(), SymbolOpInterface())

    @property
    def output(self) -> "OutputOp":
        """Its last op."""
        return cast(OutputOp, self.body.block.last_op)

    def verify_(self) -> None:
        block = self.body.block
        self.require(len(block.args) == len(self.inputs.data), "each argument needs a name in `inputs`")
        self.require(isinstance(block.last_op, OutputOp), "the body must end in nn.output")
        self.require(len(self.output.operands) == len(self.outputs.data), "each output needs a name in `outputs`")
        self.verify_interface()
        for argument in block.args:
            size = shape_of(argument)[0]
            self.require(isinstance(size, int) or size in self.largest, f"the size '{size}' is not in `bounds`")


@irdl_op_definition
class OutputOp(Op):
    """Ends a program with its results."""

    name = "nn.output"
    values = var_operand_def(Tensor)
    traits = traits_def(IsTerminator())
