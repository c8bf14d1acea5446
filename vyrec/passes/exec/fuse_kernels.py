"""Merge dispatches into kernels of several ops, where that saves a trip through memory or a barrier.

A kernel has a root op, whose algorithm lays out its tasks. Consumers take the root's result a block at a time, and
producers compute its operands as it reads them. The rules below say what pays; `tile` joins the ops' bodies.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import layout_of
from vyrec.dialects.exec.sizes import dispatches_of
from vyrec.dialects.module import symbols
from vyrec.formats.catalogue import F32, WIDEST_GROUP
from vyrec.kernels import ROWS
from vyrec.kernels.composition import hands_on_blocks, only_multiplies_input
from vyrec.passes.exec.erasing import erase_if_unread
from vyrec.passes.exec.kernel_library import KernelLibrary, Member, inputs_of
from vyrec.passes.exec.sites import DispatchSite, sites
from vyrec.passes.target import target_of
from vyrec.targets import Target

MOST_BUFFERS = 12
"""A GPU's kernel takes 16 arguments, its sizes included."""
MOST_REPEATS = 16384
"""Outputs of a product whose tasks each repeat a producer. With more, the barrier costs less."""
RESERVED_BYTES = 8192
"""Of shared memory, for the sums that warps exchange."""


@dataclass(eq=False)
class Fusion:
    """The sites that will be one kernel, in an order in which they can run. It takes the place of the last."""

    root: DispatchSite
    sites: list[DispatchSite]

    @property
    def last(self) -> DispatchSite:
        return self.sites[-1]

    @property
    def is_elementwise_after_root(self) -> bool:
        return all(site.op.is_elementwise or site is self.root or are_alike(site, self.root) for site in self.sites)

    @property
    def repeated(self) -> list[DispatchSite]:
        """The producers that other dispatches read too, so that they may still run alone."""
        own = {site.dispatch for site in self.sites}
        uses = ((site, use) for site in self.sites[:-1] for buffer in site.writes.values() for use in buffer.uses)
        return [site for site, use in uses if use.operation not in own]

    @property
    def sums_rows(self) -> bool:
        return any(site.op.has_trait(nn.SumsRows) for site in self.sites)


