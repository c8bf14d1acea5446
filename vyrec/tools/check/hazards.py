"""Finds what a run in stages cannot show: a missing barrier, or buffers that share memory while both are in use."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from xdsl.ir import SSAValue

from vyrec.dialects import exec
from vyrec.dialects.buffer import layout_of
from vyrec.dialects.origins import layer_of
from vyrec.driver.launches import condition_of, offset_of, region_of
from vyrec.tools.check.calls import Call
from vyrec.tools.check.difference import Difference
from vyrec.tools.check.tracing import root


def hazards(program: exec.ProgramOp, call: Call) -> Iterator[Difference]:
    def report(dispatch: exec.DispatchOp, problem: str) -> Difference:
        return Difference(program.sym_name.data, call.name, dispatch.callee.data, layer_of(dispatch) or None, problem)

    sizes, phase = dict.fromkeys(program.largest, 1) | call.sizes, 0
    unfinished, being_read = dict[SSAValue, exec.DispatchOp](), dict[SSAValue, exec.DispatchOp]()
    first_use, last_phase = dict[SSAValue, tuple[int, exec.DispatchOp]](), dict[SSAValue, int]()
    for op in program.body.block.ops:
        if isinstance(op, exec.BarrierOp):
            phase, unfinished, being_read = phase + 1, {}, {}
        elif isinstance(op, exec.DispatchOp) and condition_of(op).holds(sizes):
            for writer in (unfinished[root(buffer)] for buffer in op.reads if root(buffer) in unfinished):
                yield report(op, f"no barrier makes it wait for @{writer.callee.data}, whose result it reads")
            for reader in (being_read[root(buffer)] for buffer in op.writes if root(buffer) in being_read):
                yield report(op, f"no barrier makes it wait for @{reader.callee.data}, whose input it overwrites")
            being_read |= {root(buffer): op for buffer in op.reads}
            unfinished |= {root(buffer): op for buffer in op.writes}
            for buffer in map(root, op.operands):
                first_use.setdefault(buffer, (phase, op))
                last_phase[buffer] = phase

    # Weights and caches are always in use. A cache counts with its share of one page. A trail has pages of its own.
    alive = defaultdict[tuple[str, str, int], list[tuple[int, int, int, exec.DispatchOp]]](list)
    for buffer, (start, user) in first_use.items():
        if isinstance(memory := buffer.owner, exec.MemoryOp):
            size = layout_of(buffer).held(program.largest | {"cache_pages": 1})
            trail = memory.trail.data if isinstance(memory, exec.CacheOp) and memory.trail else ""
            for moment in range(start, last_phase[buffer] + 1) if exec.is_scratch(memory) else [0]:
                alive[region_of(memory), trail, moment].append((offset_of(memory), size, start, user))
    for (region, _, _), spans in sorted(alive.items()):
        for (offset, size, start, one), (following, _, later, other) in pairwise(
            sorted(spans, key=lambda span: span[:3])
        ):
            if offset + size > following:
                earlier, user = (one, other) if start <= later else (other, one)
                yield report(
                    user, f"one of its buffers in the {region} overlaps one of @{earlier.callee.data}, still in use"
                )
