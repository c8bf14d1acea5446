"""What plugins add to the compiler's registries."""

from collections.abc import Iterator, Sequence
from typing import Any

from vyrec.dialects.text import OPS, new_context
from vyrec.driver.plugins.plugin import Plugin
from vyrec.errors import ConfigError
from vyrec.formats.catalogue import FORMATS, WEIGHT_FORMATS
from vyrec.kernels import BLOCKS, KERNELS
from vyrec.kernels.elementwise import on_every_block
from vyrec.passes.exec.tuning import OVERRIDES, SPACES


def extensions_of(plugins: Sequence[Plugin], kind: str) -> Iterator[tuple[Plugin, Any, dict[str, Any]]]:
    for plugin in plugins:
        yield from ((plugin, value, mark.details) for value, mark in plugin.extensions() if mark.kind == kind)


def registry_entries(plugins: Sequence[Plugin]) -> list[tuple[Any, dict[Any, Any]]]:
    """Of extensions with one name, that of the first plugin wins. Only a named plugin replaces a family of vyrec's."""
    from vyrec.models.families import FAMILIES  # These two would double vyrec-opt's time to start.
    from vyrec.reference.ops import IMPLEMENTATIONS

    ops, formats, families = (list(extensions_of(plugins, kind))[::-1] for kind in ("op", "format", "family"))
    by_name = {format.name: format for _, format, _ in formats}
    by_key = {(own["files"], own["name"]): (family, plugin.is_named) for plugin, family, own in families}
    for plugin, op, _ in ops:
        if new_context().get_optional_op(op.name) not in (None, op):
            raise ConfigError(f"The plugin {plugin.name} has an op {op.name}, as vyrec does. Rename it.")
    schedules = [
        (details["op"], plugin.blamed(f"the schedule {choose.__name__}")(choose))
        for plugin, choose, details in extensions_of(plugins, "schedule")
        if plugin.is_named
    ]
    spaces = {
        details["op"]: plugin.blamed(f"the space {state.__name__}")(state)
        for plugin, state, details in list(extensions_of(plugins, "space"))[::-1]
    }
    kernels, blocks = (
        {op: plugin.blamed(f"the {part} of {op.name}")(own[part]) for plugin, op, own in ops if own[part]}
        for part in ("kernel", "block")
    )
    return [
        (OPS, {op.name: op for _, op, _ in ops}),
        (KERNELS, kernels | {op: on_every_block(block) for op, block in blocks.items()}),
        (BLOCKS, blocks),
        (IMPLEMENTATIONS, {op: plugin.blamed(f"the meaning of {op.name}")(own["meaning"]) for plugin, op, own in ops}),
        # A format that vyrec has since gained wins, so that the plugin keeps working.
        (FORMATS, by_name | FORMATS.own),
        (WEIGHT_FORMATS, by_name | WEIGHT_FORMATS.own),
        (
            FAMILIES,
            {key: family for key, (family, is_named) in by_key.items() if is_named or key not in FAMILIES.own},
        ),
        (OVERRIDES, {op: [choose for kind, choose in schedules if kind is op] for op, _ in schedules}),
        (SPACES, spaces),
    ]
