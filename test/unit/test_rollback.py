"""Any number of drafts can be taken back, from every kind of cache, with the same bits and nothing computed again."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import rollback
from support.mla_relatives import write_relative
from support.rollback import TEXT, check_few_drafts, counting, drafted, verify
from support.speculation import Rigged, drafting, request
from support.tiny_runs import write_tiny

import vyrec
from vyrec.engine.engine import Engine, SchedulerConfig
from vyrec.runtime import budget, machine
from vyrec.runtime.sliding_caches import SLACK
from vyrec.runtime.step import step_of

WRITERS = rollback.WRITERS | {"glm-5.3": lambda folder: write_relative(folder, "glm-5.3")}
LONG = 64
RECURRENT_DRAFTER = """
import vyrec
from vyrec.models.qwen3_5 import HubQwen35

class Draft(HubQwen35.step):
    name = "draft"

@vyrec.register_family("qwen3_5")
class Family(HubQwen35):
    programs = (Draft,)
"""
only_recurrent = pytest.mark.parametrize("source", ["qwen3.5"], indirect=True)


@pytest.fixture(scope="module", params=WRITERS)
def source(request, tmp_path_factory):
    return WRITERS[request.param](tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def model(source):
    with vyrec.load(source, precision="exact") as model:
        yield model


@pytest.fixture(scope="module")
def expected(model):
    return model.sequence().feed(TEXT, all_logits=True)


@pytest.fixture
def long_drafts(monkeypatch):
    """A tiny model's weights are no larger than a few of its states."""
    monkeypatch.setattr(budget, "FEW_DRAFTS", LONG)


def fed(model, length):
    (sequence := model.sequence()).feed(TEXT[:length])
    return sequence


def load_within(source, model, tokens, monkeypatch):
    """With memory for a KV cache of so many tokens."""
    step = step_of(model.manifest)
    room = step.weight_bytes + step.arena_bytes + budget.pages_for(step, tokens) * step.page_bytes
    monkeypatch.setattr(machine, "available_memory", lambda: room)
    return vyrec.load(source, precision="exact", context=200, speculate="off")


def pages_in_use(model):
    for borrower in model._pages.borrowers:
        model._pages._free += borrower.give_up_empty_pages()
    return model._pages.made - len(model._pages._free)


@pytest.mark.parametrize("edge", [8, 128, 512])
def test_every_accepted_length_on_each_side_of_an_edge(model, expected, edge):
    for start in range(edge - 6, edge + 1):
        parent = fed(model, start)
        for round in [(count, accepted) for count in (1, 5) for accepted in range(count + 1)]:
            verify(model, {(sequence := parent.fork()): round}, expected)
            verify(model, {sequence: (2, 2)}, expected)


def test_batches_with_forks_and_long_drafts_leak_nothing(model, expected, long_drafts):
    before, rng = pages_in_use(model), np.random.default_rng(0)
    sequences = [fed(model, length) for length in (1, 90, 430)]
    while sequences := [sequence for sequence in sequences if len(sequence) + LONG < len(TEXT)]:
        counts = rng.choice([0, 1, 3, 7, SLACK + 9, LONG], len(sequences))
        rounds = [(count, rng.choice([0, rng.integers(count + 1), count])) for count in counts]
        verify(model, dict(zip(sequences, rounds, strict=True)), expected)
        sequences.append(sequences.pop(0).fork())
    assert pages_in_use(model) == before


def test_drafts_may_come_one_by_one_and_be_forked(model, expected, long_drafts):
    sequence = fed(model, 200)
    with counting() as computed:
        assert sequence.reserve_drafts(LONG, after=0) == LONG
        for token in TEXT[200 : 200 + LONG]:
            sequence.feed([token])
        for length in (200, 201, 230, 200 + LONG):
            assert_array_equal(sequence.fork(length).feed([TEXT[length]]), expected[length])
        sequence.truncate(203)
        assert_array_equal(sequence.feed([TEXT[203]]), expected[203])
    assert computed == [1] * (LONG + 5)


