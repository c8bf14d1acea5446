"""`vyrec.load`, `Model` and `Sequence`."""

import copy
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import write_gguf, write_hub
from support.logits import TOKENS, assert_close, reference_logits
from support.tiny_runs import VOCAB, write_tiny

import vyrec
from vyrec.runtime import machine, pieces
from vyrec.runtime.step import step_of

LONG = np.random.default_rng(1).integers(0, VOCAB, 700).tolist()
"""More than one call of the step takes."""


@pytest.fixture(scope="module")
def model(tiny):
    with vyrec.load(tiny) as model:
        yield model


def test_logits_of_the_last_token_or_of_all(model):
    sequence = model.sequence()
    last, rows = sequence.feed([1, 2, 3]), sequence.feed(np.array([4, 5]), all_logits=True)
    assert (last.shape, rows.shape, last.dtype) == ((VOCAB,), (2, VOCAB), np.float32)
    assert (len(sequence), sequence.tokens) == (5, [1, 2, 3, 4, 5])
    assert_array_equal(model.sequence().feed([1, 2, 3, 4, 5], all_logits=True)[2:], [last, *rows])


def test_a_long_feed_reports_its_progress(model):
    counts = []
    last = model.sequence().feed(LONG, progress=counts.append)
    assert counts == [512, 188]
    assert_array_equal(last, model.sequence().feed(LONG, all_logits=True)[-1])


@pytest.mark.parametrize("all_logits", [False, True])
@pytest.mark.parametrize("lengths", [(1, 2), (512, 1), (300, 700, 24), (1,) * 600, ()], ids=len)
def test_sequences_fed_together_match_those_fed_alone(model, lengths, all_logits):
    tokens = {model.sequence(): LONG[number % 7 :][:length] for number, length in enumerate(lengths)}
    together = model.feed(tokens, all_logits=all_logits)
    assert list(together) == list(tokens)
    for sequence, logits in together.items():
        assert_array_equal(logits, model.sequence().feed(tokens[sequence], all_logits=all_logits))


def test_truncating_forgets(model, tiny_logits):
    sequence = model.sequence()
    sequence.feed([1, 2, *TOKENS])
    sequence.truncate(2)
    assert_array_equal(sequence.feed([3]), tiny_logits)


def test_the_cache_keeps_its_contents_as_it_grows(model, tiny_logits):
    first = model.sequence()
    first.feed([1, 2])
    model.feed({model.sequence(): [5] for _ in range(2000)})
    assert_array_equal(first.feed([3]), tiny_logits)


def test_truncating_closing_and_dropping_free_pages(tiny):
    model = vyrec.load(tiny)
    sequences = [model.sequence() for _ in range(3)]
    model.feed(dict.fromkeys(sequences, TOKENS))
    assert model._pages.made - len(model._pages._free) == 6
    sequences[0].truncate(64)
    sequences[1].close()
    del sequences[2]
    assert model._pages.made - len(model._pages._free) == 1


@pytest.mark.parametrize("tokens", [[], [-1], [VOCAB], [2**70], [1.0], [True], [[1]], "12", b"12", 1, None], ids=repr)
def test_bad_tokens_change_no_sequence(model, tokens):
    good, bad = model.sequence(), model.sequence()
    with pytest.raises(vyrec.InputError, match="token"):
        model.feed({good: [1], bad: tokens})
    assert len(good) == len(bad) == 0


@pytest.mark.parametrize("length", [-1, 1, 0.0, None])
def test_bad_lengths(model, length):
    with pytest.raises(vyrec.InputError, match="from 0 to 0"):
        model.sequence().truncate(length)


def test_a_full_context_is_an_error_that_leaves_the_sequence_usable(tiny, tiny_logits):
    sequence = vyrec.load(tiny, context=3).sequence()
    sequence.feed([1, 2])
    with pytest.raises(vyrec.ContextError, match="holds 3"):
        sequence.feed([3, 4])
    assert_array_equal(sequence.feed([3]), tiny_logits)


def interrupt(_):
    raise KeyboardInterrupt


def test_an_interrupted_feed_is_undone(model, tiny_logits):
    sequence = model.sequence()
    sequence.feed([1, 2])
    with pytest.raises(KeyboardInterrupt):
        sequence.feed(LONG, progress=interrupt)
    assert_array_equal(sequence.feed([3]), tiny_logits)


def test_a_callback_cannot_take_memory_from_under_a_feed(model):
    sequence = model.sequence()
    for meddle in (sequence.close, model.close, lambda: sequence.truncate(0), lambda: sequence.feed([1])):
        with pytest.raises(vyrec.InputError, match="feed"):
            sequence.feed(LONG, progress=lambda _, meddle=meddle: meddle())


