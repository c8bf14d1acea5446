#!/usr/bin/env python3
"""Time decoding with routed experts that are read in place from a GGUF file.

    beyond_memory.py large FILE    a file larger than memory: speed and memory, beside llama.cpp's
    beyond_memory.py cached FILE   a file in the page cache: all experts mapped, against all repacked

The rivals take turns on the same random tokens, and figures are medians over the rounds. In `large`, each turn is a
fresh process that starts with none of the file cached, and llama.cpp maps the file without repacking it. That needs
all that race.py needs. The exit code is 1 if the logits disagree, if a process dies, or if `cached` is under 0.8x.
"""

import argparse
import json
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import psutil
from turns import LEAST_AGREEMENT, Sequence, timed

LEAST_CACHED_RATIO = 0.8

Steps = list[list[int]]
Turn = tuple[dict[str, float], list[np.ndarray]]
"""Figures by name, and the logits."""


def load(args: argparse.Namespace, **options: Any) -> Any:
    import vyrec

    return vyrec.load(args.model, target=args.target, context=args.context, threads=args.threads, **options)


def decode(engine: str, args: argparse.Namespace, warm_up: Steps, steps: Steps) -> Turn:
    """Each engine is imported only here, so that the other's process does not hold it."""
    start = time.perf_counter()
    if engine == "vyrec":
        sequence: Sequence = load(args, memory=args.memory).sequence()
    else:
        from race import LlamaCpp

        sequence = LlamaCpp(args.model, args.context, args.threads, repack=False)
    loading = time.perf_counter() - start
    timed(sequence, 0, warm_up)
    before = psutil.Process().io_counters().read_bytes
    speed, logits = timed(sequence, 0, steps)
    read = psutil.Process().io_counters().read_bytes - before
    return {"decode": speed, "load_seconds": loading, "disk_bytes_per_token": read / len(steps)}, logits


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())  # Pages that are not yet written would stay.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def in_own_process(engine: str, args: argparse.Namespace, warm_up: Steps, steps: Steps) -> Turn:
    """Linux keeps no peak of anonymous memory, so that is sampled."""
    evict(args.model)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process, peak = psutil.Process(pool.submit(os.getpid).result()), 0
        turn = pool.submit(decode, engine, args, warm_up, steps)
        try:
            while wait([turn], timeout=0.05).not_done:
                memory = process.memory_info()
                peak = max(peak, memory.rss - memory.shared)
            figures, logits = turn.result()
        except (BrokenProcessPool, psutil.NoSuchProcess):
            sys.exit(f"{engine} died with {peak / 1e9:.2f} GB of anonymous memory")
    return figures | {"peak_anonymous_bytes": peak}, logits


def both_paths(args: argparse.Namespace, file: gguf.GGUFReader) -> dict[str, Sequence]:
    layers = sorted({int(tensor.name.split(".")[1]) for tensor in file.tensors if "_exps." in tensor.name})
    if not layers:
        sys.exit(f"{args.model} has no routed experts. Make a file with yardstick.py.")
    if 2 * args.model.stat().st_size > psutil.virtual_memory().available:
        sys.exit(f"The memory cannot hold {args.model} and a repacked copy. Use a smaller file, or `large`.")
    paths = {"mapped": f"place-experts{{mapped={','.join(map(str, layers))}}}", "repacked": "place-experts"}
    return {name: load(args, passes=placement).sequence() for name, placement in paths.items()}


def measure(args: argparse.Namespace) -> dict[str, Any]:
    file, rng = gguf.GGUFReader(args.model), np.random.default_rng(args.seed)
    vocab = next(int(tensor.shape[-1]) for tensor in file.tensors if tensor.name == "token_embd.weight")
    sequences = both_paths(args, file) if args.mode == "cached" else {}
    del file  # Mapped pages could not be evicted.

    def draw(count: int) -> Steps:
        return rng.integers(vocab, size=(count, 1)).tolist()

    def turn(name: str, warm_up: Steps, steps: Steps) -> Turn:
        if not sequences:
            return in_own_process(name, args, warm_up, steps)
        timed(sequences[name], 0, warm_up)
        speed, logits = timed(sequences[name], 0, steps)
        return {"decode": speed}, logits

    names = list(sequences or ("vyrec", "llama.cpp"))
    rounds, agreement = {name: list[dict[str, float]]() for name in names}, list[float]()
    for number in range(args.rounds):
        tokens, outputs = (draw(args.warm_up), draw(args.decode)), []
        for name in names[:: -1 if number % 2 else 1]:
            figures, logits = turn(name, *tokens)
            print(f"round {number + 1}, {name}: {figures['decode']:.2f} tokens/s", file=sys.stderr)
            rounds[name].append(figures)
            outputs.append(logits)
        agreement += [np.corrcoef(a, b)[0, 1] for a, b in zip(*outputs, strict=True)]
    ratios = [ours["decode"] / theirs["decode"] for ours, theirs in zip(*rounds.values(), strict=True)]
    return {
        "rivals": {n: {key: float(np.median([r[key] for r in own])) for key in own[0]} for n, own in rounds.items()},
        "ratio": float(np.median(ratios)),
        "agreement": float(np.median(agreement)),
        "file_bytes": args.model.stat().st_size,
        "memory_bytes": psutil.virtual_memory().total,
    }


def show(result: dict[str, Any]) -> None:
    print(f"a file of {result['file_bytes'] / 1e9:.1f} GB, on {result['memory_bytes'] / 1e9:.1f} GB of memory")
    for name, row in result["rivals"].items():
        line = f"{name}: {row['decode']:.2f} tokens/s"
        if "load_seconds" in row:
            line += f", {row['peak_anonymous_bytes'] / 1e9:.2f} GB of anonymous memory at most"
            line += (
                f", {row['disk_bytes_per_token'] / 1e6:.0f} MB from disk a token, {row['load_seconds']:.0f} s to load"
            )
        print(line)
    print(f"{result['ratio']:.2f}x {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=("large", "cached"))
    parser.add_argument("model", type=Path)
    parser.add_argument("--decode", type=int, default=64, help="timed tokens, fed one at a time")
    parser.add_argument("--warm-up", type=int, default=32, help="other tokens before them, which fill the page cache")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--target", default="cpu", help="vyrec's target")
    parser.add_argument("--memory", help="vyrec's budget in `large`, as 8GB; default: what is free")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if not args.model.is_file():
        parser.error(f"{args.model} is not a file. Make one with yardstick.py.")
    if min(args.decode, args.rounds, args.threads, args.warm_up + 1) < 1:
        parser.error("--decode, --rounds and --threads start at 1, and --warm-up at 0")
    args.context = max(args.decode, args.warm_up)
    result = measure(args)
    if args.json:
        print(json.dumps(result))
    else:
        show(result)
    if not result["agreement"] >= LEAST_AGREEMENT:
        sys.exit(f"the logits disagree: correlation {result['agreement']:.3f}")
    if args.mode == "cached" and result["ratio"] < LEAST_CACHED_RATIO:
        sys.exit(f"mapped experts decode at under {LEAST_CACHED_RATIO}x the speed of repacked ones")


if __name__ == "__main__":
    main()
