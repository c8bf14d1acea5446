#!/usr/bin/env python3
"""Time `generate_batch` on eight prompts, beside `generate` on the same eight in turn.

The two take turns, and the median of the rounds' ratios counts. It fails if the batch takes over half the time, or if
any text differs.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import vyrec

LARGEST_RATIO = 0.5
TOPICS = ("the moon", "a lighthouse", "sorting a list", "the Nile", "baking bread", "chess", "volcanoes", "the violin")
PROMPTS = [[{"role": "user", "content": f"Write a long essay about {topic}."}] for topic in TOPICS]
SAMPLINGS: dict[str, dict[str, Any]] = {"greedy": {"temperature": 0}, "sampled": {"temperature": 0.8, "seed": 1}}


def timed(work: Callable[[], list[Any]]) -> tuple[float, list[str], int]:
    """The seconds, the texts and the number of their tokens."""
    start = time.perf_counter()
    answers = work()
    texts = [answer.text for answer in answers]
    return time.perf_counter() - start, texts, sum(len(answer.tokens) for answer in answers)


def race(model: vyrec.Model, name: str, options: dict[str, Any], rounds: int) -> bool:
    times, is_same = [], True
    for _ in range(rounds):
        in_turn, expected, tokens = timed(lambda: [model.generate(prompt, **options) for prompt in PROMPTS])
        together, texts, _ = timed(lambda: model.generate_batch(PROMPTS, **options))
        times.append((in_turn, together, together / in_turn))
        is_same &= texts == expected
    in_turn, together, ratio = map(statistics.median, zip(*times, strict=True))
    verdict = "the same text" if is_same else "DIFFERENT TEXT"
    print(f"{name:8} {tokens} tokens: {in_turn:.2f} s in turn, {together:.2f} s together, {ratio:.2f} x, {verdict}")
    return is_same and ratio <= LARGEST_RATIO


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    for option in ("target", "weights", "speculate"):
        parser.add_argument(f"--{option}")
    parser.add_argument("--tokens", type=int, default=64, help="in each answer, at most")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    with vyrec.load(given.source, target=given.target, weights=given.weights, speculate=given.speculate) as model:
        model.generate_batch(PROMPTS, max_tokens=2)  # The first steps touch the weights and the KV cache.
        passed = [
            race(model, name, each | {"max_tokens": given.tokens}, given.rounds) for name, each in SAMPLINGS.items()
        ]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