def test_closed_and_foreign_things_are_refused(tiny, model):
    with vyrec.load(tiny) as other:
        sequence = other.sequence()
        with pytest.raises(vyrec.InputError, match="not a sequence of this model"):
            model.feed({sequence: [1]})
        with pytest.raises(vyrec.InputError, match="not a sequence of this model"):
            model.start({(own := model.sequence()): [1], sequence.fork(): [1]})
        assert own.tokens == [] and own.model is model and sequence.model is other
    other.close()
    with pytest.raises(vyrec.InputError, match="model is closed"), other.profiling():
        pass
    with pytest.raises(vyrec.InputError, match="model is closed"):
        sequence.feed([1])
    with model.sequence() as sequence:
        pass
    with pytest.raises(vyrec.InputError, match="sequence is closed"):
        sequence.feed([1])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_sequence_is_a_fork_and_a_model_has_none(model, tiny_logits, duplicate):
    (sequence := model.sequence()).feed([1, 2])
    (other := duplicate(sequence)).feed([9])
    assert_array_equal(sequence.feed([3]), tiny_logits)
    assert other.tokens == [1, 2, 9]
    with pytest.raises(vyrec.InputError, match="cannot be copied"):
        duplicate(model)


def test_threads_may_share_a_model(model, tiny_logits):
    with ThreadPoolExecutor(4) as pool:
        for logits in pool.map(lambda _: model.sequence().feed([1, 2, 3]), range(40)):
            assert_array_equal(logits, tiny_logits)


@pytest.mark.parametrize("closed", [True, False])
def test_workers_end_with_their_model_without_waiting_for_the_collector(tiny, monkeypatch, closed):
    monkeypatch.setattr("vyrec.runtime.machine.usable_cores", lambda: 3)
    before = set(threading.enumerate())
    gc.disable()
    try:
        model = vyrec.load(tiny, threads=9)  # No more start than there are cores.
        model.sequence().feed([1])
        workers = [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("vyrec")]
        if closed:
            model.close()
        else:
            del model
        for worker in workers:
            worker.join(5)
    finally:
        gc.enable()
    assert [worker.is_alive() for worker in workers] == [False, False]


def test_logits_that_are_not_finite_spoil_nothing_else(tmp_path, tiny_logits):
    def poison(tensors):
        tensors["model.embed_tokens.weight"][9] = np.nan

    sequence = vyrec.load(write_tiny(tmp_path, edit=poison)).sequence()
    with pytest.raises(vyrec.Error, match="not finite"):
        sequence.feed([9] * 70)
    assert_array_equal(sequence.feed([1, 2, 3]), tiny_logits)


def test_generation_uses_the_checkpoints_tokenizer(model):
    answer = model.generate("Hi", max_tokens=5, temperature=0)
    assert "".join(answer) == model.tokenizer.decode(answer.tokens)
    assert answer.tokens[0] == model.sequence().feed(model.tokenizer.encode("Hi"))[:96].argmax()


def test_a_model_without_a_tokenizer_feeds(tmp_path, tiny_logits):
    model = vyrec.load(write_hub(tmp_path, "llama", num_hidden_layers=1, shards=3) / "config.json")
    assert model.tokenizer is None
    assert_array_equal(model.sequence().feed([1, 2, 3]), tiny_logits)


def test_weights_may_load_in_many_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1)
    path = write_gguf(tmp_path / "m.gguf", "v2-lite", format="q8_0", split_kv=False)
    assert_close(vyrec.load(path, precision="exact").sequence().feed(TOKENS, all_logits=True), reference_logits(path))


def test_memory_limits_the_model_the_context_and_the_cache(tiny, model, monkeypatch):
    step = step_of(model.manifest)
    monkeypatch.setattr(machine, "available_memory", lambda: step.weight_bytes)
    with pytest.raises(vyrec.ConfigError, match="needs .* of memory"):
        vyrec.load(tiny)
    monkeypatch.setattr(machine, "available_memory", lambda: step.weight_bytes + step.arena_bytes + 2 * step.page_bytes)
    with pytest.raises(vyrec.ConfigError, match="at most 128"):
        vyrec.load(tiny, context=129)
    small = vyrec.load(tiny)
    assert (model.context, small.context) == (1024, 128)
    with pytest.raises(vyrec.ContextError, match="cache is full"):
        small.feed({small.sequence(): [1] for _ in range(3)})
    small.sequence().feed(LONG[:128])


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("target", "gpu"),
        ("target", "vulkan lanes"),
        ("device", True),
        ("device", ""),
        ("precision", ""),
        ("weights", "q4_k"),
        ("context", 0),
        ("context", "9"),
        ("threads", True),
        ("plugins", [3]),
    ],
)
def test_bad_options_are_named(tiny, option, value):
    with pytest.raises(vyrec.ConfigError, match=option):
        vyrec.load(tiny, **{option: value})


@pytest.mark.parametrize("source", ["", "missing.toml", "missing.vyrec", "a\0b", None, 3])
def test_bad_sources(source):
    with pytest.raises(vyrec.Error, match="Give a"):
        vyrec.load(source)


def test_a_source_without_weights_does_not_load(tmp_path):
    (write_tiny(tmp_path) / "model.safetensors").unlink()
    with pytest.raises(vyrec.CheckpointError, match="has no weights"):
        vyrec.load(tmp_path)
