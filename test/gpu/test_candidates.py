"""Sampling from the candidates that a GPU finds gives the text that all logits do."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.serving import serving
from support.tiny_runs import write_tiny

import vyrec
from vyrec.runtime.gpu.executable import GpuExecutable

COUNT, DAMAGED = 8, 100
"""A token beyond the tokenizer's, whose embedding is NaN."""


def damage(tensors):
    tensors["model.embed_tokens.weight"][DAMAGED] = np.nan


@pytest.fixture(scope="module")
def model(target, tmp_path_factory):
    source = write_tiny(tmp_path_factory.mktemp("candidates"), edit=damage, tie_word_embeddings=False)
    passes = [f"find-candidates{{count={COUNT} block=4}}"]
    with vyrec.load(source, target=target, precision="exact", passes=passes) as model:
        yield model


@pytest.fixture
def fetches(monkeypatch):
    """The rows of logits in each."""
    rows, fetch = [], GpuExecutable.fetch
    monkeypatch.setattr(GpuExecutable, "fetch", lambda *given: (rows.append(len(given[-1])), fetch(*given)))
    return rows


@pytest.mark.parametrize("lengths", [(1,), (1, 2, 1), (3,) * 11])
def test_candidates_are_the_largest_logits_and_the_rest_can_be_fetched_at_any_time(model, fetches, lengths):
    prompts = [list(range(first, first + length)) for first, length in enumerate(lengths)]
    expected = model.feed({model.sequence(): prompt for prompt in prompts}).values()
    found = model.feed_for_candidates({model.sequence(): prompt for prompt in prompts}).values()
    for best, logits in zip(found, expected, strict=True):
        assert_array_equal(best.tokens, np.argsort(-logits, kind="stable")[:COUNT])
        assert_array_equal(best.logits, logits[best.tokens])
        assert_array_equal(best.all_logits(), logits)
    model.sequence().feed([50])
    assert_array_equal([best.all_logits() for best in found], list(expected))
    assert fetches == [1] * len(prompts) + [len(prompts)]


def test_a_feed_runs_only_the_kernels_that_it_needs(model):
    def kernels(feed, **options):
        with model.profiling() as ticks:
            feed({model.sequence(): [1]}, **options)
        ran = " ".join(each.kernel for each, busy in zip(dispatches, ticks, strict=True) if busy)
        return [name in ran for name in ("101x", "block_maxima", "best_blocks", "best_values")]

    dispatches = model.manifest.programs["step"].dispatches
    assert list(model.outputs) == ["logits"]
    assert kernels(model.feed_for_candidates) == [True] * 4
    assert kernels(model.feed) == [True, True, False, False]
    assert kernels(model.feed, outputs=[])[1:] == [False] * 3


@pytest.mark.parametrize("method", ["feed", "feed_for_candidates"])
def test_the_device_tells_of_logits_that_are_not_finite(model, method):
    sound, damaged = model.sequence(), model.sequence()
    with pytest.raises(vyrec.Error, match="not finite"):
        getattr(model, method)({sound: [1], damaged: [DAMAGED]})
    assert len(sound) == len(damaged) == 0


def test_generated_text_is_that_of_all_logits(model, fetches, monkeypatch):
    def tokens(options):
        list(generation := model.generate("Hi", max_tokens=6, seed=1, **options))
        return generation.tokens

    short, long = [{"temperature": 0}, {"top_k": 3}], [{"top_k": 7, "presence_penalty": 9}, {"top_k": 0}]
    found = list(map(tokens, short))
    assert not fetches
    found += map(tokens, long)
    assert set(fetches) == {1}
    monkeypatch.setattr(type(model), "candidate_count", 0)
    assert found == list(map(tokens, short + long))


def test_a_served_batch_mixes_requests_that_take_candidates_with_others(model, monkeypatch):
    def answers():
        with serving(model) as served, ThreadPoolExecutor(len(asked)) as pool:
            replies = pool.map(lambda options: served.complete(max_tokens=5, seed=2, **options).choices[0], asked)
            return [(reply.text, reply.logprobs and reply.logprobs.tokens) for reply in replies]

    asked = [{"temperature": 0}, {"extra_body": {"top_k": 4}}, {"temperature": 0, "logit_bias": {"7": -9}}]
    asked += [{"temperature": 0, "logprobs": 2}, {"temperature": 0, "logit_bias": {"7": 99}}]
    calls, feed = [], model.submit
    monkeypatch.setattr(model, "submit", lambda new, **named: calls.append(named["candidates"]) or feed(new, **named))
    found = answers()
    assert any(calls)
    monkeypatch.setattr(type(model), "candidate_count", 0)
    assert found == answers()
