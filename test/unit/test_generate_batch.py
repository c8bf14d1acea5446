from concurrent.futures import ThreadPoolExecutor

import pytest

import vyrec
from vyrec.engine.engine import CacheFull
from vyrec.errors import ConfigError, ContextError, InputError
from vyrec.runtime.step import step_of

PROMPTS = [
    "One",
    "A longer prompt, " * 3,
    [5, 6, 7],
    [{"role": "user", "content": "Hi"}],
    "One",
    "A longer prompt, " * 4,
]
SEEDED = {"max_tokens": 20, "temperature": 1.5, "seed": 3, "stop": ["a", "e"], "logprobs": 2}


@pytest.fixture(scope="module")
def model(tiny):
    with vyrec.load(tiny) as model:
        yield model


def summary(answer):
    return answer.text, answer.tokens, answer.prompt_tokens, answer.finish_reason, answer.logprobs, answer.message


@pytest.fixture
def steps(model, monkeypatch):
    """The tokens of each sequence in each step."""
    seen, submit = [], model.submit
    monkeypatch.setattr(model, "submit", lambda feeds, **options: seen.append(feeds) or submit(feeds, **options))
    return seen


@pytest.mark.parametrize("options", [SEEDED, {"max_tokens": 9, "temperature": 0}, {"max_tokens": 0}])
@pytest.mark.parametrize("parallel", [2, 8])
def test_answers_are_those_of_generate(model, options, parallel):
    expected = [summary(model.generate(prompt, **options)) for prompt in PROMPTS]
    assert list(map(summary, model.generate_batch(iter(PROMPTS), parallel=parallel, **options))) == expected


def test_prompts_share_steps_and_take_a_place_as_it_comes_free(model, steps, monkeypatch):
    monkeypatch.setattr(model, "_context", 16)
    order, room = [], [6, 2, 2, 2]
    prompts = [[token] * (model.context - count) for token, count in enumerate(room)]
    answers = model.generate_batch(prompts, parallel=2, seed=1, finished=lambda *ended: order.append(ended))
    assert [len(answer.tokens) for answer in answers] == room
    assert [len(step) for step in steps] == [2] * 6
    assert order == [(index, answers[index]) for index in (1, 2, 0, 3)]


def test_a_shared_prefix_is_computed_once(model, steps):
    model.generate_batch(["x" * 60 + end for end in "abcdef"], parallel=2, max_tokens=1)
    assert sum(len(tokens) for step in steps for tokens in step.values()) == 60 + 6


def test_more_prompts_than_the_kv_cache_holds(tiny, model):
    prompts, options = [f"{number} " * 20 for number in range(12)], {"max_tokens": 40, "seed": 1}
    with vyrec.load(tiny) as small:
        entry = step_of(small.manifest)
        small.limit_cache(entry.page_bytes * -(-192 // entry.page_positions))
        found = small.generate_batch(prompts, **options)
        assert [answer.text for answer in found] == [model.generate(prompt, **options).text for prompt in prompts]
        (held := small.sequence()).feed([1] * 128)
        short, long = small.generate_batch(["a", "b" * 100], max_tokens=3, return_exceptions=True)
        assert (len(short.tokens), type(long), len(held)) == (3, CacheFull, 128)


def test_a_bad_prompt_is_named_before_any_runs_or_else_spoils_no_other(model, steps):
    prompts = ["fine", "x" * (model.context + 1), [1, 999]]
    with pytest.raises(ContextError, match=r"^prompts\[1\]: The prompt has"):
        model.generate_batch(prompts)
    assert not steps
    fine, *errors = model.generate_batch(prompts, max_tokens=2, return_exceptions=True)
    assert (len(fine.tokens), list(map(type, errors))) == (2, [ContextError, InputError])


def test_an_interrupt_frees_every_sequence(model, steps):
    def interrupt(index, answer):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.generate_batch(["a", "b", "c"], **SEEDED, finished=interrupt)
    sequences = {sequence for step in steps for sequence in step}
    assert len(sequences) == 3
    for sequence in sequences:
        with pytest.raises(InputError, match="closed"):
            sequence.feed([1])


def test_threads_share_a_model(model):
    def texts(_):
        return [answer.text for answer in model.generate_batch(PROMPTS, **SEEDED)]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(texts, range(3))) == [texts(0)] * 3


def test_no_prompts(model):
    assert model.generate_batch([]) == []


@pytest.mark.parametrize(
    ("prompts", "options", "error", "message"),
    [
        ("text", {}, InputError, "Give a list of prompts"),
        ([{"role": "user", "content": "Hi"}], {}, InputError, r"prompts\[0\]: A chat is a list"),
        ([1, 2], {}, InputError, r"prompts\[0\]: The prompt is 1"),
        (["a"], {"finished": True}, ConfigError, "finished is True"),
        (["a"], {"parallel": 0}, ConfigError, "parallel is 0"),
        ([], {"sequence": None}, ConfigError, "no option sequence"),
    ],
)
def test_refusals(model, prompts, options, error, message):
    with pytest.raises(error, match=message):
        model.generate_batch(prompts, **options)
