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
    from vyrec.driver.loading.forward_graph import Program, build_forward_graph, build_router
    from vyrec.driver.loading.load import load
    from vyrec.driver.loading.model import Model
    from vyrec.driver.loading.ranks import load_on_ranks
    from vyrec.driver.plugins.registration import (
        register_drafter,
        register_family,
        register_format,
        register_op,
        register_pass,
        register_schedule,
        register_space,
    )
    from vyrec.models import Ds4FlashConfig
    from vyrec.runtime.sequence import Sequence

# Imported on first use: the compiler takes most of a second, and a compiled model never needs it.
_HOMES = {
    "Ds4FlashConfig": "vyrec.models",
    "Model": "vyrec.driver.loading.model",
    "Program": "vyrec.driver.loading.forward_graph",
    "Sequence": "vyrec.runtime.sequence",
    "build_forward_graph": "vyrec.driver.loading.forward_graph",
    "build_router": "vyrec.driver.loading.forward_graph",
    "load": "vyrec.driver.loading.load",
    "load_on_ranks": "vyrec.driver.loading.ranks",
    "register_drafter": "vyrec.driver.plugins.registration",
    "register_family": "vyrec.driver.plugins.registration",
    "register_format": "vyrec.driver.plugins.registration",
    "register_op": "vyrec.driver.plugins.registration",
    "register_pass": "vyrec.driver.plugins.registration",
    "register_schedule": "vyrec.driver.plugins.registration",
    "register_space": "vyrec.driver.plugins.registration",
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
    "register_drafter",
    "register_family",
    "register_format",
    "register_op",
    "register_pass",
    "register_schedule",
    "register_space",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vyrec' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
