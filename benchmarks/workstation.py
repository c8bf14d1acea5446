#!/usr/bin/env python3
"""Race a GPU that leaves routed experts to the CPU against that CPU alone, in alternating rounds.

Without --gpu-memory, all routed experts run on the CPU. With it, vyrec places them, and nvidia-smi reports what the
process takes of the GPU's memory, with the driver's own part. Exits with 1 if that is over the budget.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

import vyrec
from vyrec.driver.options import size
from vyrec.driver.placement.experts import expert_bytes
from vyrec.runtime.step import step_of

WARMING_TOKENS = 4096


@contextmanager
def gpu_usage() -> Iterator[list[int]]:
    """Once it ends, the list has the bytes in use at each of many moments."""
    command = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=0", "--loop-ms=20"]
    samples: list[int] = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher, ThreadPoolExecutor(1) as reader:
        assert watcher.stdout
        readings = (int(line) << 20 for line in watcher.stdout)
        samples.append(next(readings))
        reader.submit(samples.extend, readings)
        try:
            yield samples
        finally:
            watcher.terminate()


def speeds(model: vyrec.Model, prompt: np.ndarray, answer: np.ndarray) -> tuple[float, float]:
    with model.sequence() as sequence:
        started = time.perf_counter()
        sequence.feed(prompt)
        read = time.perf_counter()
        for token in answer:
            sequence.feed([token])
        return len(prompt) / (read - started), len(answer) / (time.perf_counter() - read)


def race(args: argparse.Namespace) -> None:
    context = args.prefill + args.decode
    with vyrec.load(args.model, context=context) as alone:
        layers = ",".join(map(str, sorted(expert_bytes(step_of(alone.manifest)))))
        placing = {"gpu_memory": args.gpu_memory} if args.gpu_memory else {"passes": f"place-experts{{host={layers}}}"}
        with vyrec.load(args.model, target="vulkan", context=context, **placing) as together:
            draws = np.random.default_rng(0).integers(alone.vocab_size, size=(1 + args.rounds, context))
            for model in (alone, together):
                speeds(model, draws[0, : min(args.prefill, WARMING_TOKENS)], draws[0, args.prefill :])
            rounds = [
                [speeds(model, *np.split(tokens, [args.prefill])) for model in (alone, together)]
                for tokens in draws[1:]
            ]
            print(f"{together.device.name} and {alone.threads} threads; {args.prefill:,} tokens, then {args.decode}")
    for name, (cpu, both) in zip(("prefill", "decode"), np.transpose(rounds, (2, 1, 0)), strict=True):
        ratios = both / cpu
        print(
            f"{name:8} CPU {statistics.median(cpu):,.1f}, with the GPU {statistics.median(both):,.1f} tokens/s: "
            f"{statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--gpu-memory", metavar="SIZE")
    parser.add_argument("--prefill", type=int, default=128)
    parser.add_argument("--decode", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if not (budget := size("--gpu-memory", args.gpu_memory)):
        return race(args)
    with gpu_usage() as samples:
        race(args)
    print(f"peak GPU memory {(peak := max(samples) - samples[0]) / 1e9:.2f} GB of {budget / 1e9:.2f} GB")
    sys.exit(peak > budget)


if __name__ == "__main__":
    main()
