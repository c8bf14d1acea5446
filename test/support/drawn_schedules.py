"""Schedules drawn from the kernels' spaces."""

from dataclasses import dataclass
from random import Random

from vyrec.driver.compiler import toolchain
from vyrec.driver.loading import artifacts
from vyrec.driver.tuned import Tuned


def draw_settings(tunable, draw):
    """Legal ones, or else none."""
    knobs = tunable.space.knobs
    for _ in range(100):
        drawn = {name: draw.choice(values) for name, values in knobs.items()}
        if tunable.space.tilings(drawn):
            return {name: value for name, value in drawn.items() if value != knobs[name][0]}
    return {}


@dataclass(frozen=True)
class Drawn(Tuned):
    seed: int = 0

    def __bool__(self):
        return True

    def __call__(self, tunable):
        assert tunable.apply(draw_settings(tunable, Random(f"{self.seed} {tunable.key}")))

    @property
    def digest(self):
        return f"drawn {self.seed}"


def draw_schedules(patch, seed):
    """Every compile then takes them for stored ones."""
    for module in (artifacts, toolchain):
        patch.setattr(module, "tuned_for", lambda options: Drawn(seed=seed))
