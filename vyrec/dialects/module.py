"""What a module says about itself, so that its text alone decides the code."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation

from vyrec.dialects.traversal import children
from vyrec.errors import CompileError, ConfigError
from vyrec.formats.kv_cache import DEFAULT_KV_CACHE, KV_CACHES

LEVELS = ("nn", "exec", "loop", "vec")
PRECISIONS = ("fast", "exact")
DEFAULTS = {"target": "cpu", "precision": "fast", "kv_cache": DEFAULT_KV_CACHE}
HOST = "host"


def setting(module: ModuleOp, name: str) -> str:
    """The module's attribute `vyrec.<name>`: target, precision, weights, checkpoint, context, stage and so on."""
    value = module.attributes.get(f"vyrec.{name}", StringAttr(DEFAULTS.get(name, "")))
    if not isinstance(value, StringAttr):
        raise CompileError(f"the module's vyrec.{name} must be a string, not {value}")
    return value.data


def configure(module: ModuleOp, **settings: Any) -> None:
    module.attributes.update({f"vyrec.{k}": StringAttr(str(v)) for k, v in settings.items() if v is not None})


def is_exact(module: ModuleOp) -> bool:
    if (precision := setting(module, "precision")) not in PRECISIONS:
        raise ConfigError(f"unknown precision '{precision}'. Use one of {', '.join(PRECISIONS)}.")
    return precision == "exact"


def kv_cache_of(module: ModuleOp) -> str:
    if (kv_cache := setting(module, "kv_cache")) not in KV_CACHES:
        raise ConfigError(f"unknown kv_cache '{kv_cache}'. Use one of {', '.join(KV_CACHES)}.")
    return kv_cache


def host_of(module: ModuleOp) -> ModuleOp | None:
    """The nested module whose programs a GPU's step calls on the CPU."""
    return next((op for op in children(module, ModuleOp) if op.sym_name == StringAttr(HOST)), None)


@contextmanager
def without_host(module: ModuleOp) -> Iterator[ModuleOp | None]:
    """Takes the host's module out for a while, so that all code in `module` is for one target."""
    if host := host_of(module):
        host.detach()
    try:
        yield host
    finally:
        if host:
            module.body.block.add_op(host)


def symbols(module: ModuleOp) -> dict[str, Operation]:
    """The module's programs, kernels and functions by name. xDSL's own lookup is linear."""
    return {name.data: op for op in module.ops if isinstance(name := op.properties.get("sym_name"), StringAttr)}


class Names:
    """Gives out symbol names that a module does not have yet."""

    def __init__(self, module: ModuleOp) -> None:
        self.taken = set(symbols(module))

    def fresh(self, stem: str) -> str:
        numbered = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
        self.taken.add(name := next(name for name in numbered if name not in self.taken))
        return name
