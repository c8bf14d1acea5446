"""Time a yardstick on a GPU at the sizes that docs/performance/gpu.md lists, in tokens a second.

    gpu.py flash.gguf --target cuda [WORK ...]

It loads the model once, and times as `vyrec bench` does: the median of some rounds after half a second of warming up,
with all logits copied to the host. It uses only the documented API, so it also times an earlier vyrec.
"""

import argparse
import statistics
import time
from typing import NamedTuple

import numpy as np

import vyrec

DEPTH, WARM_SECONDS = 8192, 0.5


class Work(NamedTuple):
    tokens: int = 1
    """Of each sequence in each step."""
    steps: int = 64
    sequences: int = 1
    cached: int = 0
    all_logits: bool = False


WORKS = {
    "decode": Work(),
    "decode-deep": Work(cached=DEPTH),
    "prompt": Work(512, steps=1),
    "prompt-deep": Work(512, steps=1, cached=DEPTH),
    "long-prompt": Work(DEPTH, steps=1),
    "verify-6": Work(6, steps=16, cached=512, all_logits=True),
    **{f"batch-{count}": Work(sequences=count) for count in (4, 16, 64)},
}


def tokens_a_second(model: vyrec.Model, work: Work, rounds: int) -> float:
    rng, batch = np.random.default_rng(0), [model.sequence() for _ in range(work.sequences)]
    for sequence in batch if work.cached else ():
        sequence.feed(rng.integers(model.vocab_size, size=work.cached))

    def seconds() -> float:
        draws = rng.integers(model.vocab_size, size=(work.steps, work.sequences, work.tokens))
        feeds = [dict(zip(batch, tokens, strict=True)) for tokens in draws.tolist()]
        start = time.perf_counter()
        for feed in feeds:
            model.feed(feed, all_logits=work.all_logits)
        lasted = time.perf_counter() - start
        for sequence in batch:
            sequence.truncate(work.cached)
        return lasted

    warmed = seconds()
    while warmed < WARM_SECONDS:
        warmed += seconds()
    return work.steps * work.sequences * work.tokens / statistics.median(seconds() for _ in range(rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"of {', '.join(WORKS)}; by default all")
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--disable-pass", action="append", default=[])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_intermixed_args()
    if unknown := sorted(set(args.works) - WORKS.keys()):
        parser.error(f"there is no work {unknown[0]!r}")
    with vyrec.load(args.source, target=args.target, context=DEPTH + 1024, disable_passes=args.disable_pass) as model:
        for name in args.works or WORKS:
            print(f"{name:12} {tokens_a_second(model, WORKS[name], args.rounds):10,.0f}", flush=True)


if __name__ == "__main__":
    main()
