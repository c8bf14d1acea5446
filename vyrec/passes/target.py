"""The target that a module names."""

from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects import vec
from vyrec.dialects.module import setting
from vyrec.targets import Gpu, Target, from_text


def target_of(module: ModuleOp) -> Target:
    return from_text(setting(module, "target"))


def gpu_functions(module: ModuleOp) -> list[vec.FunctionOp]:
    """A CPU's module has none."""
    return [op for op in module.ops if isinstance(op, vec.FunctionOp)] if isinstance(target_of(module), Gpu) else []
