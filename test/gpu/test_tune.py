"""What `vyrec tune` needs of a GPU: other code for a loaded model, and a check of its results."""

from dataclasses import replace
from itertools import count
from random import Random

import pytest
from support import write_gguf
from support.drawn_schedules import draw_settings

import vyrec
from vyrec.tools.tune.budget import Budget
from vyrec.tools.tune.hot_kernels import dispatches_of
from vyrec.tools.tune.recompiler import Recompiler
from vyrec.tools.tune.testbed import Testbed

pytestmark = [pytest.mark.thorough, pytest.mark.thorough_on_vulkan]
SIZES = {"num_hidden_layers": 1, "first_k_dense_replace": 0, "hidden_size": 128}


def recompiler_of(model):
    source, options = model.compiled_from
    return Recompiler(source, replace(options, target=model.manifest.target))


@pytest.mark.parametrize("passes", [[], ["place-experts{host=0}"]], ids=["whole", "placed"])
def test_drawn_schedules_run_on_the_loaded_weights(target, tmp_path, passes):
    path = write_gguf(tmp_path / "m.gguf", "v3", format="q8_0", **SIZES)
    with vyrec.load(path, target=target, context=100, passes=passes) as model:
        recompiler, draw = recompiler_of(model), Random(0)
        choices = {each.key: draw_settings(each, draw) for each in recompiler.tunables}
        compiled = recompiler.compile(choices)
        assert compiled.choices == choices
        testbed = Testbed(model, Budget(100, lambda: 0), clock=count(0, 0.5).__next__)
        (trial,) = testbed.link([compiled], lambda choices: False)
        first, last = testbed.workloads[0], testbed.workloads[-1]
        ran = sum(
            testbed.time(each, workload, True).dispatches
            for workload in (first, last)
            for each in (testbed.untuned, trial)
        )
        testbed.check(trial, [first, last])
        testbed.check_batch_invariance(trial)
        assert not trial.is_wrong
        assert passes or trial.digests != testbed.untuned.digests
        on_host = [each for each in recompiler.tunables if each.target != model.manifest.target]
        assert bool(on_host) == bool(passes)
        assert all(ran[dispatches_of([each], model.manifest)].any() for each in on_host)
        trial.code.free()
        testbed.time(testbed.untuned, first, False)
        assert not testbed.untuned.is_wrong
