"""What a back end does with a module of the `vec` level."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name

from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects import exec, vec
from vyrec.dialects.traversal import children
from vyrec.errors import CompileError
from vyrec.passes.instruments import Instruments
from vyrec.targets import Target, backend_of


@dataclass(frozen=True)
class Translation:
    code: bytes
    kernels: Mapping[str, bytes] | None = None
    """The parts of `code`, in order, if the host launches each. The manifest then gets launch tables."""


class Translator(ABC):
    """It sees a module without the nested one of its host."""

    @abstractmethod
    def compile(self, module: ModuleOp, instruments: Instruments) -> Translation: ...

    @abstractmethod
    def emit(self, module: ModuleOp, stage: str) -> dict[str, str]:
        """One of its stages, as files by their names. The target's own tools accept each file."""


def translator_for(target: Target) -> Translator:
    return resolve_name(backend_of(target).translator)()


def functions_of(module: ModuleOp, language: str) -> list[vec.FunctionOp]:
    """Beside them, a module of the `vec` level holds only programs."""
    for op in module.ops:
        if not isinstance(op, vec.FunctionOp | exec.ProgramOp):
            raise CompileError(f"{op.name} has no form in {language}; lower the module to vec first")
    return children(module, vec.FunctionOp)
