"""IR to text and back, and the checks that any module must pass."""

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.dialects.scf import Scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.parser import Parser
from xdsl.utils.exceptions import DiagnosticException, ParseError, VerifyException

from vyrec.dialects.alu import Alu
from vyrec.dialects.exec import Exec
from vyrec.dialects.loop import Loop
from vyrec.dialects.nn import NN
from vyrec.dialects.syntax import Settings
from vyrec.dialects.vec import Vec
from vyrec.errors import CompileError

DIALECTS = (Builtin, Scf, Settings, NN, Exec, Alu, Loop, Vec)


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
    return f"{op}\n"


def verify(module: ModuleOp, blamed: str) -> None:
    """Raise a `CompileError` that starts with `blamed` if the module is invalid."""
    try:
        module.verify()
        verify_dominance(module.body.block, set())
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
