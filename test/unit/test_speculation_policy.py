"""The lengths that `auto` chooses, on a clock that only steps and drafters move."""

import random
from collections import Counter
from functools import partial

import pytest
from support.speculation import Rigged, check_same, drawn_batch

import vyrec
from vyrec.speculation.drafter import Draft, Drafter
from vyrec.speculation.policy import AdaptivePolicy
from vyrec.speculation.speculator import Speculator

TOKENS = 600


def flat(tokens):
    """As dense weights on a GPU."""
    return 1 + 0.03 * (tokens - 1)


def experts(tokens):
    return 1 + 0.45 * (tokens - 1)


def linear(tokens):
    """As experts that come from a disk: no draft can pay."""
    return tokens * 1.05 - 0.05


class Machine:
    """It stands in for the engine, the model and its sequences. The right token is always 0."""

    vocab_size, invariant_tokens, most_drafts = 2, 512, 511
    model = property(lambda self: self)

    def reserve_drafts(self, count):
        return count

    def speed_up(self, step, *drafters, batch=1):
        """Over the same tokens in plain steps. `step` gives the time of so many tokens."""
        self.now, self.steps, plain = 0.0, [], 0.0
        speculator = Speculator(drafters, AdaptivePolicy(lambda: self.now))
        texts = {speculator.begin(self, text, 1, []): text for text in ([0] for _ in range(batch))}
        while sum(map(len, texts.values())) < batch * TOKENS:
            drafts = speculator.propose(dict.fromkeys(texts, 64))
            self.steps.append(batch + sum(map(len, drafts.values())))
            speculator.policy.stepped(batch, self.steps[-1] - batch, seconds := step(self.steps[-1]))
            for speculation, text in texts.items():
                text += (chosen := [0] * (1 + [*drafts.get(speculation, ()), 1].index(1)))
                speculation.advance(chosen, {})
                plain += step(batch) * len(chosen) / batch
            self.now += seconds
        return plain / self.now

    def usual_step(self):
        return Counter(self.steps[len(self.steps) // 2 :]).most_common(1)[0][0]


class Guesser(Drafter):
    """Each token is right at the `rate` of its place in the text. With `cost`, a call takes time."""

    def __init__(self, rate, cost=None, longest=8, knows=None):
        self.rate = rate if callable(rate) else lambda _: rate
        self.cost, self.is_cheap, self.longest, self.knows = cost, cost is None, longest, knows
        self.chance, self.calls = random.Random(0), 0

    def propose(self, wanted):
        self.calls += 1
        next(iter(wanted)).sequence.now += self.cost(max(wanted.values())) if self.cost else 0
        return {context: self.draft(len(context.tokens), most) for context, most in wanted.items()}

    def draft(self, place, most):
        rates = list(map(self.rate, range(place, place + most)))
        return Draft([int(self.chance.random() >= rate) for rate in rates], self.knows and list(map(self.knows, rates)))


@pytest.fixture
def machine():
    return Machine()


def best_possible(step, rate, drafting, longest):
    """With the best fixed length, and everything known."""
    gains = (sum(rate**n for n in range(k + 1)) / (step(k + 1) + (drafting(k) if k else 0)) for k in range(longest + 1))
    return max(gains)


DRAFTING = {"lookup": None, "mtp": lambda length: 0.06 * length, "dspark": lambda _: 0.3, "slow": lambda n: 0.9 * n}


@pytest.mark.parametrize("drafter", DRAFTING)
@pytest.mark.parametrize("rate", [0, 0.4, 0.85])
@pytest.mark.parametrize("step", [flat, experts, linear])
def test_it_is_never_slower_and_comes_near_the_best_length(machine, step, rate, drafter):
    found = machine.speed_up(step, Guesser(rate, DRAFTING[drafter]))
    assert found > max(0.97, 0.88 * best_possible(step, rate, DRAFTING[drafter] or (lambda _: 0), 8))


def test_drafts_grow_long_when_they_are_right_and_cheap_to_verify(machine):
    assert machine.speed_up(flat, Guesser(1, longest=64)) > 12
    assert max(machine.steps) == 65


def test_a_drafter_that_does_not_pay_is_seldom_weighed(machine, monkeypatch):
    weighed, to_draft = [], AdaptivePolicy.to_draft
    monkeypatch.setattr(AdaptivePolicy, "to_draft", lambda *given: weighed.append(1) or to_draft(*given))
    machine.speed_up(experts, guesser := Guesser(0, DRAFTING["dspark"]))
    assert TOKENS // 64 <= guesser.calls <= len(weighed) < TOKENS // 10


def test_it_stops_short_of_a_cliff(machine):
    machine.speed_up(lambda tokens: flat(tokens) if tokens <= 6 else 9, Guesser(0.9, longest=16))
    assert machine.usual_step() == 6


@pytest.mark.parametrize("drafter", ["lookup", "dspark"])
def test_it_takes_up_a_drafter_that_has_become_good_and_drops_one_that_has_become_bad(machine, drafter):
    machine.speed_up(experts, Guesser(lambda place: float(place > 100), DRAFTING[drafter]))
    assert len(machine.steps) < 2 / 3 * TOKENS
    machine.speed_up(experts, Guesser(lambda place: float(place < 200), DRAFTING[drafter]))
    assert machine.steps[-200:] == [1] * 200


def test_one_slow_step_at_each_size_rules_none_out(machine):
    seen = {1}

    def builds_graphs(tokens):
        is_new, _ = tokens not in seen, seen.add(tokens)
        return flat(tokens) + 30 * is_new

    machine.speed_up(builds_graphs, Guesser(0.9))
    assert machine.usual_step() == 9


@pytest.mark.parametrize(("step", "least"), [(linear, 0.97), (flat, 3)])
def test_steps_that_grow_slower_with_the_context_or_jitter_do_not_mislead_it(machine, step, least):
    chance = random.Random(0)

    def drifting(tokens):
        return step(tokens) * (1 + machine.now / 300) * chance.uniform(0.9, 1.1)

    assert machine.speed_up(drifting, Guesser(0.85)) > least - 0.03


def test_confidences_are_used_and_calibrated(machine):
    def by_turns(place):
        return 0.95 if place % 20 < 10 else 0.05

    blind = machine.speed_up(experts, Guesser(by_turns))
    assert machine.speed_up(experts, Guesser(by_turns, knows=lambda rate: rate)) > 1.05 * blind
    assert machine.speed_up(experts, Guesser(0.1, knows=lambda _: 0.99)) > 0.96


def test_a_good_free_draft_spares_the_drafter_that_takes_time(machine):
    machine.speed_up(flat, Guesser(1), costly := Guesser(0.7, DRAFTING["dspark"]))
    assert costly.calls < len(machine.steps) / 5


def test_a_batch_speculates_only_while_its_steps_have_room(machine):
    def roofline(tokens):
        return max(1, tokens / 6)

    assert machine.speed_up(roofline, Guesser(0.8), batch=2) > 2
    assert 0.97 < machine.speed_up(roofline, Guesser(0.8), batch=6) <= 1


def test_the_engine_times_its_steps_and_keeps_them_to_the_size_that_keeps_the_bits(tiny, monkeypatch):
    def timed(tokens, **options):
        steps.append(sum(map(len, tokens.values())))
        return submit(tokens, **options)

    with vyrec.load(tiny) as model:
        steps, submit = [], model.submit
        monkeypatch.setattr(model, "submit", timed)
        monkeypatch.setattr(model, "_invariant_tokens", 8)
        for step, batch, usual in [(flat, 1, 8), (flat, 3, 8), (linear, 1, 1)]:
            policy = AdaptivePolicy(lambda step=step: sum(map(step, steps)))
            check_same(
                model,
                partial(drawn_batch, model, 3, [1] * batch, 90),
                lambda texts: steps.clear() or [Rigged(texts, [(64, 64)])],
                policy,
            )
            assert max(steps) <= 8 and Counter(steps).most_common(1)[0][0] == usual
