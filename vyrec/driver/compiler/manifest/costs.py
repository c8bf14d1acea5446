"""What a token costs in each dispatch, from what the ops of its kernel state. These counts set the roofline."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Layout, layout_of
from vyrec.dialects.locations import layer_of
from vyrec.dialects.module import setting, symbols
from vyrec.driver.compiler.manifest.launches import condition_of
from vyrec.formats.catalogue import BF16, FIXED16
from vyrec.passes.target import target_of
from vyrec.runtime.manifest import Arithmetic, Cost, Dispatch, KvRead, Manifest, WeightUse

IN_CACHES = (nn.KvRows, nn.KvWindow, nn.RecurrentState)


def describe_dispatches(program: exec.ProgramOp, host: Manifest | None) -> Iterator[Dispatch]:
    module = program.parent_op()
    assert isinstance(module, ModuleOp)
    kernels = symbols(module)
    summary_of = cache(lambda name: exec.summary_of(kernels[name]) if name in kernels else None)
    for op in (op for op in program.body.block.ops if isinstance(op, exec.DispatchOp)):
        if host and op.host_rows.data:
            yield describe_call(op, host)
        else:
            cost = cost_of(op, summary_of(op.callee.data) or plain_summary(op), module)
            yield Dispatch(kernel=op.callee.data, layer=layer_of(op), cost=cost)


def plain_summary(op: exec.DispatchOp) -> exec.KernelSummary:
    """For a kernel that says nothing of itself: it touches each buffer once."""
    layouts, count = map(layout_of, (*op.writes, *op.reads)), len(op.operands)
    rows = next((str(layout.shape[0]) for layout in layouts if is_per_row(layout)), "")
    return exec.KernelSummary(rows, 0, 0, (nn.AllRows(),) * count, (nn.Normal(),) * count)


def cost_of(op: exec.DispatchOp, summary: exec.KernelSummary, module: ModuleOp) -> Cost:
    exec.check_summary(summary, op.callee.data, len(op.operands))
    accesses = dict[SSAValue, nn.Access]()
    for buffer, access in zip(op.operands, summary.accesses, strict=True):
        accesses.setdefault(buffer, access)
    weights = [(layout_of(weight), fraction) for weight, fraction in weight_fractions(accesses).items() if fraction]
    share = min(map(picked_share, accesses), default=1)
    row_bytes = sum(activation_bytes(layout_of(buffer), how, summary.rows) for buffer, how in accesses.items())
    parameters = sum(fraction * math.prod(each.shape) for each, fraction in weights if not each.format.is_integer)
    return Cost(
        condition=condition_of(op),  # Of the kernels for decode and for prefill, only one runs.
        rows=summary.rows,
        row_bytes=round(share * row_bytes),
        row_operations=summary.operations if share == 1 else round(2 * parameters),
        arithmetic=arithmetic_of(op, module),
        weights=tuple(WeightUse(weight.size({}), fraction) for weight, fraction in weights),
        kv_reads=tuple(kv_reads(accesses, summary.kv_operations)),
        row_parameters=round(parameters),
        state_bytes=sum(state_bytes(layout_of(buffer), how) for buffer, how in accesses.items()),
    )


def weight_fractions(accesses: Mapping[SSAValue, nn.Access]) -> dict[SSAValue, float]:
    """The fraction of each weight that one row reads."""
    roots = ((exec.root_of(buffer)[0], layout_of(buffer), access) for buffer, access in accesses.items())
    weights = ((root, root.owner, view, how) for root, view, how in roots if isinstance(root.owner, exec.WeightOp))
    return {root: how.fraction(weight.whole_shape(view.shape)[0]) for root, weight, view, how in weights}


def picked_share(buffer: SSAValue) -> float:
    """A weight that holds only some of a layer's experts, as a slice does, gets their share of the routes.

    Its kernel cannot tell, and states the cost of them all.
    """
    weight = exec.root_of(buffer)[0].owner
    if not (isinstance(weight, exec.WeightOp) and weight.picks):
        return 1
    return len(weight.picks.data) / int(weight.whole_shape(layout_of(weight.result).shape)[0])


def activation_bytes(layout: Layout, access: nn.Access, rows: str) -> int:
    """That one of the `rows` moves in a buffer, apart from weights and the KV rows that it reads."""
    if isinstance(access, nn.KvAppend):
        return kv_row_bytes(layout) // access.ratio
    if not is_per_row(layout) or isinstance(access, IN_CACHES) or access == nn.SameRow(partly=True):
        return 0
    count = access.count if isinstance(access, nn.Gathered) else layout.shape[0] == rows
    return count * math.prod(layout.shape[1:-1]) * row_bytes(layout)


def state_bytes(layout: Layout, access: nn.Access) -> int:
    return 2 * access.rows * row_bytes(layout) if isinstance(access, nn.RecurrentState) else 0


def kv_reads(accesses: Mapping[SSAValue, nn.Access], operations: int) -> Iterator[KvRead]:
    """Caches that are read alike hold parts of one row. Views of one cache, as MLA's keys and values, count once."""
    sizes, caches = Counter[KvRead](), {exec.root_of(buffer)[0]: how for buffer, how in accesses.items()}
    for buffer, how in caches.items():
        if isinstance(how, nn.KvRows):
            read = KvRead(0, how.ratio, how.top_k or None, False, operations, beyond=how.beyond)
        elif isinstance(how, nn.KvWindow):
            read = KvRead(0, 1, how.size, True, operations, every=how.every)
        else:
            continue
        sizes[read] += kv_row_bytes(layout_of(buffer))
    return (read._replace(row_bytes=size) for read, size in sizes.items())


def describe_call(op: exec.DispatchOp, host: Manifest) -> Dispatch:
    """Of one of the host's programs, which stands for all its dispatches."""
    own, condition = host.programs[op.callee.data].dispatches, condition_of(op)
    costs = [dispatch.cost for dispatch in own]
    heaviest = max(costs, key=lambda cost: cost.row_operations)
    return Dispatch(
        kernel=op.callee.data,
        layer=layer_of(op),
        cost=heaviest._replace(
            condition=condition,
            row_bytes=sum(cost.row_bytes for cost in costs),
            row_operations=sum(cost.row_operations for cost in costs),
            weights=tuple(use for cost in costs for use in cost.weights),
            row_parameters=sum(cost.row_parameters for cost in costs),
        ),
        on_host=True,
    )


def is_per_row(layout: Layout) -> bool:
    return isinstance(layout.shape[0], str) and all(isinstance(size, int) for size in layout.shape[1:])


def row_bytes(layout: Layout) -> int:
    return layout.format.row_bytes(layout.shape[-1] if len(layout.shape) > 1 else 1)


def kv_row_bytes(cache: Layout) -> int:
    """Of all its heads."""
    return row_bytes(cache) * (cache.shape[1] if len(cache.shape) > 2 else 1)


def arithmetic_of(op: exec.DispatchOp, module: ModuleOp) -> Arithmetic:
    """The fastest kind that suits its operands. A kernel may round them itself, so the precision decides too."""
    layouts = [layout_of(buffer) for buffer in op.reads]
    if setting(module, "precision") != "fast":
        return "f32"
    if target_of(module).has_mma:
        return "matrices"
    if any(layout.format is FIXED16 or (layout.format is BF16 and is_per_row(layout)) for layout in layouts):
        return "bf16"
    return "int8" if any(layout.panels and layout.format.is_quantised for layout in layouts) else "f32"
