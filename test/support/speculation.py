"""Rigged drafters, and drawn batches whose answers must not depend on them."""

import math
import random
from contextlib import contextmanager
from itertools import cycle

from vyrec.engine.engine import Engine, SchedulerConfig
from vyrec.engine.requests import EngineRequest
from vyrec.speculation.drafter import Draft, Drafter
from vyrec.speculation.policy import Policy
from vyrec.speculation.speculator import Speculator
from vyrec.text.completion import Completion
from vyrec.text.sampling import Sampler, Sampling

TOKENS = 96
"""Those of the tiny models' tokenizer."""
SAMPLINGS = [
    {"temperature": 0},
    {"temperature": 1, "top_k": 0, "top_p": 1},
    {"temperature": 0.8, "top_k": 5, "repetition_penalty": 1.3},
    {"temperature": 1.2, "top_p": 0.7, "presence_penalty": 0.5, "frequency_penalty": 0.4},
    {"temperature": 0, "frequency_penalty": 0.7},
    {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0.2},
]


class Rigged(Drafter):
    """It knows the `texts`. For each `(count, accepted)` in turn, it drafts `count` tokens, `accepted` right."""

    longest = 64

    def __init__(self, texts, rounds):
        self.texts, self.rounds = texts, cycle(rounds)

    def propose(self, wanted):
        return {context: self.draft(context.tokens, most) for context, most in wanted.items()}

    def draft(self, known, most):
        count, accepted = next(self.rounds)
        text = next((text for text in self.texts if text[: len(known)] == known), [])
        tokens = (text[len(known) :] + [1] * count)[: min(count, most)]
        # Only one is wrong. The later ones would pass if the engine went on matching after it.
        return Draft([(token + 1) % TOKENS if place == accepted else token for place, token in enumerate(tokens)])


def every_round(most):
    return [(count, accepted) for count in range(most + 1) for accepted in range(count + 1)]


@contextmanager
def drafting(model, *drafters, policy=None):
    """By default, every draft is verified whole. With no drafters, speculation is off."""
    before, model.speculator = model.speculator, Speculator(drafters, policy or Policy()) if drafters else None
    try:
        yield
    finally:
        model.speculator = before


def request(model, prompt, tokens, stops=(), alternatives=2, prediction=(), **sampling):
    """Without stop strings, it does not end early."""
    sampler = Sampler(Sampling(**sampling), prompt, {} if stops else dict.fromkeys(model.tokenizer.end_ids, -math.inf))
    completion = Completion.to(model, prompt, sampler, tokens, stops, continues=True)
    return EngineRequest(completion, alternatives, prediction=list(prediction))


def drawn_batch(model, seed, lengths, tokens):
    """A request for each prompt length. They share prefixes, and some end at a stop string."""
    chance = random.Random(seed)
    text = chance.choices(range(TOKENS), k=max(lengths))
    return [
        request(
            model,
            text[: length - 1] + [chance.randrange(TOKENS)],
            chance.randint(tokens // 2, tokens),
            stops=chance.choice([(), (), ("a", "Z", "7")]),
            alternatives=chance.choice([None, 0, 3]),
            seed=chance.randrange(1000),
            **chance.choice(SAMPLINGS),
        )
        for length in lengths
    ]


def served(model, requests, arrivals=(), disk=None, **config):
    """The updates of each request. One arrives after each of so many steps, and the others are there at the start."""
    config = {"parallel": 8, "prefix_cache_tokens": 4096} | config
    engine, updates = Engine(model, SchedulerConfig(**config), disk=disk), []
    for each in requests:
        updates.append(own := [])
        each.deliver = own.append
    waits = [0] * (len(requests) - len(arrivals)) + list(arrivals)
    for wait, each in zip(waits, requests, strict=True):
        for _ in range(wait):
            if engine.admit():
                engine.step()
        engine.submit([each])
    while engine.admit():
        engine.step()
    while engine.prefix_cache.evict_oldest():
        pass
    assert all(own[-1].finish_reason for own in updates)
    return updates


def check_same(model, new_requests, new_drafters, policy=None, **options):
    """`new_drafters` gets the texts of a run with no drafters. Gives the requests of the run with them."""
    with drafting(model):
        expected = served(model, plain := new_requests(), **options)
    with drafting(model, *new_drafters([each.tokens for each in plain]), policy=policy):
        assert served(model, requests := new_requests(), **options) == expected
    return requests


def totals(requests):
    return sum(each.counts.drafted for each in requests), sum(each.counts.accepted for each in requests)
