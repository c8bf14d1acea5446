#!/usr/bin/env python3
"""Print what `vyrec plan` forecasts beside what `vyrec bench` measures, in tokens a second.

Each RUN is a source with any options that both commands take, as one argument:

    forecast.py flash.gguf "flash.gguf --target cuda --gpu-memory 6GB --prefill 4096"
"""

import argparse
import json
import shlex
import subprocess
import sys
from typing import Any

TOLERANCE = 0.25


def vyrec(*arguments: str) -> dict[str, Any]:
    done = subprocess.run([sys.executable, "-m", "vyrec", *arguments, "--json"], stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"vyrec {shlex.join(arguments)} failed.")
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", metavar="RUN")
    parser.add_argument("--rounds", default="3")
    args, misses = parser.parse_args(), 0
    print("| Run | Work | Forecast | Measured | Ratio | Bound |\n|---|---|---|---|---|---|")
    for run in args.runs:
        plan = vyrec("plan", *shlex.split(run))
        if plan["forecast"] is None:
            sys.exit(f"There is no forecast for {run}: `vyrec plan` says why.")
        report = vyrec("bench", *shlex.split(run), "--rounds", args.rounds)
        for work in ("prefill", "decode"):
            planned, measured = (each[work]["tokens_per_second"] for each in (plan["forecast"], report))
            misses += abs(planned / measured - 1) > TOLERANCE
            cells = f"{planned:,.1f}", f"{measured:,.1f}", f"{planned / measured:.2f}", plan["forecast"][work]["bound"]
            print("|", " | ".join((f"`{run}`", work, *cells)), "|", flush=True)
    if misses:
        sys.exit(f"{misses} of the forecasts are off by over {TOLERANCE:.0%}.")


if __name__ == "__main__":
    main()
