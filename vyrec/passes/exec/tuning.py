"""How plugins and `vyrec tune` take part in the choice of schedules."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from itertools import pairwise
from typing import Any

from xdsl.utils.exceptions import VerifyException

from vyrec.dialects import exec
from vyrec.errors import CompileError
from vyrec.passes.backend import Schedules, Variant
from vyrec.passes.spaces import Space, Tunable
from vyrec.registry import Registry
from vyrec.targets import Target
from vyrec.targets.gpu import SMALL_BATCH

OVERRIDES = Registry[type, list[Callable[[Any, Target, exec.Tiling], exec.Tiling | None]]]({})
"""Plugins' schedules, by the kind of op."""
SPACES = Registry[type, Callable[[Any, Target, exec.Tiling], Mapping[str, Iterable[Any]] | None]]({})
"""Plugins' legal values for the fields of a schedule, by the kind of op."""
Tuner = Callable[[Tunable], object]
TUNER = ContextVar[Tuner | None]("tuner", default=None)


@contextmanager
def tuning(tuner: Tuner) -> Iterator[None]:
    """While it lasts, the pass gives `tuner` each kernel that has a space of schedules."""
    token = TUNER.set(tuner)
    try:
        yield
    finally:
        TUNER.reset(token)


def overridden(root: Any, target: Target, tiling: exec.Tiling) -> exec.Tiling:
    for choose in OVERRIDES.get(type(root), ()):
        if not isinstance(tiling := choose(root, target, tiling) or tiling, exec.Tiling):
            raise CompileError(f"the schedule {choose.__name__} gave {tiling!r:.60}. Give a Tiling, or None.")
    return tiling


def stated_space(root: Any, target: Target, tiling: exec.Tiling) -> Space | None:
    if (stated := SPACES[type(root)](root, target, tiling)) is None:
        return None
    try:
        space = Space.of_fields(tiling, **stated)
        for name, values in space.knobs.items():
            for value in values:
                exec.Schedule(replace(tiling, **{name: value}))
    except (AttributeError, TypeError, VerifyException) as error:
        raise CompileError(
            f"the space of {root.name} is {stated!r:.60}: {error}. Give lists of values by the fields of Tiling."
        ) from None
    return space


def tunables(
    schedules: Schedules, variants: list[Variant], kernels: Sequence[exec.KernelOp | None]
) -> Iterator[Tunable]:
    """A token's bits are the same in any small batch, so a GPU's variants for those change together."""
    target, small = schedules.target, 1 + sum(variant.most_rows < SMALL_BATCH for variant in variants)
    ends = range(1 if target.is_batch_invariant else small, len(variants) + 1)
    for start, end in pairwise([0, *ends]):
        if (kernel := next(filter(None, kernels[start:end]), None)) is None:
            continue
        root, defaults = kernel.root, tuple(variant.tiling for variant in variants[start:end])
        if type(root) in SPACES:
            space = stated_space(root, target, defaults[0]) if len(defaults) == 1 else None
        elif type(root) in OVERRIDES and not {*defaults} <= {
            schedules.tiling(root),
            *(each.tiling for each in schedules.variants(root)),
        }:
            continue  # A schedule that a plugin chose stays.
        else:
            space = schedules.space(root, defaults, is_small=start < small)
        if space:
            yield Tunable(str(target), space, defaults, tuple(kernels[start:end]), variants[end - 1].most_rows)
