"""On a GPU, skip the indexer's dispatches while all sequences are so short that attention takes every row."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import layout_of
from vyrec.dialects.exec.sizes import UNBOUNDED
from vyrec.passes.backend import BackendPass
from vyrec.passes.exec.predicates import narrowed
from vyrec.passes.exec.sites import sites


@dataclass(frozen=True)
class SkipIndexer(BackendPass):
    name = "skip-indexer"

    def rewrite(self, module: ModuleOp) -> None:
        scores = {site.writes["result"]: site for site in sites(module, nn.IndexerScoresOp)}
        attentions = {site.dispatch: site for site in sites(module, nn.SparseAttentionOp)} if scores else {}
        for choice in sites(module, nn.TopKIndicesOp) if scores else ():
            chosen, scoring = choice.writes["result"], scores.get(choice.reads["ranks"])
            readers = [attentions.get(use.operation) for use in chosen.uses if use.operation is not choice.dispatch]
            if (
                scoring is None
                or not isinstance(chosen.owner, exec.AllocOp)
                or scoring.writes["result"].uses.get_length() > 2
            ):
                continue
            pages, ratio = scoring.reads["pages"], choice.op.ratio
            kinds = {site and (site.reads["pages"], site.op.ratio.data * site.op.pool.data) for site in readers}
            if not kinds <= {(pages, ratio.data)}:
                continue
            entries, short = layout_of(pages).shape[0], layout_of(chosen).shape[1] * ratio.data // nn.PAGE
            if short and isinstance(entries, str):
                for dispatch in (scoring.dispatch, choice.dispatch):
                    dispatch.when = narrowed(dispatch.when, entries, short + 1, UNBOUNDED) or dispatch.when
