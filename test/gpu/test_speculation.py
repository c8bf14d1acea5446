"""Verifying drafts on a device keeps every bit, and leaves the logits there."""

from functools import partial
from types import SimpleNamespace

import pytest
from support import write_hub
from support.rollback import counting
from support.speculation import Rigged, check_same, request, totals
from support.tiny_runs import write_tiny

import vyrec
from vyrec.runtime import steady_time
from vyrec.runtime.gpu.executable import GpuExecutable
from vyrec.runtime.gpu.plan import Plan
from vyrec.speculation.policy import AdaptivePolicy
from vyrec.targets.gpu import SMALL_BATCH

ROUNDS = [(20, 2), (3, 0), (20, 20), (1, 1)]


@pytest.fixture(scope="module")
def model(target, tiny):
    with vyrec.load(tiny, target=target, passes=["find-candidates{count=8 block=4}"]) as model:
        yield model


def check(model, *requests):
    return check_same(model, lambda: [each() for each in requests], lambda texts: [Rigged(texts, ROUNDS)])


def test_log_probabilities_keep_their_bits_across_the_end_of_a_page(model):
    with counting() as steps:
        drafted, accepted = totals(check(model, partial(request, model, list(range(58)), 14, seed=0)))
    assert drafted > accepted > 0
    assert max(set(steps) - {58}) == model.invariant_tokens == SMALL_BATCH


def test_recording_a_new_size_is_no_cost_of_its_step(model, monkeypatch):
    now, bind, sequence = [0.0], Plan.bind, model.sequence()
    monkeypatch.setattr(steady_time, "time", SimpleNamespace(perf_counter=lambda: sum(now)))
    monkeypatch.setattr(steady_time, "STOPPED", steady_time.Stopped())
    monkeypatch.setattr(Plan, "bind", lambda *given: now.append(1) or bind(*given))
    sequence.feed(range(13))
    assert sum(now) > AdaptivePolicy().clock() == 0


def test_every_row_is_sampled_from_its_candidates(model, monkeypatch):
    fetches, fetch = [], GpuExecutable.fetch
    monkeypatch.setattr(GpuExecutable, "fetch", lambda *given: (fetches.append(len(given[-1])), fetch(*given)))
    short = partial(request, model, [1, 2], 9, alternatives=None, seed=1)
    assert totals(check(model, partial(short, temperature=0), partial(short, top_k=2)))[1] > 0
    assert not fetches
    check(model, partial(short, top_k=7, presence_penalty=9))
    assert set(fetches) == {1}


@pytest.mark.thorough
def test_drafts_stop_short_of_the_step_that_streams_offloaded_experts(target, tmp_path):
    source = write_hub(write_tiny(tmp_path), "granitemoe")
    with vyrec.load(source, target=target, passes="place-experts{host=0,1 stream_from=5}") as model:
        assert model.invariant_tokens == 4
        assert totals(check(model, partial(request, model, [1, 2, 3], 12, seed=0)))[1] > 0
