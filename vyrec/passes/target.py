"""The target that a module names."""

from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects.module import setting
from vyrec.targets import Target, from_text


def target_of(module: ModuleOp) -> Target:
    return from_text(setting(module, "target"))
