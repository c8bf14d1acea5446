"""With few tokens, let each task of a matmul normalise and round its own input, which saves a phase."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass

from vyrec.dialects import nn
from vyrec.formats.catalogue import F32
from vyrec.passes.exec.kernel_library import KernelLibrary
from vyrec.passes.exec.sites import Site, erase_if_unread, sites
from vyrec.passes.target import target_of
from vyrec.targets import Gpu

MOST_OUTPUTS = 16384
"""With more, so many tasks repeat the work that a phase costs less."""
RESERVED_BYTES = 8192
"""Of shared memory, for the sums that subgroups exchange."""


def is_worthwhile(matmul: nn.MatmulOp, gpu: Gpu) -> bool:
    x = nn.tensor_of(matmul.x)
    fits = x.format.row_bytes(x.shape[-1]) <= gpu.shared - RESERVED_BYTES
    # The input of experts is ready while their router still runs.
    is_plain = not matmul.slots() and matmul.prepare is None
    # Shared memory is written in words, which only these formats are packed into.
    fits &= x.format.is_quantised or x.format is F32
    return fits and is_plain and nn.shape_of(matmul.result)[-1] <= MOST_OUTPUTS


@dataclass(frozen=True)
class FusePrologues(ModulePass):
    name = "fuse-prologues"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not isinstance(gpu := target_of(op), Gpu):
            return
        found: list[Site] = [*sites(op, nn.RmsNormOp), *sites(op, nn.ConvertOp)]
        producers, library = {site.writes["result"]: site for site in found if site.has_few_rows}, KernelLibrary(op)
        for site in list(sites(op, nn.MatmulOp)):
            producer = producers.get(site.reads["x"])
            if producer is None or not is_worthwhile(site.work, gpu):
                continue
            prepare = StringAttr(nn.format_of(site.work.x).name)
            settings = site.work.settings() | producer.work.settings() | {"prepare": prepare}
            site.replace(library, settings, {**site.reads, **producer.reads})
            erase_if_unread(producer.dispatch)
        op.body.block.add_ops(library.unplaced())
