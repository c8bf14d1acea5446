"""The legal schedules of a kernel, among which `vyrec tune` searches."""

import hashlib
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from xdsl.ir import SSAValue

from vyrec.dialects import exec
from vyrec.dialects.buffer import Buffer, layout_of
from vyrec.dialects.exec import Tiling

Settings = Mapping[str, Any]
"""The knobs that differ from the default schedule, with their values."""


def around(default: int, *factors: float, unit: int = 1, least: int = 1, most: float = math.inf) -> list[int]:
    """The values of a knob: its default, and multiples of that in whole units."""
    scaled = (round(default * factor / unit) * unit for factor in factors)
    return [default, *(value for value in scaled if least <= value <= most)]


class Space:
    """Knobs, each with its default value first. `build` takes a value of each.

    It gives a schedule for each of the variants that change together, or None if those values do not go together.
    """

    def __init__(self, build: Callable[..., Tiling | Sequence[Tiling] | None], /, **knobs: Iterable[Any]) -> None:
        self.build, self.knobs = build, {name: tuple(dict.fromkeys(values)) for name, values in knobs.items()}

    @classmethod
    def of_fields(cls, default: Tiling, /, **fields: Iterable[Any]) -> "Space":
        """Where each knob is a field of the schedule, and any values go together."""
        knobs = {name: [getattr(default, name), *values] for name, values in fields.items()}
        return cls(lambda **values: replace(default, **values), **knobs)

    def tilings(self, settings: Settings) -> tuple[Tiling, ...] | None:
        """None unless the settings are legal."""
        if any(value not in self.knobs.get(name, ()) for name, value in settings.items()):
            return None
        built = self.build(**{name: settings.get(name, values[0]) for name, values in self.knobs.items()})
        return None if built is None else (built,) if isinstance(built, Tiling) else tuple(built)


@dataclass(frozen=True)
class Tunable:
    """A kernel, or those of its variants that must change together."""

    target: str
    space: Space
    defaults: tuple[Tiling, ...]
    kernels: tuple[exec.KernelOp | None, ...]
    """For each schedule, unless nothing dispatches that variant."""
    most_rows: int

    @property
    def first(self) -> exec.KernelOp:
        return next(kernel for kernel in self.kernels if kernel is not None)

    @property
    def names(self) -> set[str]:
        return {kernel.sym_name.data for kernel in self.kernels if kernel is not None}

    @cached_property
    def key(self) -> str:
        """Equal for equal kernels of any layer or model.

        The name of the size that counts the rows is left out. So a layer has the same schedule, and the same bits,
        whether or not `hoist-take-rows` has narrowed it.
        """
        text = repr((self.target, self.defaults, self.most_rows, self.first.root_at.data, *structure_of(self.first)))
        return hashlib.sha256(re.sub(r"\[outputs\b", "[tokens", text).encode()).hexdigest()[:32]

    def tilings(self, settings: Settings) -> tuple[Tiling, ...] | None:
        return self.space.tilings(settings) if settings else self.defaults

    def apply(self, settings: Settings) -> bool:
        """Writes their schedules into the IR, if they are legal."""
        tilings = self.tilings(settings)
        for kernel, tiling in zip(self.kernels, tilings or (), strict=False):
            if kernel is not None:
                kernel.schedule = exec.Schedule(tiling)
        return tilings is not None


def structure_of(kernel: exec.KernelOp) -> Iterator[object]:
    """What it computes, without names or locations."""
    numbers = dict[SSAValue, int]()
    for layout in map(layout_of, kernel.body.block.args):  # The size of a page depends on the model's other layers.
        yield str(Buffer(replace(layout, strides=()) if layout.is_paged else layout))
    for op in kernel.body.walk():
        operands = [numbers.setdefault(value, len(numbers)) for value in (*op.operands, *op.results)]
        yield op.name, operands, list(map(str, op.result_types)), sorted((k, str(v)) for k, v in op.properties.items())
