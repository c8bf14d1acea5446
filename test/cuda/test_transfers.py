"""How a step's inputs and logits travel."""

import os
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import write_hub
from support.cuda_emulator import Driver, emulating
from support.logits import assert_close, reference_logits

import vyrec
from vyrec.runtime.gpu import pinned
from vyrec.runtime.gpu.plan import Plan

VOCABULARY = 66_000
"""A row is large enough to be pinned."""


DRIVER = Driver()
pytestmark = pytest.mark.no_card


@pytest.fixture(scope="module", autouse=True)
def adapter():
    with emulating(DRIVER):
        yield


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_hub(tmp_path_factory.mktemp("wide"), "llama", vocab_size=VOCABULARY, num_hidden_layers=1)


@pytest.fixture
def model(source):
    with vyrec.load(source, target="cuda", precision="exact") as model:
        yield model
    assert not DRIVER.registered


@pytest.fixture
def calls(monkeypatch):
    counts = Counter()
    for name in ("cuMemHostRegister_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyAsync"):
        call = getattr(DRIVER, name)
        monkeypatch.setattr(DRIVER, name, lambda *given, name=name, call=call: counts.update([name]) or call(*given))
    return counts


def test_kept_logits_outlast_later_feeds_the_bound_a_fork_and_the_model(source, model, calls, monkeypatch):
    monkeypatch.setattr(pinned, "MOST_SLABS", 2)
    sequence, expected = model.sequence(), reference_logits(source, [1, 2, 3, 4, 5])
    kept = [sequence.feed([token])[5:] for token in (1, 2, 3)]
    assert calls["cuMemcpyDtoHAsync_v2"] == len(DRIVER.registered) == 2
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    assert not DRIVER.registered
    kept += [sequence.feed([token])[5:] for token in (4, 5)]
    model.close()
    assert_close(np.array(kept), expected[:, 5:])


def test_decoding_pins_once_and_copies_once_each_way_besides(model, calls):
    sequence = model.sequence()
    for token in range(2):
        sequence.feed([token])
    assert calls["cuMemHostRegister_v2"] == 1
    assert calls["cuMemcpyDtoHAsync_v2"] == 2
    assert calls["cuMemcpyAsync"] == 1 + 2 * 2  # The table of dispatches, and each of a plain run and a capture.


def test_logits_are_copied_if_the_driver_cannot_pin(model, calls, monkeypatch):
    direct = model.sequence().feed([1])
    monkeypatch.setattr(DRIVER, "cuMemHostRegister_v2", lambda *_: calls.update(["refused"]) or 801)
    assert_array_equal(model.sequence().feed([1]), direct)
    (best,) = model.feed_for_candidates({model.sequence(): [1]}).values()
    assert_array_equal(best.all_logits(), direct)
    assert_array_equal(best.tokens, np.argsort(-direct, kind="stable")[:64])
    assert (calls["refused"], calls["cuMemcpyDtoHAsync_v2"]) == (1, 1)


def test_a_size_that_only_prefill_takes_does_not_make_decoding_record_again(model):
    entry, kernels = model.manifest.programs["step"], model.manifest.kernels
    decode, prefill = (entry.bounds | {"tokens": tokens, "outputs": 1} for tokens in (1, 100))
    name = next(each.kernel for each in entry.launches if each.condition.holds(prefill) > each.condition.holds(decode))
    own = [launch for launch in entry.launches if launch.kernel != name or not launch.condition.holds(decode)]
    taking = kernels | {name: kernels[name].model_copy(update={"sizes": ("page_entries",)})}
    plan = Plan(entry.model_copy(update={"launches": own}), taking, model._executable._recordings.plan.regions)
    taken = [plan.taken_sizes([each.holds(sizes) for each in plan.conditions]) for sizes in (decode, prefill)]
    assert ["page_entries" in sizes for sizes in taken] == [False, True]