def test_small_steps_equal_plain_decoding(model):
    check_few_drafts(model, 123)


@only_recurrent
def test_rounds_keep_the_checkpoint_of_the_prompt(model, expected):
    sequence = fed(model, 100)
    for _ in range(20):
        verify(model, {sequence: (5, 3)}, expected)
    assert [sequence.resumable(length) for length in (100, 179, 180)] == [100 - SLACK, 100 - SLACK, 180]


@only_recurrent
def test_a_feed_beyond_the_drafts_frees_their_states(model):
    sequence = fed(model, 20)
    before, state = pages_in_use(model), step_of(model.manifest).state_pages
    sequence.reserve_drafts(5)
    sequence.feed(drafted(sequence, 5, 5))
    assert pages_in_use(model) == before + 5 * state
    sequence.feed([1])
    assert pages_in_use(model) == before
    sequence.reserve_drafts(5)
    sequence.close()
    assert pages_in_use(model) < before


@only_recurrent
def test_drafts_stay_within_the_budget(source, model, expected, monkeypatch):
    with load_within(source, model, 256, monkeypatch) as small:
        first, second = fed(small, 9), fed(small, 9)
        counts = {sequence: sequence.reserve_drafts(8) for sequence in (first, second)}
        assert 8 > counts[first] > counts[second]
        verify(small, {sequence: (count, 0) for sequence, count in counts.items()}, expected)


@only_recurrent
def test_cached_prefixes_make_way_for_drafts(source, model, monkeypatch):
    write_tiny(folder := source.with_name("with-tokenizer"))
    shutil.copytree(source, folder, dirs_exist_ok=True)
    with load_within(folder, model, 512, monkeypatch) as small, drafting(small, Rigged([], [(4, 0)])):
        engine = Engine(small, SchedulerConfig(prefix_cache_tokens=4096))
        with pytest.raises(vyrec.ContextError):
            for token in range(96):
                (cached := small.sequence()).feed([token])
                engine.prefix_cache.keep(cached)
        engine.submit([last := request(small, [95, 1], 20)])
        last.deliver = lambda _: None
        while engine.admit():
            engine.step()
    assert last.counts.drafted > 2 * 20


@only_recurrent
def test_drafts_that_were_set_aside_are_dropped_by_a_new_mark(model, expected):
    sequence = fed(model, 50)
    sequence.reserve_drafts(4)
    sequence.feed(drafted(sequence, 4, 4))
    sequence.set_aside(2)
    verify(model, {sequence: (2, 1)}, expected)


@only_recurrent
def test_a_second_program_keeps_its_state_at_the_end_of_the_sequence(source, expected, tmp_path):
    (plugin := tmp_path / "drafter.py").write_text(RECURRENT_DRAFTER)
    with vyrec.load(source, precision="exact", plugins=plugin) as model:
        (sequence := fed(model, 50)).call("draft", {"tokens": TEXT[:50]})
        for _ in range(3):
            sequence.call("draft", {"tokens": [1]})
        sequence.feed(TEXT[50:52])
        assert_array_equal(sequence.call("draft", {"tokens": TEXT[50:52]})["logits"], expected[51])


@only_recurrent
def test_the_limits_on_drafts(model):
    assert model.sequence().reserve_drafts(1000) == model.most_drafts == budget.FEW_DRAFTS
    assert [model.sequence().reserve_drafts(5, after=model.context - left) for left in (2, 0, -1)] == [2, 0, 0]
    step = step_of(model.manifest)
    large = step.model_copy(update={"weight_bytes": 400 * step.state_pages * step.page_bytes})
    assert budget.most_drafts(large) == 100
    for count in (-1, 1.0, True):
        with pytest.raises(vyrec.InputError, match="number of tokens"):
            model.sequence().reserve_drafts(count)
