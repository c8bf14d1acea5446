"""Programs, and the dispatches and barriers that order their work."""

from collections.abc import Iterator
from typing import cast

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_op_definition,
    prop_def,
    traits_def,
    var_operand_def,
)

from vyrec.dialects import nn
from vyrec.dialects.buffer import Buffer, layout_of
from vyrec.dialects.exec.kernel import SYMBOL
from vyrec.dialects.exec.memory import ViewOp
from vyrec.dialects.syntax import Int, Items, Op


@irdl_op_definition
class ProgramOp(nn.ProgramLike):
    """Dispatches kernels on its arguments, inputs then outputs, and on memory of its own.

    The runtime checks two kinds of promise before a call: `index_limits = [["tokens", 100]]` keeps the values of an
    input below a limit, and `at_most = [["tokens", "cache_rows"]]` keeps one named size within another.

    `sliding_caches = [["window_slots", 1, 127, 10]]` names each input that holds a sliding-window cache's slots, with
    the `span` and `back` of `nn.cache`, and how many of those slots a page holds. `state_pages` is how many pages
    hold one recurrent state of all its layers.
    """

    name = "exec.program"
    index_limits = prop_def(Items, default_value=Items(()))
    at_most = prop_def(Items, default_value=Items(()))
    traits = traits_def(*SYMBOL)

    def verify_(self) -> None:
        names = self.inputs.data + self.outputs.data
        self.require(len(names) == len(self.body.block.args), "each argument needs a name in `inputs` or `outputs`")
        self.verify_interface()
        for argument in self.body.block.args:
            layout_of(argument)
        for name in ("index_limits", "at_most"):
            pairs = all(isinstance(pair, tuple) and len(pair) == 2 for pair in getattr(self, name).data)
            self.require(pairs, f"{name} must be a list of pairs")
        fits = all(name in self.inputs.data and type(limit) is int for name, limit in self.index_limits.data)
        self.require(fits, "each of index_limits is an input's name and a number")


@irdl_op_definition
class DispatchOp(Op):
    """Starts a kernel: `exec.dispatch @add[%x, %y][%sum]`. Dispatches between two barriers may run at the same time.

    It is skipped unless each named size in `when = [["tokens", 1, 8]]` lies in its range. So one result can have a
    kernel for few tokens and another for many. With `host_rows`, it calls a program of the module `@host`, which
    takes that many.
    """

    name = "exec.dispatch"
    callee = prop_def(StringAttr)
    reads = var_operand_def(Buffer)
    writes = var_operand_def(Buffer)
    when = prop_def(Items, default_value=Items(()))
    host_rows = prop_def(Int, default_value=Int(0))
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @property
    def program(self) -> ProgramOp:
        return cast(ProgramOp, self.parent_op())

    def verify_(self) -> None:
        for limits in self.when.data:
            is_range = isinstance(limits, tuple) and list(map(type, limits)) == [str, int, int]
            self.require(is_range, 'a condition must look like [["tokens", 1, 8]]')


@irdl_op_definition
class BarrierOp(Op):
    """Orders the dispatches after it behind those before it.

    A CPU and CUDA's persistent kernel wait only where two of them share memory that one writes.
    """

    name = "exec.barrier"


def dispatches_on(buffer: SSAValue) -> Iterator[DispatchOp]:
    for user in (use.operation for use in buffer.uses):
        if isinstance(user, ViewOp):
            yield from dispatches_on(user.result)
        elif isinstance(user, DispatchOp):
            yield user
