"""Generate the functions that a C program calls, and hide all others. `vyrec compile --library` runs it last.

They do what the Python runtime does around a step: check the CPU, the weights and the tokens, cut a prompt into steps,
and keep each sequence's length. All their state lies in the caller's memory.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass

from vyrec.dialects import vec
from vyrec.dialects.module import symbols
from vyrec.errors import CompileError


@dataclass(frozen=True)
class GenerateInterface(ModulePass):
    name = "generate-interface"
    prefix: str = "model"
    identity: str = ""
    """Goes into the stamp, to tell apart models whose weights lie alike."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        # Imported here, so that compiles which make no library do not wait for them.
        from vyrec.passes.generate_interface.functions import functions_of
        from vyrec.passes.generate_interface.interface import check_prefix, describe_interface

        check_prefix(self.prefix)
        interface, known = describe_interface(op, self.prefix, self.identity), symbols(op)
        if "vyrec_run" not in known:
            raise CompileError("the module has no @vyrec_run; run generate-workers first")
        if "vyrec_help" not in known or "vyrec_all_finite" in known:
            raise CompileError("the module already has a C interface. Start from IR that was printed without one.")
        op.body.block.erase_op(known.pop("vyrec_help"))
        functions = functions_of(interface)
        if taken := sorted(known.keys() & {function.sym_name.data for function in functions}):
            raise CompileError(f"the module already has a @{taken[0]}. Choose another prefix.")
        for function in known.values():
            if isinstance(function, vec.FunctionOp) and function.role.data == "entry":
                function.role = StringAttr("helper")  # Or two models could not link into one program.
        op.body.block.add_ops(functions)