class Fuser:
    """Of one program."""

    def __init__(self, program: exec.ProgramOp, found: list[DispatchSite], target: Target) -> None:
        self.target = target
        dispatches = dispatches_of(program)
        self.places = {dispatch: place for place, dispatch in enumerate(dispatches)}
        self.writers = defaultdict[SSAValue, list[exec.DispatchOp]](list)
        for dispatch in dispatches:
            for buffer in dispatch.writes:
                self.writers[exec.root_of(buffer)[0]].append(dispatch)
        self.fusions = {site.dispatch: Fusion(site, [site]) for site in found}
        """By the dispatch of their last site."""

    def run(self) -> list[Fusion]:
        for fusion in list(self.fusions.values()):
            self.join_producer(fusion.root)
        for fusion in list(self.fusions.values()):
            for name, buffer in fusion.root.reads.items():
                self.take_producer(fusion, name, buffer)
        return [fusion for fusion in self.fusions.values() if len(fusion.sites) > 1]

    def producer(self, buffer: SSAValue, reader: DispatchSite) -> Fusion | None:
        """What alone writes a scratch buffer, if it could run where `reader` does."""
        is_scratch = isinstance(buffer.owner, exec.AllocOp) and buffer.owner.offset is None
        if not is_scratch or len(writers := self.writers[buffer]) != 1 or writers[0].when != reader.dispatch.when:
            return None
        if not (fusion := self.fusions.get(writers[0])) or buffer not in writers[0].writes:
            return None
        return fusion if self.may_wait(fusion, reader) else None

    def may_wait(self, fusion: Fusion, reader: DispatchSite) -> bool:
        """Whether what it reads, such as a KV cache, stays as it is until `reader` has run."""
        start, end = self.places[fusion.last.dispatch], self.places[reader.dispatch]
        roots = (exec.root_of(buffer)[0] for site in fusion.sites for buffer in site.reads.values())
        return start < end and not any(start < self.places[w] <= end for root in roots for w in self.writers[root])

    def private_producers(self, reader: DispatchSite) -> Iterator[Fusion]:
        """Of the float32 block operands that nothing else reads, last first: a residual's branch comes last."""
        whole = {buffer for name, buffer in reader.reads.items() if name not in reader.op.block_operands()}
        for buffer in reversed(list(reader.reads.values())):
            fusion = self.producer(buffer, reader) if layout_of(buffer).format is F32 and buffer not in whole else None
            if fusion and len(fusion.last.writes) == 1 and is_read_only_by(buffer, fusion.last, reader):
                yield fusion

    def join_producer(self, site: DispatchSite) -> None:
        """Make `site` a consumer in the kernel of one of its operands."""
        if not site.op.block_operands():
            return
        producers = list(self.private_producers(site))
        if not (fusion := next((each for each in producers if self.can_consume(site, each)), None)):
            return
        siblings = dict.fromkeys(each for each in producers if each is not fusion and is_sibling(each, fusion, site))
        joined = Fusion(fusion.root, [*fusion.sites, *(site for each in siblings for site in each.sites), site])
        if count_arguments(joined) <= MOST_BUFFERS:
            for each in (fusion, *siblings):
                del self.fusions[each.last.dispatch]
            self.fusions[site.dispatch] = joined

    def can_consume(self, site: DispatchSite, fusion: Fusion) -> bool:
        op, root = site.op, fusion.root.op
        if not hands_on_blocks(root):
            return False
        is_aligned = root.has_trait(nn.StoresAnyFormat) and fusion.is_elementwise_after_root
        if nn.format_of(op.result).is_quantised:
            return is_aligned and op.is_elementwise and nn.shape_of(op.result)[-1] % WIDEST_GROUP == 0
        if op.reads_neighbours:
            return is_aligned
        if op.is_elementwise:
            return True
        # These take tasks from the root, which only pays while barriers are most of the time.
        if not (isinstance(root, nn.ProductOp) and self.is_latency_bound(site)):
            return False
        if op.has_trait(nn.SumsRows):  # All of a token's outputs then meet in shared memory.
            fits = 4 * nn.shape_of(root.result)[1] * max(self.target.lanes, 32) <= self.target.shared_bytes // 2
            # A block's rows are then the token's experts, and a dot product takes its rows from `x`.
            has_pairs = "experts" in fusion.root.reads and len(nn.shape_of(root.x)) == 3
            return fits and has_pairs and len(fusion.sites) == 1
        return not any(type(each.op) is type(op) for each in fusion.sites)

    def take_producer(self, fusion: Fusion, name: str, buffer: SSAValue) -> None:
        """Have the root compute one of its operands itself."""
        root = fusion.root
        if self.fusions.get(fusion.last.dispatch) is not fusion or not (found := self.producer(buffer, fusion.last)):
            return
        if len(found.sites) > 1 or count_arguments(Fusion(root, [found.root, *fusion.sites])) > MOST_BUFFERS:
            return
        op, made = found.root.op, set(found.root.writes.values())
        if {other for site in fusion.sites for other, read in site.reads.items() if read in made} != {name}:
            return
        if name == root.op.read_by_rows:
            if type(op) in ROWS and layout_of(buffer).format is F32 and is_read_only_by(buffer, found.root, root):
                fusion.sites.insert(0, found.root)
        elif self.is_latency_bound(root) and self.is_worth_repeating(found.root, fusion, name):
            fusion.sites.insert(0, found.root)

    def is_worth_repeating(self, producer: DispatchSite, fusion: Fusion, name: str) -> bool:
        """Whether each task of a product should do a small op again, in place of waiting for it."""
        root, op = fusion.root.op, producer.op
        if not isinstance(root, nn.ProductOp):
            return False
        if name == "experts":  # A product with an input for each expert runs later, when the choice is there to read.
            is_first = len(nn.shape_of(root.x)) == 2 and not fusion.sums_rows
            return is_first and isinstance(op, nn.RouteOp) and op.table is None
        x = nn.tensor_of(root.x)
        # Shared memory is written in words, which only these formats are packed into.
        fits = x.format.row_bytes(x.shape[-1]) <= self.target.shared_bytes - RESERVED_BYTES
        fits &= x.format.is_quantised or x.format is F32
        # The input of experts is ready while their router still runs.
        is_dense = name == "x" and not root.expert_pairs() and nn.shape_of(root.result)[-1] <= MOST_REPEATS
        return fits and is_dense and isinstance(op, nn.RmsNormOp | nn.ConvertOp) and only_multiplies_input(root)

    def is_latency_bound(self, site: DispatchSite) -> bool:
        return self.target.has_costly_dispatches and site.is_small_batch


