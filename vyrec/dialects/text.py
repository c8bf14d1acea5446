"""IR to text and back, and the checks that any module must pass."""

from io import StringIO

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.dialects.scf import Scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from vyrec.dialects.alu import Alu
from vyrec.dialects.diagnostics import diagnose
from vyrec.dialects.exec import DispatchOp, Exec, KernelOp, ProgramOp, WeightOp
from vyrec.dialects.loop import Loop
from vyrec.dialects.matrix import Matrix
from vyrec.dialects.module import host_of, symbols
from vyrec.dialects.nn import NN
from vyrec.dialects.reader import read_module
from vyrec.dialects.shortcuts import operands_of, type_of
from vyrec.dialects.syntax import Settings
from vyrec.dialects.vec import Vec
from vyrec.dialects.verifier import Verifier
from vyrec.registry import Registry

DIALECTS = (Builtin, Scf, Settings, NN, Exec, Alu, Loop, Vec, Matrix)
SELF_CONTAINED = (NN, Exec, Alu, Vec, Matrix)
"""In these, the verifier of an op without regions looks only at its types and settings, never at other ops."""
OPS = Registry[str, type[Operation]]({})
"""Those of plugins."""


def new_context() -> Context:
    context = Context()
    for dialect in DIALECTS:
        context.load_dialect(dialect)
    for op in OPS.values():
        context.load_op(op)
    return context


def parse(text: str, name: str = "<text>") -> ModuleOp:
    module = read_module(new_context(), text, name)
    verify(module)
    return module


def show(op: Operation, *, generic: bool = False) -> str:
    text = StringIO()
    Printer(text, print_generic_format=generic).print_op(op)
    return f"{text.getvalue()}\n"


def new_verifier() -> Verifier:
    return Verifier({op for dialect in SELF_CONTAINED for op in dialect.operations})


def verify(module: ModuleOp, blamed: str = "", *, show_op: bool = False, verifier: Verifier | None = None) -> None:
    """Raise a `CompileError` that points at the first invalid op, and says what is `blamed` for it.

    A `verifier` that has seen the module before takes less time.
    """
    try:
        if not (verifier or new_verifier()).accepts(module):
            module.verify()
            verify_dominance(module.body.block, set())
        verify_references(module)
    except Exception as error:  # IR that a pass has mangled can break a verifier in any way.
        raise diagnose(error, f"{blamed}{': ' * bool(blamed)}{error}", show_op=show_op) from None


def verify_dominance(block: Block, defined: set[SSAValue]) -> None:
    """xDSL accepts a use before its definition, and one outside the defining region."""
    defined.update(block.args)
    for op in block.ops:
        if not defined.issuperset(op.operands):
            raise VerifyException(f"{op.name} uses a value that is not defined before it")
        for region in op.regions:
            for inner in region.blocks:
                verify_dominance(inner, defined)
        defined.update(op.results)
    defined.difference_update(block.args, *(op.results for op in block.ops))


def verify_host_call(call: DispatchOp, program: Operation | None) -> None:
    call.require(isinstance(program, ProgramOp), f"@{call.callee.data} is no program of the module @host")
    assert isinstance(program, ProgramOp)
    fits = program.body.block.arg_types == tuple(map(type_of, operands_of(call)))
    call.require(fits, f"the buffers do not match the arguments of @{call.callee.data}")
    call.require(list(program.largest.values()) == [call.host_rows.data], "host_rows must be the program's one bound")


def verify_references(module: ModuleOp) -> None:
    """Dispatches and loaders must name what exists. One table serves all; each op's verifier would search."""
    known, hosted = symbols(module), symbols(host) if (host := host_of(module)) else {}
    if host:
        verify_references(host)
    takes = {name: kernel.body.block.arg_types for name, kernel in known.items() if isinstance(kernel, KernelOp)}
    for op in (op for program in known.values() if isinstance(program, ProgramOp) for op in program.body.block.ops):
        if isinstance(op, DispatchOp) and op.host_rows.data:
            verify_host_call(op, hosted.get(op.callee.data))
        elif isinstance(op, DispatchOp):
            kernel = known.get(op.callee.data)
            op.require(kernel is not None and not isinstance(kernel, ProgramOp), f"@{op.callee.data} is no kernel")
            if isinstance(kernel, KernelOp):
                fits = takes[op.callee.data] == tuple(map(type_of, operands_of(op)))
                op.require(fits, f"the buffers do not match the arguments of @{op.callee.data}")
        elif isinstance(op, WeightOp) and op.loader is not None:
            op.require(op.loader.data in known, f"the loader @{op.loader.data} does not exist")
