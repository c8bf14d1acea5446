"""In a prefill on a GPU, give the delta rule its chunked form, which turns most of its work into matrix products.

The recurrent form waits for two reductions at every token, with too few tasks to hide that.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.backends.gpu.schedules import gpu_schedules
from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer
from vyrec.formats.catalogue import F32
from vyrec.formats.encoding import Format
from vyrec.passes.backend import BackendPass
from vyrec.passes.exec.kernel_library import KernelLibrary
from vyrec.passes.exec.sites import DispatchSite, sites

GATES = ("query", "key", "decay", "beta")


def chunk(site: DispatchSite[nn.DeltaRuleOp], library: KernelLibrary, size: int, format: Format) -> None:
    dispatch, (tokens, heads, decays), width = site.dispatch, nn.shape_of(site.op.decay), nn.shape_of(site.op.key)[2]

    def scratch(format: Format, *shape: int) -> SSAValue:
        alloc = exec.AllocOp.of(Buffer.of(nn.Tensor.of([tokens, heads, *shape], format)))
        Rewriter.insert_op(alloc, InsertPoint.before(dispatch))
        return alloc.result

    between = {"factors": scratch(format, 3, width), "mix": scratch(format, size), "fade": scratch(F32, decays)}
    gates = {name: site.reads[name] for name in (*GATES, "targets")}
    rest = {name: buffer for name, buffer in site.reads.items() if name not in GATES}
    first = library.dispatch(nn.DeltaChunksOp, site.settings, gates, list(between.values()), dispatch)
    second = library.dispatch(nn.DeltaScanOp, {}, rest | between, dispatch.writes, dispatch)
    first.when = second.when = dispatch.when
    Rewriter.replace_op(dispatch, [first, exec.BarrierOp.of(None), second])


@dataclass(frozen=True)
class ChunkDeltaRule(BackendPass):
    name = "chunk-delta-rule"
    changes_results = True

    def rewrite(self, module: ModuleOp) -> None:
        schedules, library = gpu_schedules(module), KernelLibrary(module)
        found = [site for site in sites(module, nn.DeltaRuleOp) if site.is_prefill]
        for site in found:
            if chunks := schedules.delta_chunks(site.op):
                chunk(site, library, *chunks)
        library.commit(site.dispatch.callee.data for site in found)