def is_read_only_by(buffer: SSAValue, writer: DispatchSite, reader: DispatchSite) -> bool:
    return all(use.operation in (writer.dispatch, reader.dispatch) for use in buffer.uses)


def are_alike(first: DispatchSite, second: DispatchSite) -> bool:
    """Whether they are products that differ only in the values of their weights."""
    if not isinstance(first.op, nn.MatmulOp) or type(first.op) is not type(second.op):
        return False
    inputs = [{**site.reads, "weight": site.reads["weight"].type} for site in (first, second)]
    return inputs[0] == inputs[1] and first.settings == second.settings


def is_sibling(other: Fusion, fusion: Fusion, consumer: DispatchSite) -> bool:
    """Whether `other` is a product of the root's own input, as a gate is, so that one task can compute both."""
    first, second = other.root, fusion.root
    chains = other.is_elementwise_after_root and fusion.is_elementwise_after_root and consumer.op.is_elementwise
    is_plain = not any(site.op.reads_neighbours for site in (*other.sites, consumer))
    return chains and is_plain and are_alike(first, second)


def count_arguments(fusion: Fusion) -> int:
    return len(inputs_of(members_of(fusion), 0)) + len(fusion.last.writes)


def members_of(fusion: Fusion) -> list[Member]:
    return [Member(type(site.op), site.settings, site.reads, list(site.writes.values())) for site in fusion.sites]


def rewrite(fusion: Fusion, library: KernelLibrary) -> None:
    dispatch = library.fused(members_of(fusion), fusion.sites.index(fusion.root), fusion.root.dispatch)
    dispatch.when = fusion.last.dispatch.when
    Rewriter.replace_op(fusion.last.dispatch, dispatch)
    for site in reversed(fusion.sites[:-1]):
        erase_if_unread(site.dispatch)


@dataclass(frozen=True)
class FuseKernels(ModulePass):
    name = "fuse-kernels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        found, fusions = defaultdict[exec.ProgramOp, list[DispatchSite]](list), list[Fusion]()
        for site in sites(op, nn.NnOp):
            found[site.program].append(site)
        for program, own in found.items():
            fusions += Fuser(program, own, target_of(op)).run()
        fused = {site.dispatch for fusion in fusions for site in fusion.sites}
        replaced = {dispatch.callee.data for dispatch in fused}
        # A fused kernel takes its root's name, unless that still runs alone somewhere.
        roots = {fusion.root.dispatch.callee.data for fusion in fusions}
        alone = {site.dispatch.callee.data for own in found.values() for site in own if site.dispatch not in fused}
        alone |= {site.dispatch.callee.data for fusion in fusions for site in fusion.repeated}
        library, reused = KernelLibrary(op), roots - alone
        library.names.taken -= reused
        for fusion in fusions:
            rewrite(fusion, library)
        for kernel in [kernel for name, kernel in symbols(op).items() if name in reused]:
            Rewriter.erase_op(kernel)
        library.commit(replaced - reused)
