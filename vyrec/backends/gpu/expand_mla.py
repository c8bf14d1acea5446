"""Where many queries meet each key, as in a long prompt on tensor cores, give MLA its plain form.

The absorbed form does two or three times the arithmetic for each query and key. The plain form must first expand the
step's cached latents into each head's keys and values, which pays from some hundreds of queries a key. Their scratch
memory is bounded, and steps with more pages stay absorbed.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeGuard

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.backends.gpu.expanded_pages import most_pages, most_queries_per_key
from vyrec.backends.gpu.schedules import gpu_schedules
from vyrec.backends.gpu.schedules.attention import suits_tensor_cores
from vyrec.backends.gpu.schedules.sizes import narrowest
from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer, Panels, layout_of
from vyrec.dialects.exec.sizes import UNBOUNDED
from vyrec.dialects.syntax import Flag, Items
from vyrec.dialects.traversal import children
from vyrec.formats.catalogue import A16, F16, F32
from vyrec.passes.backend import BackendPass
from vyrec.passes.exec.kernel_library import KernelLibrary
from vyrec.passes.exec.predicates import add_size, narrowed
from vyrec.passes.exec.sites import DispatchSite, sites
from vyrec.runtime.abi import EXPANDED_PAGES, LEAST_REUSE, QUERIES_A_KEY
from vyrec.targets import Gpu


class Absorbed(NamedTuple):
    """The dispatches of the absorbed form, in order."""

    rounding: DispatchSite[nn.ConvertOp] | None
    key_up: DispatchSite[nn.MatmulOp]
    attention: DispatchSite[nn.AttentionOp]
    value_up: DispatchSite[nn.MatmulOp]

    @property
    def query(self) -> SSAValue:
        return (self.rounding or self.key_up).reads["x"]

    @property
    def widths(self) -> tuple[int, int]:
        """Of a head's keys and values."""
        return nn.shape_of(self.key_up.op.x)[2], nn.shape_of(self.value_up.op.result)[2]

    @property
    def row_bytes(self) -> int:
        """Of an expanded position."""
        return nn.shape_of(self.key_up.op.x)[1] * sum(self.widths) * F16.size

    def break_even(self, gpu: Gpu) -> float:
        """In queries per cached key. The projections of a new token cost both forms the same."""
        rope = self.attention.op.rope_query
        plain = nn.operations_of_heads(self.key_up.op.x, rope, self.value_up.op.result)
        saved = self.attention.op.kv_operations() - plain
        traffic = 2 * self.row_bytes * gpu.operations_per_byte
        expanding = self.key_up.op.operations() + self.value_up.op.operations() + traffic
        return max(math.ceil(expanding / saved), LEAST_REUSE) if saved > 0 else math.inf


def only_other_user(
    buffer: SSAValue, site: DispatchSite, known: Mapping[Operation, DispatchSite]
) -> DispatchSite | None:
    """Of a scratch buffer, if it runs whenever `site` does."""
    others = [known.get(use.operation) for use in buffer.uses if use.operation is not site.dispatch]
    other = others[0] if len(others) == 1 and isinstance(buffer.owner, exec.AllocOp) else None
    return other if other and other.dispatch.when == site.dispatch.when else None


def is_by_head(site: DispatchSite | None) -> TypeGuard[DispatchSite[nn.MatmulOp]]:
    op = site and site.op
    return (
        isinstance(op, nn.MatmulOp)
        and len(nn.shape_of(op.weight)) == 3
        and not op.expert_pairs()
        and not op.precise.data
    )


def absorbed_forms(module: ModuleOp, gpu: Gpu) -> Iterator[Absorbed]:
    known: Mapping[Operation, DispatchSite] = {site.dispatch: site for site in sites(module, nn.NnOp)}
    for site in (site for site in sites(module, nn.AttentionOp) if site.is_prefill):
        op, reads = site.op, site.reads
        is_latent = reads["keys"] is reads["values"] and nn.shape_of(op.keys)[1] == 1 and op.window is None
        key_up, value_up = (only_other_user(each, site, known) for each in (reads["query"], site.writes["result"]))
        if not (is_latent and suits_tensor_cores(op, gpu) and is_by_head(key_up) and is_by_head(value_up)):
            continue
        before = only_other_user(key_up.reads["x"], key_up, known)
        form = Absorbed(before if before and isinstance(before.op, nn.ConvertOp) else None, key_up, site, value_up)
        if all(width % narrowest(gpu) == 0 for width in form.widths) and layout_of(form.query).format is F32:
            yield form


