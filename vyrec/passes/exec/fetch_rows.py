"""Ask the disk for the rows of a mapped table as soon as their numbers are known, ahead of the lookup.

A GPU has its host ask, by a program of the module `@host` that gives nothing back.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import layout_of
from vyrec.dialects.exec.sizes import all_dispatches
from vyrec.dialects.locations import inherit
from vyrec.dialects.module import host_of
from vyrec.passes.exec.fetching import Fetches, insert_before
from vyrec.passes.exec.sites import DispatchSite, sites
from vyrec.passes.target import target_of


def mapped_lookups(module: ModuleOp) -> list[DispatchSite]:
    return [site for site in sites(module, nn.LookUpOp) if layout_of(site.reads["table"]).mapped]


def add_program(fetches: Fetches, lookup: DispatchSite) -> str:
    """One that takes the input of the lookup's program and only fetches. Gives its name."""
    body, table = Block(arg_types=[lookup.reads["rows"].type]), lookup.reads["table"].owner
    assert isinstance(table, exec.WeightOp)
    body.add_op(own_table := table.clone())
    body.add_ops([inherit(fetches.dispatch(body.args[0], own_table.result), lookup.dispatch), exec.BarrierOp.of(None)])
    name = fetches.names.fresh("fetch")
    settings = lookup.program.settings() | {"sym_name": name, "outputs": ()}
    fetches.module.body.block.add_op(exec.ProgramOp.of(None, **settings, body=body))
    return name


def fetch_on_host(module: ModuleOp, host: ModuleOp) -> None:
    fetches, programs = Fetches(host, exec.FetchRowsOp), dict[str, str]()
    for lookup in mapped_lookups(host):
        if len(lookup.program.inputs.data) == 1:
            programs[lookup.program.sym_name.data] = add_program(fetches, lookup)
    for call in [op for op in all_dispatches(module) if op.host_rows.data]:
        if name := programs.get(call.callee.data):
            insert_before(exec.DispatchOp.of(None, call.reads, [], callee=name, host_rows=call.host_rows), call)


@dataclass(frozen=True)
class FetchRows(ModulePass):
    name = "fetch-rows"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if target_of(op).is_host:
            fetches = Fetches(op, exec.FetchRowsOp)
            for lookup in mapped_lookups(op):
                insert_before(fetches.dispatch(lookup.reads["rows"], lookup.reads["table"]), lookup.dispatch)
        elif host := host_of(op):
            fetch_on_host(op, host)
