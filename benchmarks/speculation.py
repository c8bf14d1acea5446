#!/usr/bin/env python3
"""Time speculative decoding against plain decoding. The two take turns on one model, and must give the same tokens.

text       A trained model edits a file, so that its answer mostly repeats the prompt, and writes free prose. Editing
           must be 1.8 times as fast, and prose 0.97 times.
simulated  Any model, such as a yardstick, with drafts that are made right at a forced rate. The rounds are real, with
           the model's own drafter if it has one, but the acceptance is not.

Speeds are from the first token to the last. Each answer starts with a policy that has measured nothing yet.
"""

import argparse
import json
import random
import statistics
import sys
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers

import vyrec
from vyrec.speculation.drafter import Draft, DraftContext, Drafter
from vyrec.speculation.policy import AdaptivePolicy, Policy
from vyrec.speculation.speculator import Speculator
from vyrec.text.tokenizer import Tokenizer
from vyrec.text.vocabulary import Vocabulary

FILE = '''\
import csv
from dataclasses import dataclass


@dataclass
class Item:
    name: str
    price: float
    quantity: int


class Inventory:
    """Keeps the stock of a small shop."""

    def __init__(self):
        self.items = {}

    def add(self, name, price, quantity=1):
        if quantity <= 0:
            raise ValueError("The quantity must be positive.")
        if name in self.items:
            self.items[name].quantity += quantity
        else:
            self.items[name] = Item(name, price, quantity)

    def remove(self, name, quantity=1):
        item = self.items.get(name)
        if item is None or item.quantity < quantity:
            raise KeyError(f"There is not enough of {name}.")
        item.quantity -= quantity
        if item.quantity == 0:
            del self.items[name]

    def total_value(self):
        return sum(item.price * item.quantity for item in self.items.values())

    def running_low(self, threshold=5):
        return sorted(name for name, item in self.items.items() if item.quantity < threshold)

    def save(self, path):
        with open(path, "w", newline="") as file:
            writer = csv.writer(file)
            for item in self.items.values():
                writer.writerow([item.name, item.price, item.quantity])
'''
EDITING = [
    {"role": "user", "content": f"```python\n{FILE}```\n\nRename `items` to `stock`, and give the whole file again."},
    {"role": "assistant", "content": "```python\nimport csv", "prefix": True},
]
PROSE = [{"role": "user", "content": "Write a long story about a lighthouse keeper who finds a letter in a bottle."}]
TASKS = {"editing": (EDITING, {"temperature": 0, "stop": "```"}, 1.8), "prose": (PROSE, {"temperature": 0.7}, 0.97)}
"""Each with its options and its least speed-up. Greedy prose from a small model loops, which would flatter lookup."""
VARIED = {"temperature": 1, "top_k": 40, "frequency_penalty": 2}
"""A random model would else repeat a token, and so choose the same experts for a whole draft."""
Json = dict[str, Any]


class Run(NamedTuple):
    tokens: list[int]
    speed: float
    drafted: int
    accepted: int


class Forced(Drafter):
    """It knows the answer, and makes each token right with a given chance. It first lets `real` do its work."""

    def __init__(self, answer: list[int], rate: float, longest: int, real: Drafter | None) -> None:
        self._answer, self._rate, self._real, self._chance = answer, rate, real, random.Random(0)
        self.longest = min(longest, real.longest) if real else longest
        self.outputs = real.outputs if real else ()

    def propose(self, wanted: Mapping[DraftContext, int]) -> dict[DraftContext, Draft]:
        if self._real:
            self._real.propose(wanted)
        return {context: self._draft(context, most) for context, most in wanted.items()}

    def catch_up(self, contexts: Collection[DraftContext]) -> None:
        if self._real:
            self._real.catch_up(contexts)

    def _draft(self, context: DraftContext, most: int) -> Draft:
        right = self._answer[len(context.tokens) - context.prompt_length :][:most]
        return Draft([token if self._chance.random() < self._rate else token ^ 1 for token in right])


def run(model: vyrec.Model, speculator: Speculator | None, prompt: Any, options: Json) -> Run:
    model.speculator = speculator
    next(answer := model.generate(prompt, **options))
    first, start = len(answer.tokens), time.perf_counter()
    for _ in answer:
        pass
    speed = (len(answer.tokens) - first) / (time.perf_counter() - start)
    return Run(answer.tokens, speed, answer.drafted, answer.accepted)


