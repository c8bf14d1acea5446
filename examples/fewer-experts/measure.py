#!/usr/bin/env python3
"""Measure what routing to fewer experts gains in speed and costs in accuracy. Install the plugin first.

The cost is KL(model || model with the pass) in nats, averaged over every position of an English passage and of a Python
one. The two models take turns, so that a change in the machine's load hits both. Speed-ups are medians over the rounds.
"""

import argparse
import inspect
import sys
import textwrap
import time
from pydoc_data.topics import topics

import numpy as np

import vyrec

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
TEXTS = [topics["execmodel"], inspect.getsource(textwrap)]


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


def logits_of(model: vyrec.Model, passages: list[list[int]]) -> np.ndarray:
    return np.concatenate([model.sequence().feed(tokens, all_logits=True) for tokens in passages])


def mean_divergence(whole: np.ndarray, fewer: np.ndarray) -> float:
    pairs = zip(map(log_softmax, whole), map(log_softmax, fewer), strict=True)
    return float(np.mean([np.exp(p) @ (p - q) for p, q in pairs]))


def speeds(model: vyrec.Model, prompt: list[int], answer: list[int]) -> tuple[float, float]:
    """Tokens a second in prefill and in decode. Real text spreads over the experts as random tokens would not."""
    with model.sequence() as sequence:
        started = time.perf_counter()
        sequence.feed(prompt)
        prefilled = time.perf_counter()
        for token in answer:
            sequence.feed([token])
        return len(prompt) / (prefilled - started), len(answer) / (time.perf_counter() - prefilled)


def report(args: argparse.Namespace) -> None:
    def load(*passes: str) -> vyrec.Model:
        return vyrec.load(args.model, weights=args.weights, target=args.target, context=args.tokens, passes=passes)

    with load() as whole:
        if whole.tokenizer is None:
            sys.exit(f"{args.model} has no tokenizer. Use a trained model.")
        passages = [whole.tokenizer.encode(text)[: args.tokens] for text in TEXTS]
        expected, text = logits_of(whole, passages), passages[0]
        prompt, answer = text[: len(text) // 2], text[len(text) // 2 :][:64]
        print(f"KL over {len(expected)} tokens; prefill of {len(prompt)}, then decode of {len(answer)}\n")
        print("| `top_k` | KL, nats | Same best token | Prefill, tokens/s | Decode, tokens/s |\n|---|---|---|---|---|")
        for top_k in args.top_k:
            with load(f"fewer-experts{{top_k={top_k}}}") as fewer:
                found = logits_of(fewer, passages)
                rounds = np.array([[speeds(m, prompt, answer) for m in (whole, fewer)] for _ in range(args.rounds)])
            (before, after), gains = np.median(rounds, 0), np.median(rounds[:, 1] / rounds[:, 0], 0)
            cells = (f"{a:.1f} → {b:.1f} ({gain:.2f}x)" for a, b, gain in zip(before, after, gains, strict=True))
            agreement = np.mean(expected.argmax(-1) == found.argmax(-1))
            print(f"| {top_k} | {mean_divergence(expected, found):.3f} | {agreement:.1%} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default=GRANITE)
    parser.add_argument("--top-k", type=int, nargs="+", default=[6, 4])
    parser.add_argument("--weights", default="q8_0")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--tokens", type=int, default=512, help="of each passage")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if args.tokens < 2 or args.rounds < 1:
        parser.error("give at least 2 tokens and 1 round")
    try:
        report(args)
    except vyrec.Error as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
