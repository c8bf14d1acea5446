#!/usr/bin/env python3
"""Time one file in several checkouts of vyrec, or with several sets of options, in alternating rounds.

Each RIVAL is a checkout's folder and any arguments of `vyrec.load`, as one argument. Ratios are to the first:

    versions.py flash.gguf "../release target=vulkan gpu_memory=3GB" ". target=cuda gpu_memory=6GB" --prefill 4096

Each runs in a process of its own. Memory must hold them all.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from turns import settle, timed

import vyrec


def serve(path: str, options: dict[str, Any]) -> None:
    """A rival's side. It answers each line of sizes with two speeds, and uses only what every release has."""
    with vyrec.load(path, **options) as model, model.sequence() as sequence:
        print("null", flush=True)
        for seed, prefill, decode in map(json.loads, sys.stdin):
            prompt, answer = (
                np.random.default_rng([seed, n]).integers(model.vocab_size, size=shape).tolist()
                for n, shape in enumerate([(1, prefill), (decode, 1)])
            )
            speeds = [timed(sequence, 0, steps)[0] for steps in (prompt, answer)]
            settle()
            print(json.dumps(speeds), flush=True)


class Rival:
    def __init__(self, stack: ExitStack, text: str, path: str, context: int) -> None:
        folder, *pairs = shlex.split(text)
        options = {name: int(value) if value.isdecimal() else value for name, value in (p.split("=", 1) for p in pairs)}
        command = [sys.executable, __file__, "--serve", path, json.dumps({"context": context} | options)]
        paths = os.pathsep.join(filter(None, [str(Path(folder).resolve()), os.environ.get("PYTHONPATH")]))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self.name = text
        self.process = stack.enter_context(subprocess.Popen(command, env=os.environ | {"PYTHONPATH": paths}, **pipes))

    def answer(self) -> Any:
        return json.loads(self.process.stdout.readline() or sys.exit(f"{self.name} has failed"))

    def speeds(self, *sizes: int) -> list[float]:
        print(json.dumps(sizes), file=self.process.stdin)
        return self.answer()


def bandwidth() -> float:
    from vyrec.runtime.devices import open_device
    from vyrec.targets import describe_cpu
    from vyrec.tools.roofline import measure_peaks

    target = describe_cpu("cpu")
    peaks = measure_peaks(target, open_device(target, None))
    time.sleep(0.1)  # Its workers spin for a while.
    return peaks.bytes_per_second


def main() -> None:
    if sys.argv[1:2] == ["--serve"]:
        return serve(sys.argv[2], json.loads(sys.argv[3]))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("rivals", nargs="+", metavar="RIVAL")
    parser.add_argument("--prefill", type=int, default=512)
    parser.add_argument("--decode", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with ExitStack() as stack:
        rivals = [Rival(stack, text, args.model, max(args.prefill, args.decode)) for text in args.rivals]
        for rival in rivals:
            rival.answer()
        rounds = [[each.speeds(seed, args.prefill, args.decode) for each in rivals] for seed in range(1 + args.rounds)]
        limit = bandwidth()
    for phase, speeds in zip(("prefill", "decode"), np.transpose(rounds[1:], (2, 1, 0)), strict=True):
        for rival, own in zip(rivals, speeds, strict=True):
            ratios = own / speeds[0]
            spread = f"{np.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})"
            print(f"{phase:8}{np.median(own):10,.1f} tokens/s, {spread}  {rival.name}")
    print(f"The CPU reads {limit / 1e9:.1f} GB/s.")


if __name__ == "__main__":
    main()
