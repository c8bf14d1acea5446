"""In a prefill on tensor cores, keep activations as float16 instead of 8 bits.

Tensor cores multiply float16 anyway. Every task would decode its rows again, and their producer would reduce to round.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer, layout_of
from vyrec.dialects.traversal import descendants
from vyrec.formats.catalogue import A16, ACTIVATIONS
from vyrec.passes.backend import BackendPass
from vyrec.passes.exec.kernel_library import KernelLibrary
from vyrec.passes.exec.sites import sites
from vyrec.passes.target import target_of


def with_views(buffer: SSAValue) -> Iterator[SSAValue]:
    yield buffer
    for use in list(buffer.uses):
        if isinstance(use.operation, exec.ViewOp):
            yield from with_views(use.operation.result)


@dataclass(frozen=True)
class CastActivations(BackendPass):
    name = "cast-activations"
    changes_results = True

    def rewrite(self, module: ModuleOp) -> None:
        if not target_of(module).has_mma:
            return
        found, changed = {site.dispatch: site for site in sites(module, nn.NnOp)}, set[exec.DispatchOp]()
        for alloc in [op for op in descendants(module, exec.AllocOp) if op.offset is None]:
            if layout_of(alloc.result).format not in ACTIVATIONS.values():
                continue
            buffers = list(with_views(alloc.result))
            users = [use.operation for b in buffers for use in b.uses if not isinstance(use.operation, exec.ViewOp)]
            dispatches = [user for user in users if user in found and isinstance(user, exec.DispatchOp)]
            is_whole = not any(layout_of(buffer).strides or exec.root_of(buffer)[1] for buffer in buffers)
            readers = [found[user].op for user in dispatches if set(user.reads) & set(buffers)]
            is_whole &= all(isinstance(reader, nn.ProductOp) for reader in readers)
            if is_whole and users == dispatches and all(found[user].is_prefill for user in dispatches):
                changed.update(dispatches)
                for buffer in buffers:
                    Rewriter.replace_value_with_new_type(buffer, Buffer.of(nn.Tensor.of(layout_of(buffer).shape, A16)))

        library = KernelLibrary(module)
        for site in [site for site in sites(module, nn.NnOp) if site.dispatch in changed]:
            site.replace(library, site.settings, site.reads)
        library.commit(dispatch.callee.data for dispatch in changed)
