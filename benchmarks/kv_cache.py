#!/usr/bin/env python3
"""Compare a quantised KV cache with the 16-bit one: memory, speed in a long context, and accuracy.

Speeds are medians of rounds in which the two take turns. Accuracy needs a model with a tokenizer. It is the mean KL
divergence of `fast` from `exact` with a float32 cache, on an English passage and a Python one.
"""

import argparse
import json
import sys
from contextlib import ExitStack
from statistics import median
from typing import Any

import numpy as np
from divergence import PASSAGE_TOKENS, mean_divergence, passages_for, vyrec_logits
from turns import timed

import vyrec
from vyrec.runtime.step import step_of

MOST_MEMORY, MOST_DIVERGENCE = 0.56, 0.002
REAL_PAGES = 8


def fill(model: vyrec.Model, depth: int, copies_pages: bool) -> Any:
    """A sequence of `depth` tokens. Copies of its first pages take as long to read as any, and far less to make."""
    step, sequence = step_of(model.manifest), model.sequence()
    tokens = np.random.default_rng(0).integers(model.vocab_size, size=depth).tolist()
    if copies_pages and step.hybrids:
        sys.exit("--copy-pages is only for models without sliding windows or recurrent states")
    sequence.feed(tokens[: REAL_PAGES * step.page_positions] if copies_pages else tokens)
    while len(sequence._table) * step.page_positions < depth:
        sequence._table.append(model._pages._copy_of(sequence._table[-REAL_PAGES]))
    sequence._tokens[:] = tokens
    return sequence


def speeds(args: argparse.Namespace, options: dict[str, Any]) -> dict[str, dict[str, float]]:
    found, context = dict[str, dict[str, float]](), args.depth + max(args.prefill, args.decode)
    with ExitStack() as stack:
        sequences = {}
        for name in ("auto", args.kv_cache):
            model = stack.enter_context(vyrec.load(args.model, kv_cache=name, context=context, **options))
            step, sequences[name] = step_of(model.manifest), fill(model, args.depth, args.copy_pages)
            found[name] = {"bytes a token": step.page_bytes / step.page_positions}
        tokens = np.random.default_rng(1).integers(model.vocab_size, size=context - args.depth).tolist()
        phases = {"decode": [[token] for token in tokens[: args.decode]], "prefill": [tokens[: args.prefill]]}
        for phase, steps in ((phase, steps) for phase, steps in phases.items() if any(steps)):
            rounds = [
                [timed(each, args.depth, steps)[0] for each in sequences.values()] for _ in range(args.rounds + 1)
            ]
            for name, own in zip(sequences, zip(*rounds[1:], strict=True), strict=True):
                found[name][phase] = median(own)
    return found


def divergences(args: argparse.Namespace, options: dict[str, Any]) -> dict[str, float]:
    def logits(**more: str) -> list[np.ndarray]:
        with vyrec.load(args.model, context=PASSAGE_TOKENS, **options, **more) as model:
            return [vyrec_logits(model, tokens) for tokens in passages_for(model)]

    exact = logits(precision="exact")
    return {name: mean_divergence(exact, logits(kv_cache=name)) for name in ("auto", args.kv_cache)}


def misses(plain: dict[str, float], quantised: dict[str, float]) -> list[str]:
    limits = {
        "bytes a token": lambda ours, theirs: ours <= MOST_MEMORY * theirs,
        "decode": lambda ours, theirs: ours >= theirs,
        "KL": lambda ours, theirs: ours - theirs < MOST_DIVERGENCE,
    }
    return [name for name, is_met in limits.items() if name in plain and not is_met(quantised[name], plain[name])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=("speed", "accuracy"), help="speed also gives the memory")
    parser.add_argument("model")
    parser.add_argument("--kv-cache", choices=("q8_0", "fp4"), default="q8_0")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--weights")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--depth", type=int, default=32000, help="tokens in the cache")
    parser.add_argument("--prefill", type=int, default=512)
    parser.add_argument("--decode", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--copy-pages", action="store_true", help="fill the cache with copies of its first pages")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    options = {"target": args.target, "weights": args.weights, "threads": args.threads, "speculate": "off"}
    try:
        if args.measure == "speed":
            found = speeds(args, options)
        else:
            found = {name: {"KL": divergence} for name, divergence in divergences(args, options).items()}
    except vyrec.Error as error:
        sys.exit(str(error))
    plain, quantised = found.values()
    if args.json:
        print(json.dumps(found))
    else:
        for name, value in plain.items():
            own = quantised[name]
            print(f"{name:14} 16 bits {value:<10.5g} {args.kv_cache} {own:<10.5g} {own / value:.2f}x")
    if missed := misses(plain, quantised):
        sys.exit(f"{args.kv_cache} misses its target for {' and '.join(missed)}")


if __name__ == "__main__":
    main()
