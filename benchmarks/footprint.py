#!/usr/bin/env python3
"""Measure the time and peak memory of a cold compile, and the peak memory of a run, for each source.

Every figure comes from a new process with an empty compile cache, so a run's peak includes its compile. A run loads
the model, then feeds 512 tokens at once and 64 one by one. It may use 1.15 x weights + cache + 400 MB, counting the
weights as the checkpoint stores them and only the cache that those tokens fill.
"""

import argparse
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

PREFILL, DECODE = 512, 64
MB = 10**6
WEIGHTS_FACTOR, ALLOWANCE = 1.15, 400 * MB


def in_new_process(*arguments: str | Path) -> tuple[str, float, int]:
    """Python's output, wall time and peak resident bytes."""
    with tempfile.TemporaryDirectory() as cache:
        start, environment = time.perf_counter(), os.environ | {"VYREC_CACHE": cache}
        with subprocess.Popen([sys.executable, *arguments], env=environment, stdout=subprocess.PIPE) as child:
            assert child.stdout
            output = child.stdout.read().decode()
            _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{' '.join(map(str, arguments))} ended with {os.waitstatus_to_exitcode(status)}")
    return output, seconds, usage.ru_maxrss * 1024


def feed(source: str, target: str) -> dict[str, int] | None:
    """The child's work: the bytes of weights and cache that it used, or None for a source without weights."""
    # Imported here because a child's peak starts at its parent's.
    import vyrec
    from vyrec.driver.options import Options
    from vyrec.driver.sources import CheckpointSource, open_source
    from vyrec.formats.catalogue import FORMATS
    from vyrec.runtime.step import step_of

    opened, _ = open_source(source, Options(), download=True)
    if not isinstance(opened, CheckpointSource) or not opened.checkpoint.tensors:
        return None
    tensors = opened.checkpoint.tensors.values()
    weights = sum(math.prod(t.shape[:-1]) * FORMATS[t.encoding].row_bytes(t.shape[-1]) for t in tensors)
    del opened, tensors
    with vyrec.load(source, target=target) as model:
        draw, sequence = random.Random(0), model.sequence()
        for count in [PREFILL] + [1] * DECODE:
            sequence.feed(draw.choices(range(model.vocab_size), k=count))
        step = step_of(model.manifest)
        return {"weights": weights, "cache": math.ceil(len(sequence) / step.page_positions) * step.page_bytes}


def measure(source: str, target: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        _, seconds, peak = in_new_process("-m", "vyrec", "compile", source, "--target", target, "-o", f"{folder}/out")
    result = {"source": source, "compile": {"seconds": seconds, "peak": peak}, "run": None}
    output, _, peak = in_new_process(__file__, source, "--target", target, "--child")
    if sizes := json.loads(output):
        limit = int(WEIGHTS_FACTOR * sizes["weights"]) + sizes["cache"] + ALLOWANCE
        result["run"] = sizes | {"peak": peak, "limit": limit}
    return result


def describe(result: dict[str, Any]) -> str:
    line = f"{result['source']}: compile {result['compile']['seconds']:.1f} s, {result['compile']['peak'] / MB:.0f} MB"
    if run := result["run"]:
        template = "; run {peak:.0f} MB of {limit:.0f} allowed (weights {weights:.0f}, cache {cache:.0f})"
        line += template.format(**{name: size / MB for name, size in run.items()})
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sources", nargs="+", metavar="source")
    parser.add_argument("--target", default="cpu", help="vyrec's target")
    parser.add_argument("--json", action="store_true", help="a line for each source, with sizes in bytes")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps(feed(args.sources[0], args.target)))
        return
    too_large = []
    for source in args.sources:
        result = measure(source, args.target)
        print(json.dumps(result) if args.json else describe(result), flush=True)
        if (run := result["run"]) and run["peak"] > run["limit"]:
            too_large.append(source)
    if too_large:
        sys.exit(f"too much memory while running {', '.join(too_large)}")


if __name__ == "__main__":
    main()
