"""Generate the functions that a C program calls, and hide all others. `vyrec compile --library` runs it last.

They do what the Python runtime does around a step: check the CPU, the weights and the tokens, cut a prompt into steps,
and keep each sequence's length. All their state lies in the caller's memory.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass

from vyrec.dialects import vec
from vyrec.dialects.module import configure, setting, symbols
from vyrec.errors import CompileError
from vyrec.runtime.abi import HELP_SYMBOL, RUN_SYMBOL


@dataclass(frozen=True)
class GenerateInterface(ModulePass):
    name = "generate-interface"
    prefix: str = "model"
    identity: str = ""
    """Goes into the stamp, to tell apart models whose weights lie alike."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        # Imported here, so that compiles which make no library do not wait for them.
        from vyrec.backends.cpu.generate_interface.functions import functions_of
        from vyrec.backends.cpu.generate_interface.interface import check_prefix, describe_interface

        check_prefix(self.prefix)
        if earlier := setting(op, "prefix"):
            if earlier != self.prefix:
                raise CompileError(f"the module already has a C interface, named {earlier}. Give that as the prefix.")
            return
        configure(op, prefix=self.prefix, identity=self.identity or None)
        interface, known = describe_interface(op), symbols(op)
        if RUN_SYMBOL not in known or not isinstance(pool := known.pop(HELP_SYMBOL, None), vec.FunctionOp):
            raise CompileError(f"the module needs @{RUN_SYMBOL} and @{HELP_SYMBOL}; run generate-workers first")
        pool.sym_name = StringAttr("vyrec_join")  # The prefix may be "vyrec" too.
        known[pool.sym_name.data] = pool
        functions = functions_of(interface, pool)
        if taken := sorted(known.keys() & {function.sym_name.data for function in functions}):
            raise CompileError(f"the module already has a @{taken[0]}. Choose another prefix.")
        for function in known.values():
            if isinstance(function, vec.FunctionOp) and function.role.data == "entry":
                function.role = StringAttr("helper")  # Or two models could not link into one program.
        op.body.block.add_ops(functions)
