"""Run the dispatches that only one output needs just in the calls that want it.

Each such output gets a size of its own, `wants_NAME`, which is 1 or 0.
"""

from collections import defaultdict
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from vyrec.dialects import exec
from vyrec.dialects.exec.sizes import UNBOUNDED
from vyrec.dialects.syntax import Items
from vyrec.passes.exec.predicates import WANTS
from vyrec.passes.exec.sharing import sharing_with, stage_of, steps_among

ALWAYS = ""
MADE_WITH = {"logits.best_tokens": "logits.best", "logits.best": "logits.maxima", "logits.maxima": "logits"}
"""Of the outputs that `find-candidates` adds: a call that wants one also wants that which it is made with."""


def needs_of(program: exec.ProgramOp) -> dict[exec.DispatchOp, set[str]]:
    """The outputs that depend on each dispatch, and `ALWAYS` if anything else may, such as the KV cache."""
    arguments, needs = program.body.block.args[len(program.inputs.data) :], {}
    readers = defaultdict[SSAValue, set[str]](set)
    readers.update((argument, {name}) for argument, name in zip(arguments, program.outputs.data, strict=True))
    for op in reversed(list(program.body.block.ops)):
        if isinstance(op, exec.DispatchOp):
            written = [exec.root_of(buffer)[0] for buffer in op.writes]
            is_passing = written and all(root in arguments or exec.is_scratch(root.owner) for root in written)
            needs[op] = set[str]().union(*(readers[root] for root in written)) if is_passing else {ALWAYS}
            for buffer in op.reads:
                readers[exec.root_of(buffer)[0]] |= needs[op]
    return needs


def skip_outputs(program: exec.ProgramOp) -> None:
    sizes = set[str]()
    for dispatch, outputs in needs_of(program).items():
        needs = {name for name in outputs if MADE_WITH.get(name) not in outputs}
        if len(needs) == 1 and ALWAYS not in needs and (size := WANTS + min(needs)) not in program.largest:
            dispatch.when = Items((*dispatch.when.data, (size, 1, UNBOUNDED)))
            sizes.add(size)
    program.bounds = Items((*program.bounds.data, *((size, 1) for size in sorted(sizes))))


@dataclass(frozen=True)
class SkipOutputs(ModulePass):
    name = "skip-outputs"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        # Of a program's stages only the last has its outputs. The others' are all read by the next rank.
        last = {stage_of(program)[0]: program for step in steps_among(op.ops) for program in sharing_with(step)}
        for program in last.values():
            if isinstance(program, exec.ProgramOp) and len(program.outputs.data) > 1:
                skip_outputs(program)
