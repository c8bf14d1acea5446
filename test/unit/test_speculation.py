"""With any drafter, every token, log-probability and piece of text is what it is with speculation off."""

import gc
import random
import weakref
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.drafter_files import write_small
from support.rollback import TEXT, WRITERS, counting
from support.speculation import TOKENS, Rigged, check_same, drafting, drawn_batch, every_round, request, served, totals
from support.tiny_runs import write_tiny

import vyrec
from vyrec.engine import requests as engine_requests
from vyrec.engine.conversation import Conversation
from vyrec.runtime import machine
from vyrec.runtime.budget import pages_for
from vyrec.runtime.step import step_of
from vyrec.speculation.drafter import Draft, Drafter
from vyrec.speculation.lookup import LookupDrafter, PredictionDrafter
from vyrec.speculation.mtp import STATE
from vyrec.speculation.policy import BACK_OFF, AdaptivePolicy
from vyrec.speculation.smaller_model import SmallerModelDrafter

PROMPT = [token % TOKENS for token in TEXT]


@pytest.fixture(autouse=True)
def no_drafter_fails(caplog):
    yield
    assert [record.message for record in caplog.get_records("call")] == []


@pytest.fixture(scope="module", params=WRITERS)
def source(request, tmp_path_factory):
    return WRITERS[request.param](write_tiny(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="module")
def family(source):
    with vyrec.load(source, precision="exact") as model:
        yield model


@pytest.fixture(scope="module")
def model(tiny):
    with vyrec.load(tiny, context=200) as model:
        yield model


def rigged(rounds):
    return lambda texts: [Rigged(texts, rounds)]


def text_of(model, prompt, **options):
    with drafting(model):
        pieces = list(answer := model.generate(prompt, **options))
    return pieces, answer.prompt_tokens + answer.tokens


@pytest.mark.parametrize("edge", [128, 512])
def test_every_accepted_length_across_an_edge(family, edge):
    """Pages, compressed blocks and state checkpoints end there, and at the last the windows have long wrapped."""
    with family.sequence() as prefix:
        prefix.feed(PROMPT[: edge - 6])

        def answer(length):
            own = request(family, PROMPT[:length], 12, seed=length)
            own.lent = prefix.fork()
            return served(family, [own], prefix_cache_tokens=0), own

        for length in range(edge - 5, edge, 2):
            with drafting(family):
                expected, plain = answer(length)
            for count, accepted in every_round(5)[1:]:
                with drafting(family, Rigged([plain.tokens], [(count, accepted)])):
                    found, own = answer(length)
                assert found == expected
                assert own.counts.accepted == 11 - -(-11 // (accepted + 1))


@pytest.mark.parametrize("seed", range(3))
def test_drawn_batches_with_drawn_drafts(family, seed):
    chance = random.Random(seed)
    lengths = chance.sample([1, 5, 59, 62, 100, 124, 127, 300, 505], chance.randint(2, 5))
    rounds = chance.sample(every_round(9), 30) + [(40, 37), (64, 2)]
    options = {"arrivals": [chance.randint(0, 4), 2], "prefill_chunk": 48, "parallel": chance.randint(2, 4)}
    new = partial(drawn_batch, family, seed, lengths, 60)
    drafted, accepted = totals(check_same(family, new, rigged(rounds), **options))
    assert drafted > accepted > 0


def test_lookup_prediction_and_a_smaller_model_under_a_policy_with_a_wild_clock(family, model):
    def new_requests():
        requests = drawn_batch(family, 9, [40, 70, 3], 50) + [request(family, PROMPT[:20] * 3, 50, temperature=0)]
        requests[1].prediction = PROMPT[:50]
        return requests

    def new_drafters(_):
        return [LookupDrafter(family), PredictionDrafter(family), SmallerModelDrafter(model, TOKENS)]

    assert totals(check_same(family, new_requests, new_drafters))[0] > 0
    check_same(family, new_requests, new_drafters, AdaptivePolicy(random.Random(0).random))


def test_a_model_that_drafts_for_itself_is_never_wrong_and_computes_each_token_once(family):
    def new_requests():
        return [request(family, PROMPT[:length], 30, temperature=0) for length in (60, 7)]

    drafted, accepted = totals(check_same(family, new_requests, lambda _: [SmallerModelDrafter(family, TOKENS)]))
    assert drafted == accepted >= 28
    with drafting(family, SmallerModelDrafter(family, TOKENS)), counting() as computed:
        served(family, new_requests()[:1])
    assert sum(computed) <= 2 * (60 + 29)


def test_rejected_drafts_cost_no_recomputation(family):
    with drafting(family):
        served(family, [plain := request(family, PROMPT[:500], 40, seed=1)])
    with drafting(family, Rigged([plain.tokens], every_round(7)[::3])), counting() as computed:
        served(family, [own := request(family, PROMPT[:500], 40, seed=1)])
    assert sum(computed) == 500 + len(own.tokens) - 501 + own.counts.drafted - own.counts.accepted


@pytest.mark.parametrize("source", ["paged", "engram", "qwen3.5"], indirect=True)
def test_preemption_and_a_full_cache(source, family, monkeypatch):
    step = step_of(family.manifest)
    room = step.weight_bytes + step.arena_bytes + pages_for(step, 384) * step.page_bytes
    monkeypatch.setattr(machine, "available_memory", lambda: room)
    starts, start = [], engine_requests.EngineRequest.start
    monkeypatch.setattr(engine_requests.EngineRequest, "start", lambda *given: (starts.append(1), start(*given)))

    def new_requests():
        return [request(small, PROMPT[first : first + 120], 90, seed=first) for first in range(8)]

    with vyrec.load(source, precision="exact", context=320) as small:
        assert totals(check_same(small, new_requests, rigged([(30, 9), (7, 7), (64, 0)])))[1] > 0
    assert len(starts) > 16


@pytest.mark.parametrize("read", [1, 3, 4, 7])
def test_a_lent_sequence_shows_only_what_has_been_read(family, read):
    pieces, text = text_of(family, "Hello", seed=2, max_tokens=20)
    with drafting(family, Rigged([text], [(6, 4)])):
        answer = family.generate("Hello", seed=2, max_tokens=20, sequence=(sequence := family.sequence()))
        for count in range(1, read + 1):
            assert next(answer) == pieces[count - 1]
            assert sequence.tokens == (answer.prompt_tokens + answer.tokens)[:-1] == text[: 4 + count]
        expected = family.sequence().feed(sequence.tokens + [9])
        assert_array_equal(sequence.fork().feed([9]), expected)
        assert_array_equal(sequence.feed([9]), expected)
        sequence.truncate(len(sequence) - 1)
        assert (list(answer), sequence.tokens) == (pieces[read:], text[:-1])
        assert_array_equal(sequence.feed([9]), family.sequence().feed(text[:-1] + [9]))
    assert answer.accepted > 0


def test_an_interrupt_leaves_no_draft_in_a_lent_sequence(model, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with drafting(model, Rigged([text_of(model, "Hello", seed=2)[1]], [(6, 4)])):
        next(answer := model.generate("Hello", seed=2, sequence=(sequence := model.sequence())))
        monkeypatch.setattr("vyrec.text.sampling.Sampler.choose", interrupt)
        with pytest.raises(KeyboardInterrupt):
            next(answer)
    assert sequence.tokens == answer.prompt_tokens


@pytest.mark.parametrize(
    "options", [{}, {"max_tokens": 1}, {"max_tokens": 2}, {"max_tokens": 11}, {"stop": ["e", "T"]}]
)
def test_a_draft_does_not_pass_the_end_of_an_answer_or_of_the_context(model, options):
    pieces, text = text_of(model, "Hello", seed=3, **options)
    with drafting(model, Rigged([text_of(model, "Hello", seed=3)[1]], [(64, 64)])):
        answer = model.generate("Hello", seed=3, sequence=(sequence := model.sequence()), **options)
        assert (list(answer), answer.tokens, sequence.tokens) == (pieces, text[5:], text[:-1])
    assert (len(text) == model.context) == (not options)
    assert (answer.drafted > answer.accepted) == ("stop" in options)


def test_a_draft_does_not_pass_the_end_of_the_text(model, monkeypatch):
    whole = text_of(model, "Hello", seed=3)[1]
    monkeypatch.setattr(model.tokenizer, "end_ids", {whole[12]})
    pieces, text = text_of(model, "Hello", seed=3)
    with drafting(model, Rigged([whole], [(20, 20)])):
        answer = model.generate("Hello", seed=3, sequence=(sequence := model.sequence()))
        assert (list(answer), answer.finish_reason, sequence.tokens) == (pieces, "stop", text)
    assert answer.accepted == len(answer.tokens) - 1


def test_a_chat_forgets_its_turns_at_the_same_token(model):
    def said():
        conversation = Conversation(model, temperature=0)
        conversation.remember("a" * 60, {"role": "assistant", "content": "b"})
        return list(answer := conversation.ask("c")), answer

    with drafting(model):
        pieces, _ = said()
    with drafting(model, SmallerModelDrafter(model, TOKENS), LookupDrafter(model)):
        found, answer = said()
    assert found == pieces and answer.accepted > 50 and len(answer.prompt_tokens) < 60


def test_a_dropped_answer_frees_its_model_at_once(tiny):
    model = vyrec.load(tiny, draft=tiny)
    answer, gone = model.generate("abababab", temperature=0), weakref.ref(model)
    gc.disable()
    try:
        [next(answer) for _ in range(12)]
        del model, answer
        assert gone() is None
    finally:
        gc.enable()


class Faulty(Drafter):
    def __init__(self, propose):
        self.draft, self.calls, self.released = propose, 0, 0

    def propose(self, wanted):
        self.calls += 1
        return dict.fromkeys(wanted, self.draft())

    def release(self, context):
        self.released += 1


def cache_full():
    raise vyrec.ContextError("full")


@pytest.mark.parametrize(
    ("propose", "warning"),
    [
        (lambda: 1 / 0, "division by zero"),
        (lambda: Draft([1, 2], [0.5]), "shorter"),
        (lambda: None, "tokens"),
        (cache_full, None),
        (lambda: Draft([1, 101, 2]), None),
        (lambda: Draft(np.array([3, -1])), None),
        (lambda: Draft([1] * 999, [float("nan"), 7, -1] * 333), None),
    ],
)
def test_a_faulty_drafter_spoils_no_answer(model, caplog, propose, warning):
    pieces, _ = text_of(model, "Hello", seed=1, max_tokens=9)
    with drafting(model, drafter := Faulty(propose)):
        assert list(model.generate("Hello", seed=1, max_tokens=9)) == pieces
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)
    assert (drafter.calls == 1, drafter.released) == (bool(warning), 1)
    caplog.clear()


@pytest.mark.parametrize("method", ["resumable", "serves", "release", "close"])
def test_no_method_of_a_drafter_can_end_an_answer(model, caplog, method):
    pieces, _ = text_of(model, "Hello", seed=1, max_tokens=9)
    setattr(drafter := LookupDrafter(model), method, lambda *_: 1 / 0)
    with drafting(model, drafter):
        assert list(model.generate("Hello", seed=1, max_tokens=9, sequence=model.sequence())) == pieces
        model.speculator.close()
    assert caplog.messages == ["LookupDrafter failed, so answers go on without it: division by zero"]
    caplog.clear()


def test_a_drafter_cannot_make_a_prefix_longer(model):
    pieces, _ = text_of(model, "Hello", seed=1, max_tokens=9)
    (sequence := model.sequence()).feed(model.tokenizer.encode("Help"))
    (drafter := LookupDrafter(model)).resumable = lambda sequence, *_: len(sequence)
    with drafting(model, drafter):
        assert list(model.generate("Hello", seed=1, max_tokens=9, sequence=sequence)) == pieces


def test_a_draft_that_makes_the_step_fail_is_dropped(tmp_path):
    def damage(tensors):
        tensors["model.embed_tokens.weight"][100] = np.nan

    with vyrec.load(write_tiny(tmp_path, edit=damage)) as model:
        new = partial(drawn_batch, model, 1, [4, 9], 8)
        assert totals(check_same(model, new, lambda _: [Faulty(lambda: Draft([100]))])) == (0, 0)


class Reader(Rigged):
    """It notes each row that it is given, with the tokens up to the one after it."""

    outputs = (STATE,)

    def __init__(self, texts, rounds):
        super().__init__(texts, rounds)
        self.read = {}

    def propose(self, wanted):
        assert all(len(context.tokens) == len(context.sequence) + 1 for context in wanted)
        self.catch_up([context for context in wanted if len(context.tokens) % 7 == 0 and context.unread])
        return super().propose(wanted)

    def catch_up(self, contexts):
        for context in contexts:
            start, outputs = context.take_outputs()
            assert len(context.tokens) > len(context.sequence) and context.state in (None, start)
            context.state = len(context.sequence)
            self.read.setdefault(context, []).append((start, outputs[STATE]))


@pytest.fixture(scope="module")
def tapped(tmp_path_factory):
    with vyrec.load(write_small(tmp_path_factory.mktemp("tapped"), "v3").target, precision="exact") as model:
        yield model


def test_a_drafter_reads_the_outputs_of_each_verified_position_once(tapped):
    """A prompt's chunks too, and never the row of a rejected token: either fault only lowers acceptance."""
    new, drafters = partial(drawn_batch, tapped, 5, [600, 30, 400], 60), []

    def new_drafters(texts):
        drafters.append(Reader(texts, every_round(4)))
        return drafters

    requests = check_same(tapped, new, new_drafters, arrivals=[3, 3], prefill_chunk=48)
    assert requests[2].cached_tokens == 399
    for each in requests:
        (parts,) = (parts for context, parts in drafters[0].read.items() if context.tokens is each.tokens)
        expected = tapped.sequence().feed(each.tokens[:-1], outputs=[STATE])[STATE]
        assert_array_equal(np.concatenate([rows for _, rows in parts]), expected[each.cached_tokens :])


def test_a_prompt_is_cut_alike_with_drafters_and_without(tapped):
    """On a GPU, its bits depend on that."""
    with patch.object(tapped, "submit", wraps=tapped.submit) as submit:
        for drafters in ([], [Reader([], [])]):
            with drafting(tapped, *drafters):
                list(tapped.generate("a" * 900, max_tokens=1))
    assert [len(tokens) for call in submit.call_args_list for tokens in call.args[0].values()] == [900, 900]


@pytest.mark.parametrize(("invariant_tokens", "cached"), [(512, 10), (8, 29)])
def test_a_drafter_shortens_a_prefix_hit_only_if_that_keeps_the_bits(model, monkeypatch, invariant_tokens, cached):
    monkeypatch.setattr(model, "_invariant_tokens", invariant_tokens)
    (drafter := Rigged([], [(0, 0)])).resumable = lambda *_: 10
    with drafting(model, drafter):
        served(model, requests := [request(model, PROMPT[:30], 2, seed=0) for _ in range(2)], arrivals=[5])
    assert requests[1].cached_tokens == cached


def test_outputs_do_not_pile_up_while_no_drafts_are_wanted(tapped):
    drafter = Reader([], [])
    drafter.longest = 0
    with drafting(tapped, drafter):
        list(tapped.generate("Hello", max_tokens=150, seed=0))
    assert [len(rows) for parts in drafter.read.values() for _, rows in parts] == [5, BACK_OFF, BACK_OFF, 21]
