"""Targets by the names that users give, and by the text that IR and artifacts carry."""

from functools import cache

from vyrec.errors import ConfigError
from vyrec.targets.cpu import CPU_NAMES, Cpu, describe_cpu
from vyrec.targets.gpu import Gpu

Target = Cpu | Gpu
TARGET_NAMES = (*CPU_NAMES, "vulkan")


def describe(name: str) -> Target:
    if name not in TARGET_NAMES:
        raise ConfigError(f"unknown target '{name}'. Use one of {', '.join(TARGET_NAMES)}.")
    return Gpu() if name == "vulkan" else describe_cpu(name)


@cache
def from_text(text: str) -> Target:
    """The target of that name, or the one that prints as `text`."""
    family, *details = text.split() or [""]
    if not details:
        return describe(family)
    if family != "vulkan":
        return Cpu(family, frozenset(details))
    try:
        return Gpu(**{key: int(value) for key, value in (detail.split("=") for detail in details)})
    except (TypeError, ValueError):
        raise ConfigError(f"cannot read the target '{text}'. It should look like '{Gpu()}'.") from None
