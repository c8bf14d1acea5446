"""Cut a model's step into one program for each pipeline stage (an MPI rank), before the layers in `starts`.

It runs after all fusion, so the ranks have the kernels of the whole, and give the same bits. Each program takes all
of the step's inputs, and then what the one before it hands on. A rank that reads an earlier rank's KV cache is
handed the new rows, and keeps a copy of that cache.

Second programs are cut at the same layers, so each finds its weights and caches on the rank that has the step's. A
drafter's layers come after the model's, and so lie on the last rank. A rank with none of its ops has no stage of it.
"""

from bisect import bisect_right
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from vyrec.dialects import nn
from vyrec.dialects.graph import Graph
from vyrec.dialects.locations import layer_number, layer_of
from vyrec.errors import CompileError, ConfigError
from vyrec.passes.exec.pages import lay_out_pages
from vyrec.passes.exec.sharing import sharing_with, step_in
from vyrec.passes.nn.liveness import live_ops


def owners_of(ops: list[Operation], starts: tuple[int, ...]) -> dict[Operation, int]:
    """The rank of each op of a layer, the embedding or the head. Weights and cos/sin tables go where needed."""
    owners, rank = {}, 0
    for op in filter(layer_of, ops):
        if (number := layer_number(op)) is not None:
            rank = bisect_right(starts, number)
        elif layer_of(op) == "head":
            rank = len(starts)
        owners[op] = rank
    return owners


def fills_whole_cache(op: Operation) -> bool:
    """Whether it alone writes a KV cache, so that doing it again elsewhere gives an equal one."""
    if not isinstance(op, nn.CacheWriteOp | nn.SlidingWriteOp) or op.fills_shared_cache:
        return False
    if not (isinstance(op.cache.owner, nn.CacheOp) and op.cache.has_one_use()):
        return False
    return not any(isinstance(use.operation, nn.WritesCacheOp) for use in op.result.uses)


def needed_by(values: list[SSAValue], owners: dict[Operation, int], rank: int) -> tuple[set[Operation], list[SSAValue]]:
    """The ops with which a rank computes `values`, and the values that it takes from earlier ranks."""
    ops, taken, waiting = set[Operation](), dict[SSAValue, None](), values[::-1]
    while waiting:
        if not isinstance(op := (value := waiting.pop()).owner, Operation) or op in ops:
            continue
        if fills_whole_cache(op):
            ops |= {op, *(x.owner for x in op.operands if isinstance(x.owner, nn.CacheOp))}
            waiting += op.operands
        elif owners.get(op, rank) < rank:
            taken[value] = None
        else:
            ops.add(op)
            waiting += op.operands
    return ops, list(taken)


def stages_of(program: nn.ProgramOp, starts: tuple[int, ...], paging: dict[str, Attribute]) -> list[nn.ProgramOp]:
    name, owners = program.sym_name.data, owners_of(ops := live_ops(program.output), starts)
    given, stages = dict(zip(program.outputs.data, program.output.operands, strict=True)), list[nn.ProgramOp]()
    for rank in reversed(range(len(starts) + 1)):
        kept = [op.result for op in ops if isinstance(op, nn.NnOp) and op.fills_shared_cache and owners.get(op) == rank]
        own, taken = needed_by([*given.values(), *kept], owners, rank)
        if any(owners.get(op, rank) > rank and isinstance(op, nn.WritesCacheOp) for op in own):
            raise CompileError(f"@{name} goes back to a layer before {starts[rank]}, so it cannot be split there")
        if not own and (rank or stages):
            continue
        if any(not isinstance(size := nn.shape_of(value)[0], str) or size not in program.largest for value in taken):
            raise CompileError(f"layers before and after {starts[rank - 1]} share a cache, so cannot be split")
        carried = {f"from_{rank - 1}_{number}": value for number, value in enumerate(taken)}
        graph = Graph(f"{name}.{rank}", program.largest)
        inputs = dict[str, SSAValue](zip(program.inputs.data, program.body.block.args, strict=True)) | carried
        inside = {value: graph.input(role, nn.tensor_of(value)) for role, value in inputs.items()}
        graph.block.add_ops([each.clone(inside) for each in ops if each in own])
        stages.insert(0, graph.finish(**{role: inside[value] for role, value in given.items()}))
        stages[0].properties.update(paging)
        given = carried
    return stages


@dataclass(frozen=True)
class SplitLayers(ModulePass):
    name = "split-layers"

    starts: tuple[int, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.starts:
            return
        step = step_in(op)
        owners = owners_of(live_ops(step.output), self.starts)
        layered = {rank for each, rank in owners.items() if layer_number(each) is not None}
        if list(self.starts) != sorted(self.starts) or len(layered) <= len(self.starts):
            raise ConfigError(f"split-layers: the starts {list(self.starts)} must rise, and leave each rank a layer.")
        # One rank numbers the slots and the pages of all.
        pagings = {
            program: lay_out_pages(
                program, [cache for cache in live_ops(program.output) if isinstance(cache, nn.CacheOp)]
            )[1]
            for program in sharing_with(step)
            if isinstance(program, nn.ProgramOp)
        }
        for program, paging in pagings.items():
            Rewriter.replace_op(program, stages_of(program, self.starts, paging), [])
