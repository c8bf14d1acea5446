"""What a module says about itself, so that its text alone decides the code."""

from typing import Any

from xdsl.dialects.builtin import ModuleOp, StringAttr

from vyrec.errors import CompileError

LEVELS = ("nn", "exec", "loop", "vec")
DEFAULTS = {"target": "cpu", "precision": "fast"}


def setting(module: ModuleOp, name: str) -> str:
    """The module's attribute `vyrec.<name>`: target, precision, weights, checkpoint, context or stage."""
    value = module.attributes.get(f"vyrec.{name}", StringAttr(DEFAULTS.get(name, "")))
    if not isinstance(value, StringAttr):
        raise CompileError(f"the module's vyrec.{name} must be a string, not {value}")
    return value.data


def configure(module: ModuleOp, **settings: Any) -> None:
    module.attributes.update({f"vyrec.{k}": StringAttr(str(v)) for k, v in settings.items() if v is not None})
