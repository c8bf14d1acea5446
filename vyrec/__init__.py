"""vyrec: an MLIR-style compiler for DeepSeek-style inference."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vyrec.errors import (
    ArtifactError,
    CheckpointError,
    CompileError,
    ConfigError,
    ContextError,
    DeviceError,
    Error,
    InputError,
)

if TYPE_CHECKING:
    from vyrec.driver.forward_graph import Program, build_forward_graph, build_router
    from vyrec.driver.loading import load
    from vyrec.driver.model import Model
    from vyrec.driver.ranks import load_on_ranks
    from vyrec.driver.registration import (
        register_family,
        register_format,
        register_op,
        register_pass,
        register_schedule,
    )
    from vyrec.models import Ds4FlashConfig
    from vyrec.runtime.sequence import Sequence

# Imported on first use: the compiler takes most of a second, and a compiled model never needs it.
_HOMES = {
    "Ds4FlashConfig": "vyrec.models",
    "Model": "vyrec.driver.model",
    "Program": "vyrec.driver.forward_graph",
    "Sequence": "vyrec.runtime.sequence",
    "build_forward_graph": "vyrec.driver.forward_graph",
    "build_router": "vyrec.driver.forward_graph",
    "load": "vyrec.driver.loading",
    "load_on_ranks": "vyrec.driver.ranks",
    "register_family": "vyrec.driver.registration",
    "register_format": "vyrec.driver.registration",
    "register_op": "vyrec.driver.registration",
    "register_pass": "vyrec.driver.registration",
    "register_schedule": "vyrec.driver.registration",
}

__all__ = [
    "ArtifactError",
    "CheckpointError",
    "CompileError",
    "ConfigError",
    "ContextError",
    "DeviceError",
    "Ds4FlashConfig",
    "Error",
    "InputError",
    "Model",
    "Program",
    "Sequence",
    "build_forward_graph",
    "build_router",
    "load",
    "load_on_ranks",
    "register_family",
    "register_format",
    "register_op",
    "register_pass",
    "register_schedule",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vyrec' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
