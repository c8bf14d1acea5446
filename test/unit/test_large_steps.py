"""Steps of several thousand tokens. On a CPU the logits keep their bits, so any fault in the caches shows."""

from threading import Event

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import qwen3_5, write_hub
from support.tiny_runs import write_tiny

import vyrec
from vyrec.engine.requests import EngineRequest
from vyrec.runtime.step import step_of
from vyrec.server.engine_thread import EngineThread
from vyrec.server.settings import Settings
from vyrec.text.completion import Completion
from vyrec.text.sampling import Sampler, Sampling

TOKENS = np.random.default_rng(3).integers(0, 96, 4000).tolist()
SKIPPING = {"num_hidden_layers": 4, "compress_ratios": [4, 0, 0, 0], "sliding_window": 100}
LONG, LARGE = {"max_position_embeddings": 4096}, "place-experts{batch=2048}"


@pytest.fixture(scope="module")
def skipping(tmp_path_factory):
    folder = write_hub(write_tiny(tmp_path_factory.mktemp("v4")), "v4", **SKIPPING, **LONG)
    with vyrec.load(folder, passes=LARGE, threads=2) as model:
        yield model


@pytest.fixture(scope="module")
def recurrent(tmp_path_factory):
    with vyrec.load(
        qwen3_5.write_hub(tmp_path_factory.mktemp("qwen"), "dense", **LONG), passes=LARGE, threads=2
    ) as model:
        yield model


def in_small_steps(model, tokens):
    with model.sequence() as sequence:
        return np.concatenate(
            [sequence.feed(tokens[at : at + 500], all_logits=True) for at in range(0, len(tokens), 500)]
        )


@pytest.mark.parametrize(("length", "expected"), [(2048, [2048]), (2060, [1152, 908]), (2600, [2048, 552])])
def test_the_last_step_is_not_tiny(recurrent, length, expected):
    with recurrent.sequence() as sequence:
        recurrent.feed({sequence: TOKENS[:length]}, progress=(steps := []).append)
    assert steps == expected


def test_a_step_ends_where_the_skipped_layers_are_needed(skipping):
    with skipping.sequence() as sequence:
        skipping.feed({sequence: TOKENS[:2000]}, progress=(steps := []).append)
    assert (step_of(skipping.manifest).warm_up, steps) == (397, [1024, 976])


@pytest.mark.parametrize("name", ["skipping", "recurrent"])
def test_a_prompt_and_its_checkpoints_are_as_in_small_steps(request, name):
    expected = in_small_steps(model := request.getfixturevalue(name), TOKENS[:2400])
    with model.sequence() as sequence:
        assert_array_equal(sequence.feed(TOKENS[:2400]), expected[-1])
        for length in (2390, 2050, 600):
            with sequence.fork(length) as fork:
                assert_array_equal(fork.feed(TOKENS[length : length + 1]), expected[length])


def test_a_step_can_have_as_many_sequences_as_tokens(recurrent):
    assert step_of(recurrent.manifest).bounds["segments"] == 2048


def test_the_server_fills_a_step_unless_an_answer_is_waiting(skipping, monkeypatch):
    feeds, start, has_ended = [], skipping.submit, Event()
    monkeypatch.setattr(
        skipping,
        "submit",
        lambda tokens, **options: feeds.append(sum(map(len, tokens.values()))) or start(tokens, **options),
    )

    def request(prompt, tokens):
        made = EngineRequest(Completion.to(skipping, prompt, Sampler(Sampling(), prompt), tokens, (), continues=True))
        made.deliver = lambda _: len(prompt) > 10 and has_ended.set()
        return made

    with EngineThread(skipping, Settings()) as engine:
        engine.submit([request(TOKENS[-10:], 3), request(TOKENS, 1)])
        assert has_ended.wait(60)
    assert feeds == [2048, 129, 129, 1706]
