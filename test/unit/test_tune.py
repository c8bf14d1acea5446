"""`vyrec tune` on a real model. No test here depends on a time."""

import json
from itertools import count
from random import Random

import numpy as np
import pytest
from support.drawn_schedules import draw_settings

import vyrec
from vyrec.driver import tuned
from vyrec.driver.loading.artifacts import DEFAULTS
from vyrec.driver.sources.opening import open_source
from vyrec.runtime.step import step_of
from vyrec.tools.tune import compilers, search, tuner
from vyrec.tools.tune.budget import Budget
from vyrec.tools.tune.recompiler import Recompiler
from vyrec.tools.tune.testbed import Testbed

PLUGIN = """
import vyrec
from vyrec.dialects import nn

@vyrec.register_space(nn.RmsNormOp)
def state(op, target, tiling):
    return {}
"""


def stopped_budget(seconds):
    return Budget(seconds, lambda: 0)


def ticking_testbed(model, budget):
    return Testbed(model, budget, clock=count(0, 0.02).__next__)


def test_other_code_runs_on_the_loaded_weights_and_is_checked(tiny):
    recompiler = Recompiler(*open_source(tiny, DEFAULTS, download=False))
    head = next(each for each in recompiler.tunables if each.first.sym_name.data.startswith("head"))
    right = recompiler.compile({head.key: draw_settings(head, Random(0))})
    for each in recompiler.tunables:  # Another order of the softmax's sums.
        if each.defaults[0].keys:
            each.space.knobs["keys"] = (each.defaults[0].keys, 2 * each.defaults[0].keys)
    wrong = recompiler.compile(
        {each.key: {"keys": each.space.knobs["keys"][1]} for each in recompiler.tunables if "keys" in each.space.knobs}
    )
    with vyrec.load(tiny, context=256) as model:
        testbed = ticking_testbed(model, stopped_budget(100))
        trials = testbed.link([right, wrong], lambda choices: True)
        for workload in testbed.workloads:
            for trial in (testbed.untuned, *trials):
                timing = testbed.time(trial, workload, profiled=True)
                assert timing.dispatches.shape == (len(step_of(model.manifest).dispatches),)
                assert np.count_nonzero(timing.dispatches) > 5
        testbed.check_batch_invariance(trials[0])
        assert [trial.is_wrong for trial in (testbed.untuned, *trials)] == [False, False, True]
        for trial in trials:
            trial.code.free()


def test_the_command_stores_and_reports_what_was_confirmed_before_ctrl_c(tiny, own_cache, cli, monkeypatch):
    def run(self, stored):
        head = next(each for each in self.tunables if each.first.sym_name.data.startswith("head"))
        for workload in self.testbed.workloads:
            self.time(self.testbed.untuned, workload, False)
        assert self.confirm({head.key: {"prefetch": 1536}}, must_gain=False) is None
        raise KeyboardInterrupt

    monkeypatch.setattr(search.Search, "run", run)
    monkeypatch.setattr(search, "MOST_PAIRS", search.FEWEST_PAIRS)
    monkeypatch.setattr(compilers, "MOST_PROCESSES", 1)
    monkeypatch.setattr(tuner, "Testbed", ticking_testbed)
    monkeypatch.setattr(tuner, "Budget", lambda seconds: Budget(seconds, count(0, 1e-3).__next__))
    result = cli("tune", tiny, "--context", 256, "--json", code=130)
    report = json.loads(result.stdout)
    assert "confirmed and stored" in result.stderr
    assert [each["settings"] for each in report["schedules"]] == [{"prefetch": 1536}]
    assert report["tokens_per_second"]["decode"] == pytest.approx({"before": 50, "after": 50, "margin": 0}, abs=1e-6)
    assert [winner.settings for winner in tuned.tuned_for(DEFAULTS).winners.values()] == [{"prefetch": 1536}]


def test_what_cannot_be_tuned_is_refused(tiny, own_cache, cli):
    artifact = next(own_cache.glob("*.vyrec"))
    assert "already compiled. Tune its source" in cli("tune", artifact, code=1).stderr
    assert "this CPU is" in cli("tune", tiny, "--target", "aarch64", code=1).stderr
    (own_cache / "schedules").rmdir()
    (own_cache / "schedules").touch()
    assert "Set VYREC_CACHE" in cli("tune", tiny, code=1).stderr


def test_a_plugin_states_a_space(tiny, tmp_path):
    def norms(stated):
        (plugin := tmp_path / f"plugin{len(stated)}.py").write_text(PLUGIN.format(stated))
        source, options = open_source(tiny, DEFAULTS.checked(plugins=[plugin]).over(DEFAULTS), download=False)
        return [each for each in Recompiler(source, options).tunables if "rms_norm" in each.first.sym_name.data]

    assert {each.space.knobs["task_rows"] for each in norms('{"task_rows": [2, 4]}')} == {(1, 2, 4)}
    with pytest.raises(vyrec.CompileError, match="the space of nn.rms_norm is .* positive integers"):
        norms('{"rows": [(0,)]}')
