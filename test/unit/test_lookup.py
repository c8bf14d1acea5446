"""Drafts from the context, and from a prediction."""

import random

import pytest

from vyrec.speculation import matching
from vyrec.speculation.drafter import DraftContext
from vyrec.speculation.lookup import LookupDrafter, PredictionDrafter
from vyrec.speculation.matching import Matcher, count_appeared

TEXT = random.Random(0).sample(range(50_000), 3000)


def draft(drafter, context, most=64):
    return drafter.propose({context: most}).get(context)


def looked_up(tokens, most=64):
    found = draft(LookupDrafter(None), DraftContext(None, list(tokens)), most)
    return found and found.tokens


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b"abcdefg", None),
        (b"abcdefg.b", None),
        (b"abcdefghijk.ab", b"cdefgh"),
        (b"ab1234567ab8901234ab", b"890123"),
        (b"wxab1234567890ab.wxab", b"1234567890"),
        (b"xababab", b"ababababab"),
        (b"a", None),
    ],
)
def test_the_longest_match_and_then_the_latest_goes_on(text, expected):
    assert looked_up(text) == (expected and list(expected))


def test_a_long_match_gives_a_long_and_confident_draft():
    short, long = (draft(LookupDrafter(None), DraftContext(None, TEXT + TEXT[:length])) for length in (4, 100))
    assert (short.tokens, long.tokens) == (TEXT[4:14], TEXT[100:164])
    assert short.confidences[0] <= 0.5 < 0.9 < long.confidences[0]
    assert looked_up(TEXT + TEXT[:100], most=5) == TEXT[100:105]


def test_after_a_changed_token_it_goes_on_from_the_same_place():
    drafter, context = LookupDrafter(None), DraftContext(None, TEXT + TEXT[:40])
    draft(drafter, context)
    context.tokens += [50_000, TEXT[41]]
    assert draft(drafter, context).tokens[:3] == TEXT[42:45]


def test_an_index_that_grew_by_any_steps_finds_what_a_new_one_does():
    chance, tokens = random.Random(1), []
    grown = Matcher(tokens)
    while len(tokens) < len(TEXT):
        tokens += TEXT[len(tokens) :][: chance.choice([1, 2, 9, 40, 300])]
        grown.match(tokens)
    for end in range(8, len(TEXT), 7):
        assert grown.match(TEXT[end - 8 : end]) in ((end, 8), None)
    assert sum(grown.match(TEXT[end - 8 : end]) is None for end in range(8, len(TEXT))) < 60  # Collisions.


@pytest.mark.parametrize("length", [1000, 100_000])
def test_the_work_for_a_token_does_not_grow_with_the_context(monkeypatch, length):
    chance, hashed = random.Random(2), []
    drafter, context = LookupDrafter(None), DraftContext(None, chance.choices(range(9), k=length))
    draft(drafter, context)
    monkeypatch.setattr(matching, "hash", lambda ngram: hashed.append(1) or hash(ngram), raising=False)
    for _ in range(100):
        context.tokens.append(chance.randrange(9))
        draft(drafter, context)
    assert len(hashed) == 100 * 2 * len(matching.NGRAMS)


def test_a_prediction_is_trusted_from_its_first_token_and_found_again_after_an_edit():
    drafter, context = PredictionDrafter(None), DraftContext(None, [7, 7, TEXT[0]], 2, TEXT[:90])
    assert draft(drafter, context, 20).tokens == TEXT[1:21]
    context.tokens += [*TEXT[1:10], 50_000, 50_001]
    assert draft(drafter, context) is None
    context.tokens += TEXT[80:88]
    assert draft(drafter, context).tokens == TEXT[88:90]
    assert not drafter.serves(DraftContext(None, [1]))


@pytest.mark.parametrize(
    ("answer", "appeared"),
    [
        (TEXT[:30], 30),
        (TEXT[:1], 1),
        (TEXT[:30] * 2, 30),
        (TEXT[:10] + [50_000] + TEXT[11:30], 29),
        (TEXT[20:30] + TEXT[100:200] + TEXT[:5], 15),
        (TEXT[100:200], 0),
        ([], 0),
    ],
)
def test_the_tokens_of_a_prediction_that_appear(answer, appeared):
    assert count_appeared(TEXT[:30], answer) == appeared
