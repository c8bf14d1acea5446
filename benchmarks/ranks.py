#!/usr/bin/env python3
"""Race two MPI ranks of one thread each against one process of one thread, on a GGUF from yardstick.py.

The two take turns, and every round starts new processes. A short first run of each fills the compile cache.
The ranks should prefill 1.6 times as fast, and each should hold at most 60% of the one process's memory at its peak.
Needs Open MPI's mpirun, the mpi extra and two idle cores.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none")
RANKS, LEAST_PREFILL, MOST_MEMORY = 2, 1.6, 0.6
MB = 10**6


def speeds_of(model: Any, args: argparse.Namespace) -> dict[str, float]:
    from vyrec.tools.bench.stopwatch import timed

    draw, batch = random.Random(0), [model.sequence() for _ in range(args.sequences)]

    def speed(sequences: int, feeds: int, length: int) -> float:
        tokens = range(model.vocab_size)
        drawn = [{sequence: draw.choices(tokens, k=length) for sequence in batch[:sequences]} for _ in range(feeds)]
        return sequences * feeds * length / timed(model, drawn)

    speed(1, 1, min(args.prefill, 512))  # It pays for touching the arena.
    return {
        "prefill": speed(1, 1, args.prefill),
        "decode": speed(1, args.decode, 1),
        "decode together": speed(args.sequences, args.decode, 1),
    }


def child(args: argparse.Namespace) -> None:
    """Leaves its figures in the folder `--child`."""
    import vyrec
    from vyrec.runtime.ranks.job import launched_ranks, mpi

    load, rank = (vyrec.load_on_ranks, mpi().COMM_WORLD.rank) if launched_ranks() > 1 else (vyrec.load, 0)
    speeds = {}
    if model := load(args.source, threads=1):
        with model:
            speeds = speeds_of(model, args)
    peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    (args.child / f"{rank}.json").write_text(json.dumps({"speeds": speeds, "peak": peak}))


def run(ranks: int, *overrides: str) -> list[dict[str, Any]]:
    launcher = [*MPIRUN, "-n", str(ranks)] if ranks > 1 else []
    with tempfile.TemporaryDirectory() as folder:
        command = [*launcher, sys.executable, __file__, *sys.argv[1:], *overrides, "--child", folder]
        if (ended := subprocess.run(command, capture_output=True, text=True)).returncode:
            sys.exit(f"{' '.join(command)} ended with {ended.returncode}:\n{ended.stderr}")
        return [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(ranks)]


def measure(rounds: int) -> dict[str, dict[str, float]]:
    """Each figure's medians. The ratio is taken within each round."""
    pairs: dict[str, list[tuple[float, float]]] = {}
    for count in (1, RANKS):
        run(count, "--prefill", "1", "--decode", "1")
    for (alone,), ranks in ((run(1), run(RANKS)) for _ in range(rounds)):
        for name, speed in alone["speeds"].items():
            pairs.setdefault(name, []).append((speed, ranks[0]["speeds"][name]))
        for number, rank in enumerate(ranks):
            pairs.setdefault(f"peak of rank {number}", []).append((alone["peak"] / MB, rank["peak"] / MB))
    return {
        name: {
            "alone": statistics.median(alone for alone, _ in values),
            "ranks": statistics.median(split for _, split in values),
            "ratio": statistics.median(split / alone for alone, split in values),
        }
        for name, values in pairs.items()
    }


def describe(results: dict[str, dict[str, float]]) -> str:
    lines = [f"{'':26}{'one process':>12}{'two ranks':>12}{'ratio':>8}"]
    for name, figures in results.items():
        label = f"{name}, {'MB' if name.startswith('peak') else 'tokens/s'}"
        lines.append(f"{label:26}{figures['alone']:12,.1f}{figures['ranks']:12,.1f}{figures['ratio']:8.2f}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--prefill", type=int, default=2048, help="tokens in the prompt")
    parser.add_argument("--decode", type=int, default=32, help="tokens fed one at a time")
    parser.add_argument("--sequences", type=int, default=8, help="that are decoded together")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true", help="in tokens a second and MB")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if min(args.prefill, args.decode, args.sequences, args.rounds) < 1:
        parser.error("every count must be at least 1")
    if args.child:
        return child(args)
    results = measure(args.rounds)
    print(json.dumps(results) if args.json else describe(results))
    missed = [name for name in results if name.startswith("peak") and results[name]["ratio"] > MOST_MEMORY]
    if missed := ["prefill"] * (results["prefill"]["ratio"] < LEAST_PREFILL) + missed:
        sys.exit(f"short of the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
