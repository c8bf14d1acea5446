"""IR to text and back, and the checks that any module must pass."""

from io import StringIO

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.dialects.scf import Scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import DiagnosticException, ParseError, VerifyException

from vyrec.dialects.alu import Alu
from vyrec.dialects.exec import DispatchOp, Exec, KernelOp, ProgramOp, WeightOp
from vyrec.dialects.loop import Loop
from vyrec.dialects.matrix import Matrix
from vyrec.dialects.module import symbols
from vyrec.dialects.nn import NN
from vyrec.dialects.syntax import Settings
from vyrec.dialects.vec import Vec
from vyrec.errors import CompileError

DIALECTS = (Builtin, Scf, Settings, NN, Exec, Alu, Loop, Vec, Matrix)


def new_context() -> Context:
    context = Context()
    for dialect in DIALECTS:
        context.load_dialect(dialect)
    return context


def parse(text: str, name: str = "<text>") -> ModuleOp:
    try:
        module = Parser(new_context(), text, name).parse_module()
    except (ParseError, VerifyException) as error:
        raise CompileError(str(error)) from None
    verify(module, name)
    return module


def show(op: Operation) -> str:
    text = StringIO()
    Printer(text).print_op(op)
    return f"{text.getvalue()}\n"


def verify(module: ModuleOp, blamed: str) -> None:
    """Raise a `CompileError` that starts with `blamed` if the module is invalid."""
    try:
        module.verify()
        verify_dominance(module.body.block, set())
        verify_references(module)
    except DiagnosticException as error:
        raise CompileError(f"{blamed}: {error}") from None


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


def verify_references(module: ModuleOp) -> None:
    """Dispatches and loaders must name what exists. One table serves all; each op's verifier would search."""
    known = symbols(module)
    for op in (op for program in known.values() if isinstance(program, ProgramOp) for op in program.body.block.ops):
        if isinstance(op, DispatchOp):
            kernel = known.get(op.callee.data)
            op.require(kernel is not None and not isinstance(kernel, ProgramOp), f"@{op.callee.data} is no kernel")
            if isinstance(kernel, KernelOp):
                fits = kernel.body.block.arg_types == op.operand_types
                op.require(fits, f"the buffers do not match the arguments of @{op.callee.data}")
        elif isinstance(op, WeightOp) and op.loader is not None:
            op.require(op.loader.data in known, f"the loader @{op.loader.data} does not exist")
