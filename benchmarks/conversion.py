#!/usr/bin/env python3
"""Compare the perplexity that `--weights` gives a model with that of llama.cpp on its own file of that format.

The text is that of accuracy.py. vyrec also runs the file, which tells the weights' share of a gap from the
arithmetic's. See README.md for the peer and the files.
"""

import argparse
import json
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from accuracy import peer_logits
from divergence import PASSAGE_TOKENS, log_softmax, passages_for, vyrec_logits
from race import LlamaCpp

import vyrec

LARGEST_RATIO = 1.01


def perplexity(logits_of: Callable[[list[int]], np.ndarray], passages: list[list[int]]) -> float:
    losses = [
        -log_softmax(row)[following]
        for tokens in passages
        for row, following in zip(logits_of(tokens)[:-1], tokens[1:], strict=True)
    ]
    return float(np.exp(np.mean(losses)))


def measure(source: str, file: Path, weights: str, target: str, threads: int) -> dict[str, float]:
    load = partial(vyrec.load, target=target, context=PASSAGE_TOKENS, threads=threads)
    with load(source) as model:
        passages = passages_for(model)
        result = {"as stored": perplexity(partial(vyrec_logits, model), passages)}
    with load(source, weights=weights) as model:
        result["converted"] = perplexity(partial(vyrec_logits, model), passages)
    with load(file) as model:
        result["file in vyrec"] = perplexity(partial(vyrec_logits, model), passages)
    result["file in llama.cpp"] = perplexity(partial(peer_logits, LlamaCpp(file, PASSAGE_TOKENS, threads)), passages)
    return result | {"ratio": result["converted"] / result["file in llama.cpp"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", help="the model before quantisation")
    parser.add_argument("file", type=Path, help="what llama.cpp made of it")
    parser.add_argument("--weights", default="q4_0", help="the format of the file")
    parser.add_argument("--target", default="cpu", help="vyrec's target")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    try:
        result = measure(args.source, args.file, args.weights, args.target, args.threads)
    except vyrec.Error as error:
        sys.exit(str(error))
    print(json.dumps(result) if args.json else ", ".join(f"{name} {value:.3f}" for name, value in result.items()))
    if not result["ratio"] <= LARGEST_RATIO:
        sys.exit(f"the converted model's perplexity is over {LARGEST_RATIO} times that of the file in llama.cpp")


if __name__ == "__main__":
    main()
