"""Turn each `nn.program` into an `exec.program`: a buffer for each value and a dispatch for each primitive.

The result is plain and correct, with a barrier after every dispatch and no memory shared. Later passes improve both.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer, layout_of
from vyrec.dialects.locations import inherit
from vyrec.dialects.syntax import Op
from vyrec.dialects.traversal import children
from vyrec.errors import CompileError
from vyrec.kernels import KERNELS
from vyrec.passes.exec.kernel_library import KernelLibrary, Settings
from vyrec.passes.exec.pages import lay_out_pages
from vyrec.passes.exec.views import view_of
from vyrec.passes.nn.liveness import live_ops


def weight_buffer(op: nn.WeightOp) -> exec.WeightOp:
    cut = {name: setting for name, setting in op.settings().items() if name not in ("panels", "place")}
    type = Buffer.of(nn.tensor_of(op.result), panels=op.panels.data)
    weight = exec.WeightOp.of(type, **cut, streamed=op.place.data == "streamed")
    return weight.but(Buffer.of(type.tensor, mapped=weight.as_mapped)) if op.place.data == "mapped" else weight


class ProgramFormer:
    def __init__(self, graph: nn.ProgramOp, library: KernelLibrary) -> None:
        self.graph, self.library, self.output = graph, library, graph.output
        self.ops = live_ops(self.output)
        self.caches, self.paging = lay_out_pages(graph, [op for op in self.ops if isinstance(op, nn.CacheOp)])
        self.body = Block()
        inputs = map(self.argument, graph.inputs.data, graph.body.block.args)
        self.buffers: dict[SSAValue, SSAValue] = dict(zip(graph.body.block.args, inputs, strict=True))
        self.outputs = list(map(self.argument, graph.outputs.data, self.output.operands))
        self.destinations = dict(zip(self.output.operands, self.outputs, strict=True))

    def form(self) -> exec.ProgramOp:
        for op in self.ops:
            self.buffers.update(zip(op.results, self.translate(op), strict=True))
        for value, argument in zip(self.output.operands, self.outputs, strict=True):
            if self.buffers[value] is not argument:
                self.copy(self.buffers[value], argument)
        promises = {"index_limits": unique(self.index_limits()), "at_most": unique(self.size_limits())}
        return exec.ProgramOp.of(None, **self.graph.settings() | promises | self.paging, body=self.body)

    def translate(self, op: Operation) -> list[SSAValue]:
        """Add what computes an op, and give the buffers of its results."""
        match op:
            case nn.WeightOp():
                return [self.add(weight_buffer(op), op.result)]
            case nn.ConstantOp():
                return [self.add(exec.ConstantOp.of(Buffer.of(nn.tensor_of(op.result)), **op.settings()), op.result)]
            case nn.CacheOp():
                return [self.add(self.caches[op], op.result)]
            case nn.OffloadOp():
                given, y = [self.buffers[value] for value in op.operands[1:]], self.buffers[op.y]
                call = exec.DispatchOp.of(None, given, y, callee=op.callee, host_rows=op.rows)
                self.body.add_ops([inherit(call, op), exec.BarrierOp.of(None)])
                return [y]
            case nn.ViewOp():
                return [self.view(op, self.buffers[op.x])]
            case nn.NnOp() if op.__class__ in KERNELS:
                reads = {name: self.buffers[value] for name, value in op.named_operands().items() if value is not None}
                changed = {result: self.buffers[operand] for result, operand in op.in_place().items()}
                writes = [changed.get(result) or self.storage(result) for result in op.results]
                self.dispatch(op.__class__, op.settings(), reads, writes, op)
                return writes
        raise CompileError(
            f"@{self.graph.sym_name.data}: {op.name} has no kernel. "
            "A pass must first turn it into primitives, as decompose and absorb-mla do."
        )

    def argument(self, name: str, value: SSAValue) -> SSAValue:
        argument = self.body.insert_arg(Buffer.of(nn.tensor_of(value)), len(self.body.args))
        argument.name_hint = name if name.isascii() and name.isidentifier() else None
        return argument

    def add(self, op: Op, value: SSAValue) -> SSAValue:
        self.body.add_op(op)
        op.results[0].name_hint = value.name_hint
        return op.results[0]

    def allocate(self, value: SSAValue) -> SSAValue:
        return self.add(exec.AllocOp.of(Buffer.of(nn.tensor_of(value))), value)

    def storage(self, value: SSAValue) -> SSAValue:
        return self.destinations.get(value) or self.allocate(value)

    def view(self, op: nn.ViewOp, buffer: SSAValue) -> SSAValue:
        if (found := view_of(op, layout_of(buffer))) is None:
            return self.view(op, self.copy(buffer, self.allocate(op.x)))
        type, offset = found
        return self.add(exec.ViewOp.of(type, buffer, offset=offset), op.result)

    def copy(self, source: SSAValue, target: SSAValue) -> SSAValue:
        self.dispatch(nn.ConvertOp, {}, {"x": source}, [target])
        return target

    def dispatch(
        self,
        kind: type[Op],
        settings: Settings,
        reads: Mapping[str, SSAValue],
        writes: list[SSAValue],
        origin: Operation | None = None,
    ) -> None:
        self.body.add_ops([self.library.dispatch(kind, settings, reads, writes, origin), exec.BarrierOp.of(None)])

    def index_limits(self) -> Iterator[tuple[str, Any]]:
        """Kernels do not check indices, so the runtime must check those that the caller gives."""
        names = dict[SSAValue, str](zip(self.body.args, self.graph.inputs.data, strict=False))
        for op in (op for op in self.ops if isinstance(op, nn.NnOp) and any(map(is_index, op.operands))):
            operands = op.named_operands()
            for name, domain in op.domains().items():
                limit = domain.below if isinstance(domain, nn.Index | nn.Positions) else 0
                buffer = self.buffers.get(operands.get(name))  # type: ignore[arg-type]
                if buffer and isinstance(limit, int) and limit and (root := exec.root_of(buffer)[0]) in names:
                    yield names[root], limit

    def size_limits(self) -> Iterator[tuple[Any, Any]]:
        """Without pages, the last rows of the keys belong to the queries. Every size is at least 1."""
        for op in self.ops:
            if isinstance(op, nn.AttentionOp) and op.pages is None:
                queries, rows = nn.shape_of(op.query)[0], nn.shape_of(op.keys)[0]
                if queries not in (1, rows):
                    yield queries, rows


def is_index(value: SSAValue) -> bool:
    return nn.format_of(value).is_integer


def unique(items: Iterator[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(items))


@dataclass(frozen=True)
class FormKernels(ModulePass):
    name = "form-kernels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        library = KernelLibrary(op)
        for graph in children(op, nn.ProgramOp):
            program = ProgramFormer(graph, library).form()
            Rewriter.replace_op(graph, [*library.unplaced(), program], [])
