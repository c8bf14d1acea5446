#!/usr/bin/env python3
"""Soak `vyrec serve`: eight clients send good, bad and abandoned requests on every API. Other options go to the server.

The server speculates. Its batch, its prefix cache, its disk cache and its store of responses are so small that all
overflow. The time is divided into twelve rounds, and the server is measured at rest after each.

Every answer must be right, and every bad request must get its API's error. Drafts must be accepted, the disk cache must
be read and evict, and requests must be abandoned in the queue and in prefill. The first four rounds warm up. From the
next four to the last four, memory may grow by 16 MB, threads by one for each client, and file descriptors by two.
"""

import argparse
import random
import statistics
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil
from prometheus_client.parser import text_string_to_metric_families
from serve_client import Client, serving
from soak_scenarios import CONTEXT, IN_PREFILL, MAX_BODY, QUEUED, SCENARIOS, Session, left_streaming

CLIENTS, ROUNDS = 8, 12
MOST_GROWTH = {"memory": 16e6, "threads": CLIENTS, "descriptors": 2}
REST_SECONDS = 20
FAILED = "FAILED"
SERVER_FLAGS = {
    "--chat-template": Path(__file__).with_suffix(".jinja"),
    "--context": CONTEXT,
    "--max-body": MAX_BODY,
    "--parallel": CLIENTS // 2,
    "--kept-tokens": 1024,
    "--max-stored": 64 << 10,
}

Outcomes = Counter[tuple[str, str]]
"""By scenario, and by its API or how it went."""


class Sample(NamedTuple):
    memory: int
    threads: int
    descriptors: int
    files: dict[Path, int]
    metrics: Counter[str]


def run_client(session: Session, until: float, seed: str) -> Outcomes:
    rng, outcomes = random.Random(seed), Outcomes()
    while time.monotonic() < until:
        (scenario,) = rng.choices(SCENARIOS, [each.weight for each in SCENARIOS])
        api, name = rng.choice(scenario.apis), scenario.run.__name__
        try:
            if how := scenario.run(session, api, rng):
                outcomes[name, how] += 1
            outcomes[name, api.name] += 1
        except Exception:
            outcomes[name, FAILED] += 1
            print(f"{name} on {api.name}: {traceback.format_exc()}", file=sys.stderr)
    return outcomes


def metrics_of(client: Client) -> Counter[str]:
    """Each is summed over its labels, and also given for each label's value, as `answers_total:error`."""
    with client.send("/metrics", method="GET") as response:
        families = list(text_string_to_metric_families(response.read().decode()))
    totals = Counter[str]()
    for sample in (sample for family in families for sample in family.samples):
        name = sample.name.removeprefix("vyrec_")
        totals.update(
            dict.fromkeys([name, *(f"{name}:{value}" for value in sample.labels.values())], int(sample.value))
        )
    return totals


def in_flight(metrics: Counter[str]) -> int:
    return metrics["requests_running"] + metrics["requests_waiting"]


def sample_at_rest(client: Client, folder: Path) -> Sample:
    deadline = time.monotonic() + REST_SECONDS
    while in_flight(metrics := metrics_of(client)) and time.monotonic() < deadline:
        time.sleep(0.1)
    time.sleep(1)  # For the disk cache's last writes.
    server, files = psutil.Process(client.server_pid), {}
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            files |= {path: path.stat().st_size} if path.is_file() else {}
    return Sample(server.memory_info().rss, server.num_threads(), server.num_fds(), files, metrics)


def growth(samples: list[Sample], name: str) -> float:
    values, third = [getattr(sample, name) for sample in samples], len(samples) // 3
    return float(statistics.median(values[-third:]) - statistics.median(values[third:-third]))


def checks(outcomes: Outcomes, samples: list[Sample], log: list[str], cache_bytes: int) -> dict[str, object]:
    metrics, warm_files, last_files = samples[-1].metrics, samples[ROUNDS // 3].files.keys(), samples[-1].files.keys()
    streams_left = sum(count for (name, _), count in outcomes.items() if name == left_streaming.__name__)
    return {
        "every scenario passed": all(how != FAILED for _, how in outcomes),
        "every scenario ran": {name for name, _ in outcomes} == {each.run.__name__ for each in SCENARIOS},
        "nothing failed in the server": not (metrics["answers_total:error"] or metrics["responses_total:500"]),
        "the server logged nothing": not log,
        "requests were left in the queue and in prefill": {QUEUED, IN_PREFILL} <= {how for _, how in outcomes},
        "abandoned streams were cancelled": metrics["answers_total:cancelled"] >= streams_left,
        "the server came to rest": not any(in_flight(sample.metrics) for sample in samples),
        "drafts were accepted": metrics["accepted_tokens_total"],
        "the disk cache was read": metrics["restored_tokens_total"],
        "the disk cache was written": last_files - warm_files,
        "the disk cache evicted": warm_files - last_files,
        "the disk cache kept to its size": all(sum(sample.files.values()) <= cache_bytes for sample in samples),
        **{f"{name} stayed flat": growth(samples, name) <= most for name, most in MOST_GROWTH.items()},
    }


def print_row(minutes: float, sample: Sample) -> None:
    responses, memory, disk = sample.metrics["responses_total"], sample.memory / 1e6, sum(sample.files.values()) / 1e6
    print(
        f"{minutes:7.1f}{responses:11,}{memory:11.1f}{sample.threads:9}{sample.descriptors:13}{disk:9.1f}", flush=True
    )


def print_totals(outcomes: Outcomes, metrics: Counter[str]) -> None:
    for name in (each.run.__name__ for each in SCENARIOS):
        print(f"{name}:", ", ".join(f"{n:,} {how}" for (own, how), n in sorted(outcomes.items()) if own == name))
    for name, count in sorted(metrics.items()):
        if name.partition(":")[0].endswith("_total") and "/" not in name and not name.startswith("process_"):
            print(f"{name} {count:,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--cache-megabytes", type=int, default=150, help="About 6,000 tokens of the model's KV cache.")
    args, options = parser.parse_known_args()
    outcomes, samples = Outcomes(), []
    with TemporaryDirectory() as folder, ThreadPoolExecutor(CLIENTS) as pool:
        flags = SERVER_FLAGS | {"--cache-dir": folder, "--cache-size": f"{args.cache_megabytes}MB"}
        with serving([args.source, *(f"{flag}={value}" for flag, value in flags.items()), *options]) as client:
            session, start = Session(client), time.monotonic()
            print("minutes  responses  memory MB  threads  descriptors  disk MB")
            for number in range(1, ROUNDS + 1):
                run = partial(run_client, session, start + args.minutes * 60 * number / ROUNDS)
                outcomes += sum(pool.map(run, [f"{number}.{each}" for each in range(CLIENTS)]), Outcomes())
                samples.append(sample_at_rest(client, Path(folder)))
                print_row((time.monotonic() - start) / 60, samples[-1])
    print_totals(outcomes, samples[-1].metrics)
    results = checks(outcomes, samples, client.log, args.cache_megabytes * 10**6)
    for claim, holds in results.items():
        print(f"{'ok' if holds else FAILED:6} {claim}")
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main()
