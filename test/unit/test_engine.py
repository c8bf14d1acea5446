"""The server's engine. Requests arrive and leave from its own callbacks, so each test's steps are always the same."""

from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import qwen3_5, v41, write_hub
from support.tiny_runs import write_tiny

import vyrec
from vyrec.engine.requests import EngineRequest
from vyrec.runtime import machine
from vyrec.runtime.budget import pages_for
from vyrec.runtime.step import Step, step_of
from vyrec.server.engine_thread import EngineThread, QueueFull
from vyrec.server.settings import Settings
from vyrec.text.completion import Completion
from vyrec.text.sampling import Sampler, Sampling

TEXTS = np.random.default_rng(4).integers(0, 96, (8, 700)).tolist()
PATIENCE = 60


@dataclass(eq=False)
class Watched(EngineRequest):
    logits: list = field(default_factory=list)
    """Those from which each token was chosen."""
    ended: Future = field(default_factory=Future)
    actions: dict = field(default_factory=dict)
    """What happens once the completion has so many tokens."""

    def __post_init__(self):
        self.deliver = self._note

    def choose(self, logits):
        self.logits.append(logits.copy())
        return super().choose(logits)

    def _note(self, update):
        self.actions.pop(len(self.completion.tokens), lambda: None)()
        if isinstance(update, Exception):
            self.ended.set_exception(update)
        elif update.finish_reason:
            self.ended.set_result(self)


def request(model, prompt, tokens=5, seed=0):
    return Watched(Completion.to(model, prompt, Sampler(Sampling(seed=seed), prompt), tokens, (), continues=True))


def run(engine, *requests):
    engine.submit(requests)
    return [request.ended.result(PATIENCE) for request in requests]


def assert_as_if_alone(model, request):
    request.ended.result(PATIENCE)
    with model.sequence() as sequence:
        alone = sequence.feed(request.completion.prompt + request.completion.tokens[:-1], all_logits=True)
    assert_array_equal(request.logits, alone[len(request.completion.prompt) - 1 :])


def metric(engine, name, **labels):
    return engine.metrics.registry.get_sample_value(f"vyrec_{name}", labels)


@pytest.fixture(scope="module", params=["v2-lite", "v4"])
def source(request, tmp_path_factory):
    folder = write_tiny(tmp_path_factory.mktemp("model"))
    return write_hub(folder, request.param)


@pytest.fixture(scope="module")
def model(source):
    with vyrec.load(source, speculate="off") as model:
        yield model


@pytest.fixture
def steps(model, monkeypatch):
    """For each feed, how many tokens each of its sequences got."""
    found, feed = [], model.submit

    def counting(tokens, **options):
        found.append([len(new) for new in tokens.values()])
        return feed(tokens, **options)

    monkeypatch.setattr(model, "submit", counting)
    return found


@pytest.fixture
def engine(model):
    with EngineThread(model, Settings(parallel=4, queue=8, prompt_piece=48)) as engine:
        yield engine


