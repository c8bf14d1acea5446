#!/usr/bin/env python3
"""Time the step that verifies drafts on a CPU: a few tokens of one sequence, with all their logits, then taken back.

A step's distinct weights count each expert that its tokens really choose once. Their rate is given as a share of the
rate at which plain decoding reads weights, in steps that take turns with it. `arithmetic` is the share of the step's
time that its products take at the CPU's peak. A model with a tokenizer reads English, and a yardstick random tokens.
The exit status is 1 if a step of up to 8 tokens has a rate under 0.8, unless arithmetic bounds it: its share is then
at least 0.4, as in a prefill. For a kernel, both shares are of its own time.
"""

import argparse
import os
import pydoc_data.topics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import starmap
from typing import NamedTuple

import numpy as np

import vyrec
from vyrec.runtime.manifest import Cost, Dispatch
from vyrec.runtime.step import step_of
from vyrec.targets import from_text
from vyrec.tools.bench.profile import rows_read
from vyrec.tools.roofline import Peaks, measure_peaks

LEAST_RATE, BOUND_BY_ARITHMETIC, JUDGED_TOKENS = 0.8, 0.4, 8


class Timed(NamedTuple):
    seconds: float
    bytes: float
    arithmetic: float
    """The seconds that its products take at the peak."""
    kernels: dict[str, "Timed"]

    @property
    def rate(self) -> float:
        return self.bytes / self.seconds


def text_for(model: vyrec.Model, count: int) -> list[int]:
    if model.tokenizer:
        return model.tokenizer.encode(" ".join(pydoc_data.topics.topics["types"].split()))[:count]
    return np.random.default_rng(0).integers(model.vocab_size, size=count).tolist()


def distinct_bytes(dispatch: Dispatch, tokens: int, routing: dict[str, np.ndarray]) -> float:
    """Of a stack of experts, or of a table of which each token reads a row, only a part."""
    chosen = routing.get(dispatch.layer)
    parts = tokens if chosen is None else len(np.unique(chosen)) / chosen.shape[1]
    return sum(use.size * min(use.fraction * parts, 1) for use in dispatch.cost.weights)


def operations_of(cost: Cost, positions: range) -> int:
    """On weights, and on the KV cache."""
    attending = sum(rows_read(read, positions)[0] * read.operations for read in cost.kv_reads)
    return len(positions) * cost.row_operations + attending


def timed(sequence: vyrec.Sequence, tokens: list[int], peaks: Peaks, clock: Callable[[], float]) -> Timed:
    """The marking and the taking back count too. It leaves the sequence as it was."""
    model, start = sequence.model, len(sequence)
    with sequence.fork() as fork:
        fork.feed(tokens[:1])  # It copies the pages that it shares.
        with model.profiling() as ticks:
            began = clock()
            if (drafts := len(tokens) - 2) and fork.reserve_drafts(drafts) < drafts:
                sys.exit(f"The model takes at most {model.most_drafts} drafts. Give fewer --tokens.")
            routing = fork.feed(tokens[1:], all_logits=True, outputs=model.outputs)
            if drafts:
                fork.truncate(start + 2)
            seconds = clock() - began
    totals = defaultdict[tuple[str, str], float](float)
    for dispatch, busy in zip(step_of(model.manifest).dispatches, ticks, strict=True):
        if busy:
            cost, kernel = dispatch.cost, dispatch.kernel
            totals[kernel, "seconds"] += seconds * busy / ticks.sum()
            totals[kernel, "bytes"] += distinct_bytes(dispatch, drafts + 1, routing)
            totals[kernel, "arithmetic"] += operations_of(cost, range(start + 1, start + len(tokens))) / peaks.peak(
                cost.arithmetic, cost.weight_bits
            )
    kernels = {kernel: Timed(*(totals[kernel, field] for field in Timed._fields[:3]), {}) for kernel, _ in totals}
    return Timed(seconds, *np.sum([each[1:3] for each in kernels.values()], 0).tolist(), kernels)


def shares(pairs: list[tuple[Timed, Timed]]) -> list[float]:
    """The table's columns: medians over the rounds, each of a plain step and another."""

    def row(plain: Timed, own: Timed) -> tuple[float, ...]:
        ratios = own.seconds / plain.seconds, own.rate / plain.rate, own.arithmetic / own.seconds
        return own.seconds * 1e3, own.bytes / 1e6, *ratios

    return np.median(list(starmap(row, pairs)), 0).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--tokens", type=int, nargs="+", default=list(range(2, JUDGED_TOKENS + 1)))
    parser.add_argument("--depth", type=int, default=128, help="tokens before the step")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="with 1, it takes CPU time")
    parser.add_argument("--weights")
    parser.add_argument("--memory", help="a budget, under which experts are read in place")
    parser.add_argument("--disable-pass", dest="disable_passes", action="append", default=[])
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--profile", type=int, default=0, metavar="N", help="list each step's N longest kernels too")
    args = parser.parse_args()
    options = {name: getattr(args, name) for name in ("threads", "weights", "memory", "disable_passes", "target")}
    longest, clock = max(args.tokens) + 1, time.process_time if args.threads == 1 else time.perf_counter
    context = args.depth + args.rounds + longest
    with vyrec.load(args.source, context=context, passes="output-routing", speculate="off", **options) as model:
        peaks, text = measure_peaks(from_text(model.manifest.target), model.device), text_for(model, context)
        (sequence := model.sequence()).feed(text[: args.depth])
        rounds: dict[int, list[tuple[Timed, Timed]]] = {count: [] for count in (1, *args.tokens)}
        for _ in range(args.rounds):
            following = text[len(sequence) :]
            for count, pairs in rounds.items():
                plain, own = (timed(sequence, following[: size + 1], peaks, clock) for size in (1, count))
                pairs.append((plain, own))
            sequence.feed(following[:1])
    print("| Tokens | ms | Distinct MB | Plain steps | Rate | Arithmetic |\n" + "|---" * 6 + "|")
    row, slow = "| {} | {:.2f} | {:.0f} | {:.2f} | {:.2f} | {:.2f} |", []
    for count, pairs in rounds.items():
        print(row.format(count, *(found := shares(pairs))))
        *_, rate, arithmetic = found
        slow += [count] * (count <= JUDGED_TOKENS and rate < LEAST_RATE and arithmetic < BOUND_BY_ARITHMETIC)
        kernels = {name: shares([(plain, own.kernels[name]) for plain, own in pairs]) for name in pairs[0][1].kernels}
        for name in sorted(kernels, key=kernels.__getitem__, reverse=True)[: args.profile]:
            print(row.format(name, *kernels[name]))
    sys.exit(f"Steps of {', '.join(map(str, slow))} tokens are too slow." if slow else None)


if __name__ == "__main__":
    main()
