"""The search, in rounds of three stages.

Screening times many candidates briefly. A trial changes many kernels, as the profile tells their times apart. Finals
time the best few again and again, at every size of step. The winners are then confirmed together, on whole steps
against the untuned model, and only that makes them the result.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from vyrec.passes.spaces import Settings, Tunable
from vyrec.targets import from_text
from vyrec.tools.tune.budget import Budget, OutOfTime
from vyrec.tools.tune.compilers import Compilers
from vyrec.tools.tune.gains import Gain, total_of
from vyrec.tools.tune.hot_kernels import HotKernel, covering, hot_kernels
from vyrec.tools.tune.recompiler import Choices
from vyrec.tools.tune.testbed import Testbed, Timing, Trial
from vyrec.tools.tune.workloads import Workload

MOST_ROUNDS = 4
KERNELS_A_TRIAL, FEWEST_TRIALS, TRIALS_A_REFERENCE, FINALISTS = 16, 4, 4, 2
FEWEST_PAIRS, MOST_PAIRS = 4, 24
RACE_SHARE = 1 / 25
"""Of the budget, which a race takes if its fewest pairs need less."""
LEAST_GAIN, NEGLIGIBLE = 0.001, 0.003
"""Shares of a step: what one schedule must gain and may lose, and what all together must and may."""
PARDONED = 0.15
"""A loss at one size, in one timing, that may be noise."""

Race = Mapping[Workload, Mapping[Trial, list[Timing]]]


class Speeds(NamedTuple):
    """In tokens a second."""

    before: float
    after: float
    margin: float
    """Of their ratio."""


class Change(NamedTuple):
    settings: Settings
    gains: Mapping[Workload, Gain]

    @property
    def total(self) -> float:
        return total_of(self.gains).mean


@dataclass
class Outcome:
    choices: Choices = field(default_factory=dict)
    speeds: Mapping[Workload, Speeds] = field(default_factory=dict)
    """Of the race that confirmed them."""
    candidates: int = 0
    wrong: int = 0
    """Trials that were dropped for their results."""
    stage: str = "profiling"


class Search:
    def __init__(
        self,
        testbed: Testbed,
        compilers: Compilers,
        tunables: Sequence[Tunable],
        budget: Budget,
        outcome: Outcome,
        keep: Callable[[Choices], object],
        random: np.random.Generator | None = None,
    ) -> None:
        """`keep` is given the choices whenever they change."""
        self.testbed, self.compilers, self.budget, self.outcome, self.keep = testbed, compilers, budget, outcome, keep
        self.tunables, self.best, self.random = tunables, testbed.untuned, random or np.random.default_rng()
        self.costs, self.compile_seconds = dict[Workload, float](), 0.0
        """Of timing each workload once, and of the last compile."""
        self.pending = dict[HotKernel, Change]()
        """Winners of finals that gain too little to be confirmed yet."""

    def run(self, stored: Choices) -> None:
        """`stored` may come from another model, so it must prove itself too."""
        profiles = {each: self.time(self.testbed.untuned, each, True).dispatches for each in self.testbed.workloads}
        self.outcome.speeds = self.speeds_in(self.race([self.best], profiles, False, seconds=0, fewest=1), self.best)
        self.kernels = list(hot_kernels(self.tunables, self.testbed.model.manifest, profiles, self.random))
        if stored and self.confirm(stored, must_gain=False):
            self.keep({})
        while not all(kernel.explorer.is_exhausted for kernel in self.kernels):
            rounds = min(max(self.budget.left // (3 * self.closing_seconds), 1), MOST_ROUNDS)
            if self.outcome.candidates and self.budget.left < self.closing_seconds:
                return
            self.screen(1 / rounds)
            if self.finals():
                self.settle()

    def close(self) -> None:
        self.best.code.free()

    @property
    def closing_seconds(self) -> float:
        """What finals and a confirmation take, with some to spare."""
        race = max(FEWEST_PAIRS * (1 + FINALISTS) * sum(self.costs.values()), RACE_SHARE * self.budget.seconds)
        return 2.5 * race + 3 * self.compile_seconds

    def screen(self, share: float) -> None:
        """Takes that share of the time left, less what the other stages will need."""
        self.outcome.stage, end = "screening", self.budget.spent + share * self.budget.left
        most, is_first = max(self.compilers.count, FEWEST_TRIALS), True
        while True:
            spare = end - self.budget.spent - self.closing_seconds - self.compile_seconds
            count = min(int(spare / (2 * sum(self.costs[each] for each in covering(self.kernels)))), most)
            count = max(count, FEWEST_TRIALS) if is_first else count * (count >= FEWEST_TRIALS)
            if not (drawn := list(filter(None, (self.draw() for _ in range(count))))):
                return
            with self.trials(drawn) as trials:
                for start in range(0, len(trials), TRIALS_A_REFERENCE):
                    seconds = self.compile_seconds / 2 * TRIALS_A_REFERENCE / len(trials)
                    self.time_briefly(trials[start : start + TRIALS_A_REFERENCE], seconds)
            is_first = False

    def draw(self) -> Choices:
        """Kernels get candidates in proportion to their time. Those of a trial are of one target, and timed apart."""
        choices, taken, target = dict[str, Settings](), np.False_, None
        for kernel in sorted(self.kernels, key=lambda kernel: (1 + kernel.explorer.tries) / kernel.importance**0.5):
            is_free = target in (None, kernel.tunable.target) and not (taken & kernel.dispatches).any()
            if is_free and not kernel.explorer.is_exhausted and (settings := kernel.explorer.propose()):
                choices[kernel.key], taken, target = settings, taken | kernel.dispatches, kernel.tunable.target
                if len(choices) == KERNELS_A_TRIAL:
                    break
        return choices

    def time_briefly(self, trials: Sequence[Trial], seconds: float) -> None:
        """The untuned model runs in their midst, so that a drift of the machine's speed moves both."""
        untuned, half = self.testbed.untuned, len(trials) // 2
        changed = {trial: [kernel for kernel in self.kernels if kernel.key in trial.choices] for trial in trials}
        workloads = covering([kernel for kernels in changed.values() for kernel in kernels])
        race = self.race([*trials[:half], untuned, *trials[half:]], workloads, True, seconds, fewest=1)
        for trial, kernels in changed.items():
            self.outcome.candidates += len(kernels)
            for kernel in kernels if self.is_right(trial, workloads) else ():
                own = [each for each in workloads if each in kernel.shares]
                before, after = (
                    np.array([time_in(race[each][which], kernel) for each in own]) for which in (untuned, trial)
                )
                ratios = after.clip(1e-12) / before.clip(1e-12)
                usual = np.average(ratios, weights=[each.weight * kernel.shares[each] for each in own])
                kernel.explorer.record(trial.choices[kernel.key], max(usual, ratios.max() - PARDONED))

    def finals(self) -> bool:
        """Whether any schedule is newly `pending`."""
        self.outcome.stage, heats = "finals", self.heats()
        workloads = [each for each in self.costs if any(each in kernel.shares for heat in heats for kernel in heat)]
        earlier = dict(self.pending)
        with self.trials([self.changed(heat.items()) for heat in heats]) as trials:
            race = self.race([self.best, *trials], workloads, True) if trials else {}
            for heat, trial in zip(heats, trials, strict=True):
                is_right = self.is_right(trial, workloads, in_batches=True)
                for kernel, settings in heat.items():
                    is_won = is_right and trial.choices.get(kernel.key) == settings
                    if is_won:
                        gains = {each: self.gain_in(race[each], trial, kernel.affected) for each in kernel.shares}
                        total, loses = total_of(gains), any(gain.is_loss(LEAST_GAIN) for gain in gains.values())
                        if is_won := not loses and total.mean > max(total.margin / 2, LEAST_GAIN):
                            rivals = filter(None, (self.pending.get(kernel), Change(settings, gains)))
                            self.pending[kernel] = max(rivals, key=lambda change: change.total)
                    kernel.explorer.judge(settings, is_rejected=not is_won)
        return self.pending != earlier

    def heats(self) -> list[dict[HotKernel, Settings]]:
        """The finalists, in as few trials as time each apart from the others."""
        finalists = [
            (place, -saved * kernel.importance, kernel, settings)
            for kernel in self.kernels
            for place, (settings, saved) in enumerate(kernel.explorer.finalists()[:FINALISTS])
            if saved * kernel.importance > LEAST_GAIN and settings != self.best.choices.get(kernel.key)
        ]
        affordable = int(2 * RACE_SHARE * self.budget.seconds / (FEWEST_PAIRS * sum(self.costs.values())))
        heats = [dict[HotKernel, Settings]() for _ in range(max(min(affordable, self.compilers.count), FINALISTS))]
        for *_, kernel, settings in sorted(finalists, key=lambda each: each[:2]):
            for heat in heats:
                if not any((kernel.affected & other.affected).any() for other in heat):
                    heat[kernel] = settings
                    break
        return list(filter(None, heats))

    def gain_in(self, timings: Mapping[Trial, list[Timing]], trial: Trial, dispatches: np.ndarray) -> Gain:
        pairs = zip(timings[self.best], timings[trial], strict=True)
        return Gain.of(
            [(old.dispatches - new.dispatches)[dispatches].sum() / old.dispatches.sum() for old, new in pairs]
        )

    def settle(self) -> None:
        """Where they lose together, it tries again without the worse half of those that run there."""
        pending, former = self.pending, self.best
        while sum(change.total for change in pending.values()) > NEGLIGIBLE:
            if not (lost := self.confirm(self.changed((kernel, each.settings) for kernel, each in pending.items()))):
                break
            gains = {kernel: each.gains[lost].mean for kernel, each in pending.items() if lost in each.gains}
            gains = gains or {kernel: each.total for kernel, each in pending.items()}
            for kernel in sorted(gains, key=gains.__getitem__)[: (len(gains) + 1) // 2]:
                kernel.explorer.judge(pending.pop(kernel).settings, is_rejected=True)
        if self.best is not former:
            pending.clear()

    def confirm(self, choices: Choices, must_gain: bool = True) -> Workload | None:
        """Makes them the result if they win. Gives the workload in which they lose most, if they lose."""
        self.outcome.stage, untuned, workloads = "confirming", self.testbed.untuned, self.testbed.workloads
        with self.trials([choices], in_full=True) as (trial,):
            if not self.is_right(trial, workloads, in_batches=True):
                return workloads[0]
            rivals = list(dict.fromkeys([untuned, self.best, trial]))
            race = self.race(rivals, workloads, False)
            if unclear := [each for each in workloads if speed_up(race[each], untuned, trial).is_unclear]:
                with suppress(OutOfTime):
                    for each, more in self.race(rivals, unclear, False).items():
                        for rival in rivals:
                            race[each][rival].extend(more[rival])
            if trial.is_wrong:
                return workloads[0]
            gains = {each: speed_up(race[each], untuned, trial) for each in workloads}
            if losses := [each for each in workloads if gains[each].is_loss(NEGLIGIBLE)]:
                return min(losses, key=lambda each: gains[each].mean)
            total, advance = (
                total_of(gains),
                total_of({each: speed_up(race[each], self.best, trial) for each in workloads}),
            )
            if not must_gain or total.mean > max(total.margin, NEGLIGIBLE) and advance.mean > 0:
                self.keep(trial.choices)
                self.outcome.choices, self.outcome.speeds = trial.choices, self.speeds_in(race, trial)
                former, self.best = self.best, trial
                former.code.free()
        return None

    def changed(self, changes: Iterable[tuple[HotKernel, Settings]]) -> Choices:
        return {**self.best.choices, **{kernel.key: settings for kernel, settings in changes}}

    def speeds_in(self, race: Race, trial: Trial) -> dict[Workload, Speeds]:
        speeds, untuned = {}, self.testbed.untuned
        for workload, timings in race.items():
            before = workload.tokens / float(np.median([timing.seconds for timing in timings[untuned]]))
            gain = Gain(0, 0) if trial is untuned else speed_up(timings, untuned, trial)
            speeds[workload] = Speeds(before, before * float(np.exp(gain.mean)), gain.margin)
        return speeds

    def race(
        self,
        trials: Sequence[Trial],
        workloads: Iterable[Workload],
        profiled: bool,
        seconds: float | None = None,
        fewest: int = FEWEST_PAIRS,
    ) -> Race:
        """The trials take turns, forwards and then backwards. Each workload gets about as much of the time."""
        race = {workload: {trial: list[Timing]() for trial in trials} for workload in workloads}
        seconds = min(RACE_SHARE * self.budget.seconds, self.budget.left / 3) if seconds is None else seconds
        for workload, timings in race.items():
            end = self.budget.spent + seconds / len(race)
            for number in range(MOST_PAIRS):
                if number >= fewest and self.budget.spent + len(trials) * self.costs[workload] > end:
                    break
                for trial in trials[:: -1 if number % 2 else 1]:
                    timings[trial].append(self.time(trial, workload, profiled))
        return race

    def time(self, trial: Trial, workload: Workload, profiled: bool) -> Timing:
        start, timing = self.budget.spent, self.testbed.time(trial, workload, profiled)
        self.costs[workload] = min(self.budget.spent - start, 1.25 * self.costs.get(workload, np.inf))  # Not warm-ups.
        return timing

    def is_right(self, trial: Trial, workloads: Sequence[Workload], in_batches: bool = False) -> bool:
        self.testbed.check(trial, workloads)
        if in_batches:
            self.testbed.check_batch_invariance(trial)
        return not trial.is_wrong

    @contextmanager
    def trials(self, wanted: Sequence[Choices], in_full: bool = False) -> Iterator[list[Trial]]:
        """Nothing is timed while they compile."""
        start = self.budget.spent
        trials = self.testbed.link(self.compilers.compile(wanted, in_full, self.budget), self.keeps_bits)
        if wanted:
            self.compile_seconds = self.budget.spent - start
        try:
            yield trials
        finally:
            self.outcome.wrong += sum(trial.is_wrong for trial in trials)
            for trial in trials:
                if trial is not self.best:
                    trial.code.free()

    def keeps_bits(self, choices: Choices) -> bool:
        return all(from_text(each.target).is_batch_invariant for each in self.tunables if each.key in choices)


def time_in(timings: Sequence[Timing], kernel: HotKernel) -> float:
    """The least, as a disturbance only adds."""
    return min(timing.dispatches[kernel.dispatches].sum() for timing in timings)


def speed_up(timings: Mapping[Trial, list[Timing]], old: Trial, new: Trial) -> Gain:
    return Gain.of(
        [np.log(before.seconds / after.seconds) for before, after in zip(timings[old], timings[new], strict=True)]
    )
