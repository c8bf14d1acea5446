"""A drawn way to compile, and the guards and emulators under which its code runs."""

from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from random import Random

import pytest

from support import amx_emulator, emulation
from support.cuda_emulator import Driver, emulating
from support.drawn_schedules import draw_schedules
from support.guard_pages import guard
from support.targets import RUNNABLE
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.options import PRECISIONS
from vyrec.passes.pipeline import PIPELINE, PLACING, REQUIRED
from vyrec.runtime.gpu import expert_cache
from vyrec.targets import is_on_device
from vyrec.targets.cuda import LEAST_SHARED, OLDEST
from vyrec.targets.table import TARGET_NAMES

TARGETS = [name for name in TARGET_NAMES if name != "cpu"]
EMULATED = [name for name in (*emulation.CORES, "amx", "avx512-vnni") if name not in RUNNABLE]
POSSIBLE = [name for name in TARGETS if name in (*RUNNABLE, *EMULATED) or is_on_device(name)]
"""The emulator of AMX lacks the instructions that stand in for VNNI."""
OPTIONAL = [step.name for steps in PIPELINE.values() for step in steps if step.name not in (*REQUIRED, *PLACING)]
THREADS = (1, 2, 3, 5)
CARDS = ({"sm": OLDEST, "shared": LEAST_SHARED}, {"sm": 89, "shared": 99 << 10}, {}, {})
"""For the emulator, which is otherwise Hopper."""


@dataclass(frozen=True)
class Build:
    seed: int
    target: str
    precision: str
    disabled: list
    draws_schedules: bool
    """Whether kernels get schedules from their spaces, in place of the defaults."""
    spreads: bool
    """Whether each buffer gets guards of its own. If not, buffers share the arena as usual, and only that has them."""
    card: dict
    is_emulated: bool

    @property
    def is_gpu(self):
        return is_on_device(self.target)


def draw_build(seed, targets, has_card=False):
    """Only the target depends on `targets`, so a seed can be run again with just its own."""
    draw = Random(f"build {seed}")
    target = targets[int(draw.random() * len(targets))]
    disabled = draw.sample(OPTIONAL, draw.choice([0, 0, 0, 1, 2, 4, len(OPTIONAL) // 2]))
    schedules, spreads = draw.random() < 0.4, draw.random() < 0.6 and not is_on_device(target)
    is_emulated = target in EMULATED or (target == "cuda" and not has_card)
    return Build(seed, target, draw.choice(PRECISIONS), disabled, schedules, spreads, draw.choice(CARDS), is_emulated)


class Tally(Counter):
    def case(self, kind, about):
        self[f"cases of {kind}"] += 1
        print(f"case of {kind}: {about}", flush=True)


@contextmanager
def running(build, folder, tally, kind):
    """Compiles stay in `folder`, and are counted."""
    lower = Toolchain.lower

    def counted(self, module, until="vec"):
        if until == "vec":
            tally[f"compiles of {kind}"] += 1
        lower(self, module, until)

    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv("VYREC_CACHE", str(folder / "cache"))
        patch.setattr(Toolchain, "lower", counted)
        patch.setattr(expert_cache, "DEVIATIONS", 0)  # Drawn routers choose too evenly to cause a swap.
        if build.draws_schedules:
            draw_schedules(patch, build.seed)
        if build.is_emulated and build.is_gpu:
            stack.enter_context(emulating(Driver(**build.card)))
        elif build.is_emulated and build.target in emulation.CORES:
            emulation.emulate(patch)
        elif build.is_emulated:
            amx_emulator.emulate(patch, folder / "cache")
        yield


@contextmanager
def guarding(build):
    with pytest.MonkeyPatch.context() as patch:
        if not (build.is_emulated and build.target in emulation.CORES):
            guard(patch, build.spreads)
        yield
