#!/usr/bin/env python3
"""Compare how far vyrec's `fast` and llama.cpp stray from vyrec's `exact` on one GGUF file.

The measure is KL(exact || engine) in nats, averaged over every position of an English passage and of a Python one.
All engines read the same weights and tokens, so only their arithmetic differs. See README.md for the peer.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import llama_cpp as cpp
import numpy as np
from divergence import PASSAGE_TOKENS, mean_divergence, passages_for, vyrec_logits
from race import BATCH, LlamaCpp

import vyrec

LARGEST_RATIO = 1.25


def peer_logits(peer: LlamaCpp, tokens: list[int]) -> np.ndarray:
    peer.truncate(0)
    rows = []
    for start in range(0, len(tokens), BATCH):
        piece = tokens[start : start + BATCH]
        ids = (cpp.llama_token * len(piece))(*piece)
        batch = cpp.llama_batch_get_one(ids, len(piece))
        batch.logits = np.ctypeslib.as_ctypes(np.ones(len(piece), np.int8))
        if status := cpp.llama_decode(peer.context, batch):
            sys.exit(f"llama_decode returned {status}")
        rows.append(np.ctypeslib.as_array(cpp.llama_get_logits(peer.context), (len(piece), peer.vocab)).copy())
    return np.concatenate(rows)


def measure(path: Path, target: str, threads: int, step: int) -> dict[str, float]:
    def load(precision: str) -> vyrec.Model:
        return vyrec.load(path, target=target, precision=precision, context=PASSAGE_TOKENS, threads=threads)

    with load("exact") as model:
        passages = passages_for(model)
        exact = [vyrec_logits(model, tokens) for tokens in passages]
    with load("fast") as model:
        ours = mean_divergence(exact, [vyrec_logits(model, tokens, step) for tokens in passages])
    peer = LlamaCpp(path, PASSAGE_TOKENS, threads)
    theirs = mean_divergence(exact, [peer_logits(peer, tokens) for tokens in passages])
    return {"tokens": sum(map(len, passages)), "vyrec": ours, "llama.cpp": theirs, "ratio": ours / theirs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--target", default="cpu", help="vyrec's target")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--step", type=int, default=PASSAGE_TOKENS, help="tokens that vyrec takes at once; 1 decodes")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    try:
        result = measure(args.model, args.target, args.threads, args.step)
    except vyrec.Error as error:
        sys.exit(str(error))
    if args.json:
        print(json.dumps(result))
    else:
        figures = ", ".join(f"{name} {result[name]:.3e}" for name in ("vyrec", "llama.cpp"))
        print(f"KL from exact over {result['tokens']} tokens: {figures}; {result['ratio']:.2f}x llama.cpp")
    if not result["ratio"] <= LARGEST_RATIO:
        sys.exit(f"fast strays more than {LARGEST_RATIO} times as far as llama.cpp")


if __name__ == "__main__":
    main()
