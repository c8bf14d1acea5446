"""Gives a dispatch of attention other forms, which take over for some sizes."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer, layout_of
from vyrec.dialects.syntax import Int, Items
from vyrec.passes.exec.kernel_library import KernelLibrary
from vyrec.passes.exec.sites import DispatchSite, sites

Site = DispatchSite[nn.AttentionOp]


class AttentionForms:
    """Of one module. Each form gets its own copy of an output gate, so that the gate can be fused with it."""

    def __init__(self, module: ModuleOp, library: KernelLibrary) -> None:
        self.library, self._maps = library, {site.dispatch for site in sites(module, nn.MapOp)}

    def add_splits(self, site: Site, count: int, pages_at_once: int, when: Items) -> None:
        """KV splits and their merge, which run `when`. `restrict` must then leave the site the other cases."""
        dispatch, reads = site.dispatch, site.reads
        (tokens, heads, width), run = layout_of(site.writes["result"]).shape, {"run": Int(pages_at_once)}
        most_tokens = next(most for name, _, most in when.data if name == tokens)

        def scratch(*shape: int) -> SSAValue:
            alloc = exec.AllocOp.of(Buffer.of(nn.Tensor.of([most_tokens, heads, *shape])))
            view = exec.ViewOp.of(Buffer.of(nn.Tensor.of([tokens, heads, *shape])), alloc.result)
            Rewriter.insert_op([alloc, view], InsertPoint.before(dispatch))
            return view.result

        partial = {"parts": scratch(count, width), "softmax": scratch(2, count)}
        settings = {name: value for name, value in site.settings.items() if name in ("scale", "window")} | run
        splits = self.library.dispatch(nn.AttentionSplitsOp, settings, reads, list(partial.values()), dispatch)
        inputs, result = partial | {"positions": reads["positions"]}, self.result_for(site, when)
        merge = self.library.dispatch(nn.MergeSplitsOp, run, inputs, [result], dispatch)
        splits.when = merge.when = when
        Rewriter.insert_op([splits, exec.BarrierOp.of(None), merge], InsertPoint.after(dispatch))

    def result_for(self, site: DispatchSite, when: Items) -> SSAValue:
        """The buffer that another form writes, which runs `when`."""
        result, gate = site.writes["result"], self._gate_of(site)
        if gate is None or not isinstance(result.owner, exec.AllocOp):
            return result
        Rewriter.insert_op(alloc := result.owner.clone(), InsertPoint.after(result.owner))
        own_gate = gate.clone_without_regions({result: alloc.result})
        own_gate.when = when
        Rewriter.insert_op(own_gate, InsertPoint.after(gate))
        return alloc.result

    def restrict(self, site: DispatchSite, when: Items) -> None:
        for dispatch in filter(None, (self._gate_of(site), site.dispatch)):
            dispatch.when = when

    def _gate_of(self, site: DispatchSite) -> exec.DispatchOp | None:
        """The `nn.map` that alone reads its result."""
        result = site.writes["result"]
        match [use.operation for use in result.uses if use.operation is not site.dispatch]:
            case [exec.DispatchOp() as reader] if reader in self._maps and reader.when == site.dispatch.when:
                return reader if exec.is_scratch(result.owner) else None
        return None
