"""IR to text and back, and the checks that any module must pass."""

from io import StringIO

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.dialects.scf import Scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from vyrec.dialects.alu import Alu
from vyrec.dialects.amx import Amx
from vyrec.dialects.diagnostics import diagnose
from vyrec.dialects.exec import Exec
from vyrec.dialects.locations import line_of
from vyrec.dialects.loop import Loop
from vyrec.dialects.matrix import Matrix
from vyrec.dialects.nn import NN
from vyrec.dialects.reader import read_module
from vyrec.dialects.rules import verify_rules
from vyrec.dialects.rules.references import verify_references
from vyrec.dialects.simt import Simt
from vyrec.dialects.syntax import Settings
from vyrec.dialects.vec import Vec
from vyrec.dialects.verifier import Verifier
from vyrec.registry import Registry

DIALECTS = (Builtin, Scf, Settings, NN, Exec, Alu, Loop, Vec, Matrix, Simt, Amx)
SELF_CONTAINED = (NN, Exec, Alu, Vec, Matrix, Simt, Amx)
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


class LocatingPrinter(Printer):
    """xDSL's own `print_debuginfo` also puts locations where its parser refuses them."""

    def print_op(self, op: Operation) -> None:
        super().print_op(op)
        self.print_string(" ")
        self.print_attribute(line_of(op) or op.location)  # What a kernel was lowered to has the kernel's.


def show(op: Operation, *, generic: bool = False, locations: bool = False) -> str:
    text = StringIO()
    (LocatingPrinter if locations else Printer)(text, print_generic_format=generic).print_op(op)
    return f"{text.getvalue()}\n"


def new_verifier() -> Verifier:
    return Verifier({op for dialect in SELF_CONTAINED for op in dialect.operations})


def verify(module: ModuleOp, blamed: str = "", *, show_op: bool = False, verifier: Verifier | None = None) -> None:
    """Raise a `CompileError` that points at the first invalid op, and says what is `blamed` for it.

    With a `verifier`, which remembers the ops that it has passed, this is the quick check between the levels of a
    compile. That leaves out `rules`, which vyrec's own passes are tested to keep.
    """
    try:
        if not (verifier or new_verifier()).accepts(module):
            module.verify()
            verify_dominance(module.body.block, set())
        verify_references(module)
        if verifier is None:
            verify_rules(module)
    except Exception as error:  # IR that a pass has mangled can break a verifier in any way.
        raise diagnose(error, f"{blamed}{': ' * bool(blamed)}{error}", show_op=show_op) from None


def verify_dominance(block: Block, defined: set[SSAValue]) -> None:
    """xDSL accepts a use before its definition, and one outside the defining region."""
    defined.update(block.args)
    for op in block.ops:
        if missing := next((operand for operand in op.operands if operand not in defined), None):
            maker = missing.owner.parent_op()
            cure = ". It comes from inside a loop or a branch, which must `carry` it out"
            is_inner = maker is not None and maker.dialect_name() == "scf" and not maker.is_ancestor(op)
            raise VerifyException(f"{op.name} uses a value that is not defined before it{cure * is_inner}")
        for region in op.regions:
            for inner in region.blocks:
                verify_dominance(inner, defined)
        defined.update(op.results)
    defined.difference_update(block.args, *(op.results for op in block.ops))
