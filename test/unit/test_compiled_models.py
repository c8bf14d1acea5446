"""Whole models, compiled for each kind of CPU that this one can stand in for, against the NumPy reference."""

import itertools

import numpy as np
import pytest
from support import FORMATS, VARIANTS, write_gguf, write_hub
from support.logits import TOKENS, assert_close, reference_logits, tokens_for
from support.variants import DEEP

import vyrec
from vyrec.runtime import machine

SPLITS = ([1], [3, 1, 17, 2, 43])


def logits_in_pieces(model, sizes, tokens=TOKENS):
    sequence, found = model.sequence(), []
    for size in itertools.cycle(sizes):
        if len(sequence) == len(tokens):
            return np.array(found)
        found.extend(sequence.feed(tokens[len(sequence) :][:size], all_logits=True))


@pytest.mark.parametrize("variant", VARIANTS)
def test_exact_matches_the_reference(tmp_path, variant):
    source, tokens = write_hub(tmp_path, variant, **DEEP[variant]), tokens_for(variant)
    with vyrec.load(source, precision="exact") as model:
        assert_close(logits_in_pieces(model, [len(tokens)], tokens), reference_logits(source, tokens))


@pytest.mark.parametrize("format", FORMATS)
def test_exact_decodes_every_format(tmp_path, format):
    source = write_gguf(tmp_path / "model.gguf", "llama-tied", format=format)
    with vyrec.load(source, precision="exact") as model:
        assert_close(logits_in_pieces(model, [len(TOKENS)]), reference_logits(source))


@pytest.mark.parametrize(("variant", "format"), [("v3", "q4_k"), ("granitemoe", "q8_0"), ("v2-lite", "bf16")])
@pytest.mark.parametrize("precision", ["fast", "exact"])
def test_bits_do_not_depend_on_threads_split_or_batch(tmp_path, monkeypatch, variant, format, precision):
    monkeypatch.setattr(machine, "usable_cores", lambda: 5)
    source = write_gguf(tmp_path / "model.gguf", variant, format=format)
    with vyrec.load(source, precision=precision, threads=1) as model:
        expected = logits_in_pieces(model, [len(TOKENS)])
    for threads, sizes in zip((2, 5), SPLITS, strict=True):
        with vyrec.load(source, precision=precision, threads=threads) as model:
            np.testing.assert_array_equal(logits_in_pieces(model, sizes), expected)
            first, second = model.sequence(), model.sequence()
            second.feed(TOKENS[:60])
            together = model.feed({first: TOKENS[:9], second: TOKENS[60:]})
            np.testing.assert_array_equal([together[first], together[second]], expected[[8, -1]])


def test_a_long_history_is_split_among_tasks_and_keeps_its_bits(tmp_path):
    """With 32 key heads there are four parts, so the history goes round them more than once."""
    sizes = {"num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 6, "max_position_embeddings": 2048}
    source, tokens = write_hub(tmp_path, "llama", num_hidden_layers=1, **sizes), (TOKENS * 20)[:1400]
    with vyrec.load(source, precision="exact") as model:
        whole = logits_in_pieces(model, [len(tokens)], tokens)
        with model.profiling() as ticks:
            np.testing.assert_array_equal(logits_in_pieces(model, [1, 16, 7], tokens), whole)
        dispatches = model.manifest.programs["step"].dispatches
    assert any(busy for busy, dispatch in zip(ticks, dispatches, strict=True) if "attention_splits" in dispatch.kernel)
    assert_close(whole, reference_logits(source, tokens))