def race(
    model: vyrec.Model, prompt: Any, options: Json, rounds: int, new_speculator: Callable[[list[int]], Speculator]
) -> Json:
    """`new_speculator` gets the answer."""
    plain, speculative = list[Run](), list[Run]()
    for seed in range(rounds):
        plain.append(run(model, None, prompt, options | {"seed": seed}))
        speculative.append(run(model, new_speculator(plain[-1].tokens), prompt, options | {"seed": seed}))
        if speculative[-1].tokens != plain[-1].tokens:
            sys.exit("speculation changed the answer")
    return {
        "off": statistics.median(each.speed for each in plain),
        "on": statistics.median(each.speed for each in speculative),
        "speed_up": statistics.median(on.speed / off.speed for off, on in zip(plain, speculative, strict=True)),
        "tokens": sum(len(each.tokens) for each in speculative),
        "drafted": sum(each.drafted for each in speculative),
        "accepted": sum(each.accepted for each in speculative),
    }


def on_text(model: vyrec.Model, drafters: list[Drafter], arguments: argparse.Namespace) -> dict[str, Json]:
    results = {}
    for name, (prompt, options, least) in TASKS.items():
        run(model, None, prompt, options | {"max_tokens": 16})  # It touches the arena and the KV cache.
        options = options | {"max_tokens": arguments.tokens}
        results[name] = race(model, prompt, options, arguments.rounds, lambda _: Speculator(drafters)) | {
            "least": least
        }
    return results


def simulated(model: vyrec.Model, drafters: list[Drafter], arguments: argparse.Namespace) -> dict[str, Json]:
    model.tokenizer = numbers_as_tokens(model.vocab_size)
    prompt = " ".join(map(str, random.Random(0).choices(range(model.vocab_size), k=arguments.depth)))
    real = next((drafter for drafter in drafters if not drafter.is_cheap), None)
    kind, results = Policy if arguments.fixed else AdaptivePolicy, {}
    options = VARIED | {"max_tokens": arguments.tokens}
    answer = run(model, None, prompt, options | {"seed": 0}).tokens
    for length in range(1, arguments.length + 1):  # A GPU records each size of step once.
        run(
            model,
            Speculator([Forced(answer, 1, length, real)], Policy()),
            prompt,
            options | {"seed": 0, "max_tokens": 32},
        )
    for rate in arguments.rates:

        def new_speculator(answer: list[int], rate: float = rate) -> Speculator:
            return Speculator([Forced(answer, rate, arguments.length, real)], kind())

        name = f"simulated, {rate:.0%} accepted, " + (f"cost of {type(real).__name__}" if real else "free drafts")
        results[name] = race(model, prompt, options, arguments.rounds, new_speculator)
    return results


def numbers_as_tokens(count: int) -> Tokenizer:
    """A yardstick has no tokenizer. With this one, no answer ends early."""
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(token): token for token in range(count)}, "0"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return Tokenizer(Vocabulary(Path(), backend, {}, None, frozenset(), None, Path(), None))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=["text", "simulated"])
    parser.add_argument("source")
    for name in (loading := ("target", "weights", "speculate", "draft")):
        parser.add_argument(f"--{name}", help="as for vyrec run")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=400, help="the longest answer")
    parser.add_argument("--rates", type=float, nargs="+", default=[0, 0.5, 0.7, 0.9], help="simulated: for each token")
    parser.add_argument("--length", type=int, default=5, help="simulated: the longest draft")
    parser.add_argument("--fixed", action="store_true", help="simulated: verify that length in every round")
    parser.add_argument("--depth", type=int, default=128, help="simulated: the tokens of the prompt")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with vyrec.load(arguments.source, **{name: getattr(arguments, name) for name in (*loading, "threads")}) as model:
        if (own := model.speculator) is None:
            parser.error("--speculate off leaves nothing to compare")
        results = (on_text if arguments.mode == "text" else simulated)(model, own.drafters, arguments)
        model.speculator = own
    for name, found in () if arguments.json else results.items():
        print(
            f"{name}: {found['off']:.1f} tokens/s off, {found['on']:.1f} on, {found['speed_up']:.2f} x. "
            f"Of {found['tokens']} tokens, {found['accepted']} were accepted drafts, of {found['drafted']} verified."
        )
    if arguments.json:
        print(json.dumps(results, indent=2))
    sys.exit(any(found["speed_up"] < found.get("least", 0) for found in results.values()))


if __name__ == "__main__":
    main()
