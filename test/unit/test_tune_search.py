"""The search of `vyrec tune`, on a made-up machine with a clock of its own."""

from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest

from vyrec.driver.compiler import compile_manifest
from vyrec.driver.options import Options
from vyrec.driver.sources.opening import open_source
from vyrec.runtime.relinking import Linked
from vyrec.runtime.step import step_of
from vyrec.tools.tune.budget import Budget, OutOfTime
from vyrec.tools.tune.gains import Gain
from vyrec.tools.tune.recompiler import Recompiler
from vyrec.tools.tune.search import Outcome, Search
from vyrec.tools.tune.testbed import Timing, Trial
from vyrec.tools.tune.workloads import workloads_for

SECONDS, FAST = 300, 1536
"""A prefetch distance."""


@pytest.fixture(scope="module")
def model(tiny):
    source, options = open_source(tiny, Options(target="avx2", precision="fast"), download=False)
    tunables = [each for each in Recompiler(source, options).tunables if "matmul" in each.first.sym_name.data]
    return SimpleNamespace(manifest=compile_manifest(source, options), tunables=tunables)


class Machine:
    """It stands for the testbed and the compilers. The first two kernels take nearly all of the time."""

    count = 8

    def __init__(self, model, factor, *, whole=lambda choices: 1, is_wrong=lambda settings: False, noise=0.005):
        self.model, self.factor, self.whole, self.is_wrong, self.noise = model, factor, whole, is_wrong, noise
        self.untuned, self.workloads, self.random = Trial({}), workloads_for(512, 512, 0), np.random.default_rng(0)
        self.now, self.kept, self.compiled, self.linked, self.outcome = 0, [], [], set(), Outcome()
        self.budget = Budget(SECONDS, lambda: self.now)
        keys = {name: each.key for each in model.tunables for name in each.names}
        self.keys = [keys.get(dispatch.kernel) for dispatch in step_of(model.manifest).dispatches]
        self.hot = dict(zip(dict.fromkeys(keys.values()), (0.8, 0.2), strict=False))

    def search(self, stored={}):  # noqa: B006
        search = Search(self, self, self.model.tunables, self.budget, self.outcome, self.keep, self.random)
        with suppress(OutOfTime):
            search.run(stored)
        search.close()
        assert not self.linked
        return self.outcome

    def keep(self, choices):
        self.kept.append(choices)

    def compile(self, trials, in_full, budget):
        self.now += 5
        self.compiled += trials
        return trials

    def link(self, compiled, keeps_bits):
        trials = [Trial(choices) for choices in compiled]
        for trial in trials:
            self.linked.add(trial)
            trial.code = Linked(None, lambda trial=trial: self.linked.remove(trial))
        return trials

    def check(self, trial, workloads):
        trial.is_wrong = any(map(self.is_wrong, trial.choices.values()))

    def check_batch_invariance(self, trial):
        pass

    def time(self, trial, workload, profiled):
        self.budget.check()
        hot = {key: share * self.factor(trial.choices.get(key, {}), workload) for key, share in self.hot.items()}
        times = np.array([hot.get(key, 1e-4) for key in self.keys])
        times *= (0.1 + workload.tokens / 2000) * self.random.lognormal(0, self.noise, len(times))
        self.now += times.sum()
        return Timing(times.sum() * self.whole(trial.choices), times)


def with_optimum(settings, workload):
    """Two knobs gain a tenth each, and any other costs a little."""
    gains = sum(settings.get(name) == value for name, value in (("prefetch", FAST), ("unroll", 4)))
    return 0.9**gains * 1.03 ** (len(settings) - gains)


def test_it_finds_the_best_schedules_within_its_budget(model):
    outcome = (machine := Machine(model, with_optimum)).search()
    assert outcome.choices == dict.fromkeys(machine.hot, {"prefetch": FAST, "unroll": 4}) == machine.kept[-1]
    assert SECONDS / 2 < machine.now <= SECONDS
    assert [speeds.after / speeds.before for speeds in outcome.speeds.values()] == pytest.approx([1 / 0.81] * 7, 0.02)
    assert {key for choices in machine.compiled for key in choices} == machine.hot.keys()


def test_noise_alone_stores_nothing(model):
    outcome = (machine := Machine(model, lambda settings, workload: 1.01 ** len(settings), noise=0.05)).search()
    assert outcome.candidates > 50
    assert machine.kept == []


def test_a_schedule_must_not_lose_at_another_size(model):
    def factor(settings, workload):
        return with_optimum(settings, workload) * (1.4 if workload.tokens == 4 and "prefetch" in settings else 1)

    machine = Machine(model, factor)
    machine.search()
    assert machine.kept
    assert not any("prefetch" in each for choices in machine.kept for each in choices.values())


def test_a_gain_in_the_profile_must_show_in_whole_steps(model):
    machine = Machine(model, with_optimum, whole=lambda choices: 1.5 if second in choices else 1)
    first, second = machine.hot
    assert machine.search().choices.keys() == {first}
    assert not any(second in choices for choices in machine.kept)


def test_wrong_results_are_never_kept(model):
    machine = Machine(model, with_optimum, is_wrong=lambda settings: settings.get("prefetch") == FAST)
    assert machine.search().wrong
    assert machine.kept
    assert not any(machine.is_wrong(settings) for choices in machine.kept for settings in choices.values())


@pytest.mark.parametrize(("prefetch", "kept"), [(FAST, True), (0, False)])
def test_stored_schedules_are_confirmed_first(model, prefetch, kept):
    machine = Machine(model, with_optimum)
    machine.search(stored := dict.fromkeys(machine.hot, {"prefetch": prefetch}))
    assert machine.kept[0] == (stored if kept else {})


def test_an_interruption_leaves_what_was_confirmed(model):
    def interrupt():
        if machine.kept:
            raise KeyboardInterrupt

    machine = Machine(model, with_optimum)
    machine.budget.on_check = interrupt
    with pytest.raises(KeyboardInterrupt):
        machine.search()
    assert machine.kept == [machine.outcome.choices]
    assert machine.now < SECONDS / 2


def test_a_disturbed_pair_does_not_decide():
    gain = Gain.of([0.02, 0.021, 0.019, 0.02, -0.5])
    assert gain.mean - gain.margin > 0.01
    assert Gain.of([-0.1, 0.08, -0.09, 0.03]).is_loss(0.003)
    assert not Gain.of([-0.01, 0.01, -0.02, 0.005]).is_loss(0.003)