class Expander:
    """Of one program."""

    def __init__(self, library: KernelLibrary, gpu: Gpu) -> None:
        self.library, self.panels = library, Panels(max(gpu.lanes, 32), gpu.widest_load)
        self.transposed = dict[nn.Shape, SSAValue]()
        """Layers take turns in one buffer, which costs far less than a second copy of each `key_up`."""

    def expand(self, form: Absorbed, least: int) -> None:
        attention, last, ops = form.attention, form.value_up.dispatch, list[Operation]()
        when, (heads, latent, key_width) = last.when, nn.shape_of(form.key_up.op.weight)

        def added(op: exec.AllocOp | exec.ViewOp) -> SSAValue:
            ops.append(op)
            return op.result

        def run(kind: type[nn.NnOp], result: SSAValue, settings: Mapping = {}, **reads: SSAValue) -> SSAValue:
            dispatch = self.library.dispatch(kind, settings, reads, [result], attention.dispatch)
            dispatch.when = Items((*when.data, (QUERIES_A_KEY, least, UNBOUNDED)))
            ops.extend([dispatch, exec.BarrierOp.of(None)])
            return result

        def as_activations(buffer: SSAValue) -> SSAValue:
            """Products read `a16` without scaling it. Its factor is the same on both sides, and so cancels."""
            layout = layout_of(buffer)
            return added(exec.ViewOp.of(Buffer(replace(layout, format=A16)), buffer))

        def expanded(weight: SSAValue) -> SSAValue:
            shape = EXPANDED_PAGES, heads, nn.PAGE, layout_of(weight).shape[1]
            result = pages = added(exec.AllocOp.of(Buffer.of(nn.Tensor.of(shape, F16))))
            if layout_of(latents := attention.reads["keys"]).format is F16:
                result, latents = as_activations(result), as_activations(latents)
            run(nn.ExpandLatentsOp, result, x=latents, weight=weight, pages=attention.reads["pages"])
            return pages

        if (shape := (heads, key_width, latent)) not in self.transposed:
            self.transposed[shape] = added(exec.AllocOp.of(Buffer.of(nn.Tensor.of(shape, F16), panels=self.panels)))
        key_up = run(nn.TransposeWeightOp, self.transposed[shape], weight=form.key_up.reads["weight"])
        own = {"query": form.query, "keys": expanded(key_up), "values": expanded(form.value_up.reads["weight"])}
        if nn.format_of(attention.op.query) is F16:
            rounded = added(exec.AllocOp.of(Buffer.of(nn.Tensor.of(layout_of(form.query).shape, F16))))
            own["query"] = run(nn.ConvertOp, rounded, x=form.query)
        settings = {**attention.settings, "expanded": Flag(True)}
        run(nn.AttentionOp, form.value_up.writes["result"], settings, **{**attention.reads, **own})
        for dispatch in (site.dispatch for site in form if isinstance(site, DispatchSite)):
            dispatch.when = narrowed(when, QUERIES_A_KEY, 1, least - 1) or when
        Rewriter.insert_op([exec.BarrierOp.of(None), *ops[:-1]], InsertPoint.after(last))


@dataclass(frozen=True)
class ExpandMla(BackendPass):
    name = "expand-mla"
    changes_results = True

    def rewrite(self, module: ModuleOp) -> None:
        schedules, library = gpu_schedules(module), KernelLibrary(module)
        forms = list(absorbed_forms(module, schedules.target))
        pages = most_pages(module, (nn.PAGE * form.row_bytes for form in forms))
        for program in children(module, exec.ProgramOp):
            expander, most = Expander(library, schedules.target), most_queries_per_key(program.largest.get("tokens", 0))
            for form in (form for form in forms if form.attention.program is program):
                if pages and (least := form.break_even(schedules.target)) <= most:
                    expander.expand(form, int(least))
            if expander.transposed:
                add_size(program, QUERIES_A_KEY, UNBOUNDED)
                add_size(program, EXPANDED_PAGES, pages)
        library.commit()
