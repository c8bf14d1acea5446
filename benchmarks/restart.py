#!/usr/bin/env python3
"""Measure `vyrec serve --cache-dir` from a client's side. Options that are not listed go to the server.

Each round sends one long prompt to a new server with an empty folder, stops that, drops the folder from the page cache,
and sends the prompt to a second server. Its first token must come at least 10 times sooner, and all tokens and
log-probabilities must be the same. The first server writes its files while it answers, so the longest wait between two
tokens shows what that costs a stream. The second then takes a next turn, to show how much that writes.
"""

import argparse
import os
import random
import statistics
import sys
import time
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from serve_client import Client, Json, events, passage, serving

ANSWER, NEXT_TURN, LEAST_GAIN = 32, 100, 10


def streamed(client: Client, prompt: list[int]) -> Json:
    body = {"prompt": prompt, "max_tokens": ANSWER, "ignore_eos": True, "temperature": 0, "logprobs": 5, "stream": True}
    start, times, scores = time.perf_counter(), [], []
    with client.send("/v1/completions", body) as response:
        for event in events(response):
            times.append(time.perf_counter())
            scores += [choice["logprobs"] for choice in event["choices"]]
    gaps = [later - earlier for earlier, later in pairwise(times)]
    return {"first": times[0] - start, "longest": max(gaps), "answer": sum(gaps), "scores": scores}


def files_in(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_size for path in folder.rglob("*.kv")}


def drop_from_page_cache(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(arguments: list[str], count: int, rng: random.Random, parent: str | None) -> Json:
    with TemporaryDirectory(dir=parent) as name:
        folder, arguments = Path(name), [*arguments, "--cache-dir", name]
        with serving(arguments) as client:
            tokens = client.ask("/tokenize", {"prompt": passage(rng, count + NEXT_TURN)})[1]["tokens"]
            cold = streamed(client, tokens[:count])
        for path in (stored := files_in(folder)):
            drop_from_page_cache(path)
        with serving(arguments) as client:
            warm = streamed(client, tokens[:count])
            streamed(client, tokens[: count + NEXT_TURN])
        added = sum(size for path, size in files_in(folder).items() if path not in stored)
    found = {f"{run}_{key}": value for run, each in (("cold", cold), ("warm", warm)) for key, value in each.items()}
    is_same = found.pop("cold_scores") == found.pop("warm_scores")
    return found | {"is_same": is_same, "stored": sum(stored.values()) / 1e6, "added": added / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--tokens", type=int, default=8000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", help="A folder on the disk to measure. Default: that of temporary files.")
    args, options = parser.parse_known_args()
    rng = random.Random(0)
    rounds = [measure([args.source, *options], args.tokens, rng, args.folder) for _ in range(args.rounds)]
    gains = sorted(each["cold_first"] / each["warm_first"] for each in rounds)
    median, is_same = (
        {key: statistics.median(each[key] for each in rounds) for key in rounds[0]},
        all(each["is_same"] for each in rounds),
    )
    print(
        "first token: {cold_first:.2f} s cold, {warm_first:.3f} s after a restart".format(**median)
        + f": {statistics.median(gains):.1f} x ({gains[0]:.1f} to {gains[-1]:.1f})"
    )
    print(f"the answers are {'the same' if is_same else 'DIFFERENT'}")
    print("the answer: {cold_answer:.2f} s while writing, {warm_answer:.2f} s otherwise".format(**median))
    print("its longest wait: {cold_longest:.3f} s while writing, {warm_longest:.3f} s otherwise".format(**median))
    print("on disk: {stored:,.0f} MB, and {added:,.1f} MB of new files after the next turn".format(**median))
    sys.exit(not is_same or statistics.median(gains) < LEAST_GAIN)


if __name__ == "__main__":
    main()
