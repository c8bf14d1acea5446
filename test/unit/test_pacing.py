"""Where steps are cut, for a model of real widths on devices that are only simulated."""

import json

import numpy as np
import pytest
from support.placing import planned_step
from support.variants import VARIANTS

from vyrec.runtime.gpu.pacing import UNCUT, Throughput, Workload
from vyrec.runtime.gpu.queue import MOST_AHEAD, Queue

WATCHDOG = 2.0
LLAMA_8B = {"hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
LLAMA_8B |= {"intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
SMALL_IGPU, FAST_CARD = (15e9, 150e9, 30e9), (1e12, 40e12, 10e12)
"""Bytes, operations on weights and operations on the KV cache, a second."""


@pytest.fixture(scope="module")
def step(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("llama")).joinpath("config.json").write_text(
        json.dumps(VARIANTS["llama"] | LLAMA_8B)
    )
    return planned_step(folder, target="vulkan lanes=32", weights="q4_0")


class Simulated:
    def __init__(self, step, kind, rates):
        self.step, self.workload, self.speed, self.rates = step, Workload(step), Throughput(kind), np.array(rates)

    def work(self, positions):
        positions = np.array(positions, np.uint32)
        sizes = {"tokens": len(positions), "outputs": 1, "page_entries": int(positions.max()) // 64 + 1}
        return self.workload.of(dict.fromkeys(self.step.bounds, 1) | sizes, positions)

    def run(self, positions):
        """The seconds of each submission."""
        cuts = self.speed.cuts_for(work := self.work(positions), None)
        seconds = np.repeat(np.add.reduceat((work / self.rates).sum(axis=1), cuts.starts) / cuts.parts, cuts.parts)
        self.speed.learn(work, seconds.sum(), len(seconds))
        return seconds


def test_work_is_what_the_model_computes(step):
    device = Simulated(step, "discrete", FAST_CARD)
    size, on_weights, on_cache = device.work(range(1000, 1512)).sum(axis=0)
    attention, mlp = 2 * 4096 * (4096 + 1024), 3 * 4096 * 14336  # The last MLP sees only the row that gives logits.
    assert on_weights == pytest.approx(512 * 2 * (32 * attention + 31 * mlp), rel=0.001)
    assert on_cache == 32 * sum(range(1001, 1513)) * 32 * 128 * 4
    kv_bytes = [device.work(positions).sum(axis=0)[0] for positions in ([9998, 9999], [9999, 9999])]
    assert np.diff(kv_bytes) == pytest.approx(10_000 * 32 * 8 * 128 * 4), "Each sequence has its own rows."


@pytest.mark.parametrize(("kind", "rates"), [("integrated", SMALL_IGPU), ("discrete", FAST_CARD)])
@pytest.mark.parametrize("first", [[0], range(512), range(130_000, 130_512)], ids=["token", "prompt", "deep"])
def test_no_submission_nears_the_watchdog(step, kind, rates, first):
    device = Simulated(step, kind, rates)
    for positions in (first, range(512), [512], range(130_000, 130_512), [130_512], [4000] * 64, range(17)):
        assert device.run(positions).max() < WATCHDOG / 2


def test_a_long_dispatch_is_split(step):
    device = Simulated(step, "integrated", SMALL_IGPU)
    work = device.work(range(130_000, 130_512))
    assert (work / device.rates).max() > 10 * WATCHDOG and max(device.speed.cuts_for(work, None).parts) > 10


def test_a_fast_card_is_not_cut_once_it_is_known(step):
    device = Simulated(step, "discrete", FAST_CARD)
    assert len(device.run(range(512))) > 50
    device.run(range(8192, 8704))
    device.run([8704])
    assert [len(device.run(positions)) for positions in ([8705], [32_000] * 8, range(256))] == [1, 1, 1]


def test_a_device_that_slows_down_gets_shorter_submissions(step):
    device = Simulated(step, "discrete", FAST_CARD)
    device.run(range(512))
    device.rates /= 8
    assert [device.run(range(512)).max() > 0.5 for _ in range(3)] == [True, False, False]


def test_one_stall_does_not_shred_the_next_step(step):
    device = Simulated(step, "discrete", FAST_CARD)
    device.run(range(512))
    device.speed.learn(device.work([512]), 3600, 1)
    assert len(device.run(range(512))) < 10


def test_recorded_cuts_stay_while_they_are_near_enough(step):
    device = Simulated(step, "integrated", SMALL_IGPU)
    near, recorded, far = (device.work(range(start, start + 512)) for start in (9000, 8000, 40_000))
    cuts = device.speed.cuts_for(recorded, None)
    assert device.speed.cuts_for(near, cuts) is cuts and device.speed.cuts_for(far, cuts) != cuts


def test_a_software_device_is_never_cut(step):
    device = Simulated(step, "software", (1e6, 1e6, 1e6))
    device.run(range(512))
    assert device.speed.cuts_for(device.work(range(512)), None) == UNCUT


class InterruptedQueue(Queue):
    """Its user presses Ctrl-C while the third submission runs."""

    recording = wait_until_idle = _submit = lambda *_: None

    def _is_done(self, number, may_sleep):
        if number >= 3:
            raise KeyboardInterrupt
        return True


def test_an_interrupt_does_not_wait_for_the_rest_of_a_long_step():
    left = iter(range(100))
    with pytest.raises(KeyboardInterrupt):
        InterruptedQueue("Radeon", spins=False).run(left)
    assert len(list(left)) >= 100 - 3 - MOST_AHEAD