def test_logits_are_bitwise_identical_in_any_batch_and_with_any_reuse(model, engine):
    rng = np.random.default_rng(0)
    shared = [530, 13, 200, 1, 530, 64] * 2  # V4 resumes only near an end, or at a multiple of 512.
    requests = [
        request(model, TEXTS[seed // 6][:length] + TEXTS[2 + seed % 6][: rng.integers(70)], 4 + seed, seed)
        for seed, length in enumerate(shared)
    ]
    for earlier, later in zip(requests, requests[1:], strict=False):
        earlier.actions[rng.integers(1, 5)] = lambda later=later: engine.submit([later])
    engine.submit(requests[:1])
    for each in requests:
        assert_as_if_alone(model, each)
    assert min(requests[4].cached_tokens, requests[10].cached_tokens) >= 512


def test_a_next_turn_pays_only_for_its_new_tokens(model, engine, steps):
    (first,) = run(engine, request(model, TEXTS[0][:40]))
    steps.clear()
    (second,) = run(engine, request(model, TEXTS[0][:40] + first.completion.tokens + [1, 2], 1))
    assert (steps, second.cached_tokens) == ([[3]], 44)
    (third,) = run(engine, request(model, TEXTS[0][:13] + TEXTS[1][:5]))
    for each in (second, third):
        assert_as_if_alone(model, each)


def test_a_turn_that_drops_a_long_completion_still_reuses_the_prompt(model, engine):
    run(engine, request(model, TEXTS[0][:200], 150))
    (second,) = run(engine, request(model, TEXTS[0][:199] + [95 - TEXTS[0][199], 1]))
    assert second.cached_tokens == 199
    assert_as_if_alone(model, second)


def write_recurrent(folder):
    """Its lasting checkpoints lie 2,048 tokens apart."""
    return qwen3_5.write_hub(write_tiny(folder), "dense", linear_key_head_dim=64, linear_value_head_dim=64)


def write_skipping(folder):
    """A prompt needs its last two layers only for 598 tokens."""
    layers = {"num_hidden_layers": 3, "compress_ratios": [1] * 3, "kv_source_layer_ids": [0], "sliding_window": 200}
    layers |= {"index_source_layer_ids": [0], "candidate_source_layer_id": -1, "max_position_embeddings": 4096}
    return v41.write_v41_hub(folder, **layers, engram_layer_ids=[1], engram_num_embeddings=[660])


@pytest.mark.parametrize(("write", "at_branch", "near_end"), [(write_recurrent, 0, 2068), (write_skipping, 512, 2097)])
def test_a_state_is_reused_at_ends_and_where_prompts_have_parted(tmp_path, monkeypatch, write, at_branch, near_end):
    computed, step, system = [], Step._run, TEXTS[0] + TEXTS[1]
    monkeypatch.setattr(Step, "_run", lambda own, tokens, *rest: computed.append(tokens) or step(own, tokens, *rest))

    def served(prompt, cached):
        computed.clear()
        (done,) = run(engine, request(model, prompt, 40))
        assert (done.cached_tokens, sum(computed)) == (cached, len(prompt) - cached + len(done.logits) - 1)
        assert_as_if_alone(model, done)
        return prompt + done.completion.tokens

    with vyrec.load(write(tmp_path), speculate="off") as model, EngineThread(model, Settings()) as engine:
        chat = served(system + TEXTS[2], 0)
        served(chat + [1, 2], len(chat) - 1)
        served(chat[:2097] + [95 - chat[2097], 1], near_end)
        served(system + TEXTS[3], at_branch)
        served(system + TEXTS[4], len(system))


def test_a_long_prompt_goes_in_chunks_beside_a_completion(model, engine, steps):
    streaming, long = request(model, [1], 30), request(model, TEXTS[0][:200], 1)
    streaming.actions[1] = lambda: engine.submit([long])
    run(engine, streaming)
    assert steps[:7] == [[1], *[[1, 48]] * 4, [1, 8], [1]]


def test_a_short_prompt_overtakes_a_long_one(model, engine):
    order, requests = [], [request(model, TEXTS[0], 1), request(model, TEXTS[1][:9], 1)]
    for each in requests:
        each.actions[1] = lambda each=each: order.append(each)
    run(engine, *requests)
    assert order == requests[::-1]


def test_equal_prompts_that_come_together_are_computed_once(model, engine, steps):
    requests = run(engine, *(request(model, TEXTS[0][:600], 1, seed) for seed in range(3)))
    assert sum(map(sum, steps)) == 602
    assert [each.cached_tokens for each in requests] == [0, 599, 599]


def test_a_cancelled_request_frees_its_slot_before_the_next_step(model):
    with EngineThread(model, Settings(parallel=1, queue=1)) as engine:
        leaving, waiting = request(model, [1], 100), request(model, [2], 2)
        leaving.actions[3] = lambda: engine.cancel(leaving)
        engine.submit([leaving, waiting])
        assert_as_if_alone(model, waiting)
        assert len(leaving.completion.tokens) == 3
        assert metric(engine, "answers_total", reason="cancelled") == 1


def test_a_full_queue_refuses_and_disturbs_nobody(model):
    def overfill():
        engine.submit([request(model, [2])])
        with pytest.raises(QueueFull) as caught:
            engine.submit([request(model, [3])])
        refusals.append(str(caught.value))

    with EngineThread(model, Settings(parallel=1, queue=1)) as engine:
        first, refusals = request(model, [1]), []
        first.actions[1] = overfill
        assert_as_if_alone(model, *run(engine, first))
    assert "2 completions are running or waiting" in refusals[0]


def test_one_failing_request_leaves_the_others_alone(model, engine):
    good, bad = request(model, TEXTS[0][:9]), request(model, [1, model.vocab_size])
    engine.submit([good, bad])
    with pytest.raises(vyrec.InputError, match="outside the vocabulary"):
        bad.ended.result(PATIENCE)
    assert_as_if_alone(model, good)


def test_the_prefix_cache_stays_within_its_limit(model):
    with EngineThread(model, Settings(kept_tokens=250)) as engine:
        for text in TEXTS:
            run(engine, request(model, text[:100], 1))
        assert metric(engine, "kept_tokens") == 200
        newest, oldest = (run(engine, request(model, text[:100], 1))[0] for text in (TEXTS[-1], TEXTS[0]))
    assert (newest.cached_tokens, oldest.cached_tokens) == (99, 0)


def test_completions_take_turns_when_the_cache_cannot_hold_all(source, model, monkeypatch):
    step = step_of(model.manifest)
    room = step.weight_bytes + step.arena_bytes + pages_for(step, 704) * step.page_bytes
    monkeypatch.setattr(machine, "available_memory", lambda: room)
    with vyrec.load(source, context=640) as small, EngineThread(small, Settings()) as engine:
        requests = run(engine, *(request(small, text[:500], 100, seed) for seed, text in enumerate(TEXTS)))
        assert metric(engine, "preemptions_total") > 0
    for each in requests:
        assert_as_if_alone(model, each)


def test_a_request_that_cannot_start_hears_so_and_the_next_is_served(model, engine, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(model, "sequence", lambda: 1 / 0)
        run(engine, request(model, [1]))
    assert_as_if_alone(model, *run(engine, request(model, [1])))
