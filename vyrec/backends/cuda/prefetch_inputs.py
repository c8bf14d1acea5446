"""Right after a task's wait, ask L1 for the inputs that it will load.

Preloaded weights fill the registers, so those loads go out a few at a time, and each would take a trip to L2.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeGuard

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import Pure

from vyrec.backends.cuda.fixed_arguments import dispatched_functions
from vyrec.backends.gpu.accesses import is_device_load
from vyrec.backends.gpu.workgroups import SECTOR
from vyrec.dialects import alu, simt, vec
from vyrec.dialects.alu import size_of
from vyrec.dialects.shortcuts import operands_of
from vyrec.dialects.traversal import descendants, following
from vyrec.passes.backend import BackendPass

Load = vec.LoadOp | vec.LoadWordsOp
FEWEST_LOADS = 4
"""Fewer find registers, and go out together."""


def is_contiguous(op: Operation) -> TypeGuard[Load]:
    return isinstance(op, Load) and is_device_load(op) and len(op.operands) == 2


def lacks_prefetches(wait: simt.AwaitInputsOp) -> bool:
    """Whether it is the wait for all inputs, and this pass has not been there."""
    return not wait.only.data and not isinstance(wait.next_op, simt.PrefetchOp)


def span_of(load: Load) -> range:
    type = load.results[0].type
    size = len(load.results) * max(alu.lanes_of(type), 1) * size_of(type)
    return range(load.plus.data, load.plus.data + size)


def joined(spans: list[range]) -> Iterator[range]:
    run, *others = sorted(spans, key=lambda span: span.start)
    for span in others:
        if span.start - run.stop < SECTOR and span.stop - run.start <= simt.MOST_PREFETCHED:
            run = range(run.start, max(run.stop, span.stop))
        else:
            yield run
            run = span
    yield run


def prefetch_after(wait: simt.AwaitInputsOp, fixed: set[SSAValue]) -> None:
    later, spans = dict.fromkeys(following(wait)), defaultdict[tuple[SSAValue, SSAValue], list[range]](list)

    def hoist(value: SSAValue) -> bool:
        """Above the wait, if arithmetic alone gives it."""
        if not isinstance(value, OpResult) or (op := value.op) not in later:
            return True
        if is_hoisted := op.has_trait(Pure) and all(map(hoist, operands_of(op))):
            op.detach()
            Rewriter.insert_op(op, InsertPoint.before(wait))
            del later[op]
        return is_hoisted

    loads = [op for op in later if is_contiguous(op) and op.base not in fixed]
    for load in loads if len(loads) >= FEWEST_LOADS else ():
        if hoist(load.base) and hoist(load.offset):
            spans[load.base, load.offset].append(span_of(load))
    runs = ((place, run) for place, own in spans.items() for run in joined(own))
    prefetches = [simt.PrefetchOp.of(None, *place, plus=run.start, size=len(run), level=1) for place, run in runs]
    Rewriter.insert_op(prefetches, InsertPoint.after(wait))


@dataclass(frozen=True)
class PrefetchInputs(BackendPass):
    name = "prefetch-inputs"

    def rewrite(self, module: ModuleOp) -> None:
        for function, fixed in dispatched_functions(module):
            for wait in filter(lacks_prefetches, descendants(function, simt.AwaitInputsOp)):
                prefetch_after(wait, fixed)
