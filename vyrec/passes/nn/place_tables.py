"""Leave the tables of `nn.look_up` mapped in the checkpoint, since a token reads only a few of their rows.

Only a CPU can read them there. So a GPU's lookups become programs of the nested module `@host`.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from vyrec.dialects import nn
from vyrec.dialects.module import Names, host_of
from vyrec.dialects.traversal import children
from vyrec.passes.nn.offloading import leave_mapped, move_to_host, new_host
from vyrec.passes.target import target_of
from vyrec.targets.cpu.names import least_cpu


def table_of(op: nn.LookUpOp) -> nn.WeightOp | None:
    """If it lies in a file as it is, and serves nothing else."""
    table = op.table.owner
    is_own = isinstance(table, nn.WeightOp) and op.table.has_one_use() and table.place.data == "held"
    return table if isinstance(table, nn.WeightOp) and is_own and not (table.inputs or table.transposed.data) else None


@dataclass(frozen=True)
class PlaceTables(ModulePass):
    name = "place-tables"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        is_cpu = target_of(op).is_host
        for program in children(op, nn.ProgramOp):
            for lookup in children(program, nn.LookUpOp):
                most_rows = program.largest.get(nn.shape_of(lookup.rows)[0], 0)
                if (table := table_of(lookup)) is None or not (is_cpu or most_rows):
                    continue
                leave_mapped(table)
                if not is_cpu:
                    host = host_of(op) or new_host(op, least_cpu())
                    move_to_host(lookup, {"rows": "x"}, host, Names(host).fresh("look_up"), most_rows)
