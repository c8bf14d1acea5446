"""Where many queries meet each key, as in a long prompt on tensor cores, unpack a quantised KV cache's pages once.

Each tile of queries would unpack them again, and could not copy them asynchronously. Their scratch memory is bounded
as that of `expand-mla` is, and steps with more pages read the cache itself.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.backends.gpu.expanded_pages import most_pages, most_queries_per_key
from vyrec.backends.gpu.schedules import SEQUENCES_PER_BATCH, gpu_schedules
from vyrec.backends.gpu.schedules.attention import suits_tensor_cores
from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer, layout_of
from vyrec.dialects.exec.sizes import UNBOUNDED
from vyrec.dialects.syntax import Items
from vyrec.formats.catalogue import F16, U32
from vyrec.passes.backend import BackendPass
from vyrec.passes.exec.attention_forms import AttentionForms
from vyrec.passes.exec.kernel_library import KernelLibrary
from vyrec.passes.exec.predicates import add_size, narrowed
from vyrec.passes.exec.sites import DispatchSite, sites
from vyrec.runtime.abi import EXPANDED_PAGES, QUERIES_A_KEY
from vyrec.targets import Gpu
from vyrec.targets.gpu import SMALL_BATCH

LEAST_QUERIES = 128
"""For each key. With fewer, the trip through scratch memory costs more than it saves."""


def quantised_caches(site: DispatchSite) -> list[SSAValue]:
    caches = (buffer for buffer in site.reads.values() if layout_of(buffer).is_paged)
    return list(dict.fromkeys(cache for cache in caches if layout_of(cache).format.is_quantised))


def unpacked_type(cache: SSAValue) -> Buffer:
    return Buffer.of(nn.Tensor.of([EXPANDED_PAGES, *layout_of(cache).shape[1:]], F16))


def least_queries(site: DispatchSite) -> int:
    """The plain form of MLA has a threshold of its own."""
    own = next((least for size, least, _ in site.dispatch.when.data if size == QUERIES_A_KEY), 1)
    return own if own > 1 else LEAST_QUERIES


def readers(module: ModuleOp, gpu: Gpu) -> Iterator[DispatchSite]:
    """Of whole quantised caches, in steps that can have so many queries a key."""
    for site in sites(module, nn.NnOp):
        op, program = site.op, site.program
        is_whole = isinstance(op, nn.HeadsAttendOp) and op.window is None and suits_tensor_cores(op, gpu)
        if (is_whole or isinstance(op, nn.ExpandLatentsOp)) and site.is_prefill and quantised_caches(site):
            tokens, least = min(site.dispatch.when.data[0][2], program.largest.get("tokens", 0)), least_queries(site)
            can_run = narrowed(site.dispatch.when, QUERIES_A_KEY, least, UNBOUNDED)
            if can_run and tokens > SEQUENCES_PER_BATCH and least <= most_queries_per_key(tokens):
                yield site


class Unpacker:
    """Of one program, whose caches have been written by the time that the first of their readers runs."""

    def __init__(self, found: list[DispatchSite], forms: AttentionForms) -> None:
        self.forms, self.library, self.least = forms, forms.library, min(map(least_queries, found))
        self.unpacked = dict[tuple[SSAValue, SSAValue], list[SSAValue]]()

    def pages_of(self, cache: SSAValue, site: DispatchSite) -> list[SSAValue]:
        """The unpacked pages, and block tables for them."""
        if (key := (cache, site.reads["pages"])) not in self.unpacked:
            types = unpacked_type(cache), Buffer.of(nn.Tensor.of([EXPANDED_PAGES], U32))
            self.unpacked[key] = results = list[SSAValue](exec.AllocOp.of(type).result for type in types)
            reads = {"x": cache, "pages": site.reads["pages"]}
            dispatch = self.library.dispatch(nn.UnpackPagesOp, {}, reads, results, site.dispatch)
            tokens = site.dispatch.when.data[0][0], SMALL_BATCH + 1, UNBOUNDED
            dispatch.when = Items((tokens, (QUERIES_A_KEY, self.least, UNBOUNDED)))
            ops = [*(result.owner for result in results), exec.BarrierOp.of(None), dispatch, exec.BarrierOp.of(None)]
            Rewriter.insert_op([op for op in ops if isinstance(op, Operation)], InsertPoint.before(site.dispatch))
        return self.unpacked[key]

    def redirect(self, site: DispatchSite) -> None:
        buffers, when, least = dict[SSAValue, SSAValue](), site.dispatch.when, least_queries(site)
        for cache in quantised_caches(site):
            buffers[cache], buffers[site.reads["pages"]] = self.pages_of(cache, site)
        reads = {name: buffers.get(buffer, buffer) for name, buffer in site.reads.items()}
        many, few = (narrowed(when, QUERIES_A_KEY, *ends) for ends in ((least, UNBOUNDED), (1, least - 1)))
        if not (many and few):
            site.replace(self.library, site.settings, reads)
            return
        writes = [self.forms.result_for(site, many), *site.dispatch.writes[1:]]
        twin = self.library.dispatch(type(site.op), site.settings, reads, writes, site.dispatch)
        twin.when = many
        Rewriter.insert_op(twin, InsertPoint.after(site.dispatch))
        self.forms.restrict(site, few)


@dataclass(frozen=True)
class UnpackKvPages(BackendPass):
    name = "unpack-kv-pages"

    def rewrite(self, module: ModuleOp) -> None:
        schedules, library = gpu_schedules(module), KernelLibrary(module)
        by_program, forms = defaultdict[exec.ProgramOp, list[DispatchSite]](list), AttentionForms(module, library)
        for site in (every := list(readers(module, schedules.target))):
            by_program[site.program].append(site)
        sizes = (
            sum(unpacked_type(cache).data.byte_strides({})[0] for cache in quantised_caches(site)) for site in every
        )
        pages = most_pages(module, sizes)
        for program, found in by_program.items() if pages else ():
            unpacker = Unpacker(found, forms)
            for site in found:
                unpacker.redirect(site)
            add_size(program, QUERIES_A_KEY, UNBOUNDED)
            add_size(program, EXPANDED_PAGES, min(pages, program.largest.get(EXPANDED_PAGES, pages)))
        library.commit(site.dispatch.callee.data for site in every)
