"""Rounds of speculative decoding with rigged drafts, against the logits of a plain run."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from numpy.testing import assert_array_equal

from support import gqa_variants, qwen3_5, write_hub
from support.mla_relatives import write_relative
from support.v41 import write_v41_hub
from vyrec.runtime.step import Step

TEXT = np.random.default_rng(5).integers(0, 101, 900).tolist()
WRITERS = {
    "paged": lambda folder: write_hub(folder, "v3.2"),
    "window": lambda folder: gqa_variants.write_hub(folder, "mistral"),
    "compressed": lambda folder: write_hub(folder, "v4"),
    "engram": write_v41_hub,
    "qwen3.5": lambda folder: qwen3_5.write_hub(folder, "dense"),
    "kimi-linear": lambda folder: write_relative(folder, "kimi-linear"),
}
"""A tiny model for each kind of cache."""


@contextmanager
def counting():
    """The number of tokens in each call of a compiled program."""
    counts, run = [], Step._run
    with patch.object(Step, "_run", lambda step, tokens, *rest: counts.append(tokens) or run(step, tokens, *rest)):
        yield counts


def drafted(sequence, count, accepted):
    """The next token of `TEXT` and `count` drafts, of which the first `accepted` go on with it."""
    right = TEXT[len(sequence) :][: 1 + count]
    return right[: 1 + accepted] + [(token + 1) % 101 for token in right[1 + accepted :]]


def verify(model, rounds, expected):
    """One step for all, from `{sequence: (drafts, accepted)}`. `expected` has the logits after each token of `TEXT`."""
    starts = {sequence: len(sequence) for sequence in rounds}
    with counting() as computed:
        for sequence, (count, _) in rounds.items():
            assert sequence.reserve_drafts(count) == count
        found = model.feed({each: drafted(each, *rounds[each]) for each in rounds}, all_logits=True)
        for sequence, (_, accepted) in rounds.items():
            sequence.truncate(starts[sequence] + 1 + accepted)
            assert_array_equal(found[sequence][: 1 + accepted], expected[starts[sequence] : len(sequence)])
    assert sum(computed) == sum(1 + count for count, _ in rounds.values())


def check_few_drafts(model, start):
    """Alone, after a fork and in a batch, in steps of at most 8 tokens. They keep the bits on any target."""
    first = model.sequence()
    first.feed(TEXT[:start])
    plain = first.fork()
    expected = np.zeros((start + 13, model.vocab_size), np.float32)
    expected[start:] = [plain.feed([token]) for token in TEXT[start : len(expected)]]
    verify(model, {first: (7, 2)}, expected)
    verify(model, {first: (3, 0), (second := first.fork()): (3, 3)}, expected)
    verify(model, {first: (4, 3), second: (2, 1)}, expected)
    verify(model, {first: (0, 0), second: (3, 3)}, expected)
