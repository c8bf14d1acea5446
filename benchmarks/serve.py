#!/usr/bin/env python3
"""Measure `vyrec serve` from a client's side, beside `vyrec bench`. Options that are not listed go to both.

one     One stream's speed from its first token to its last, with OpenAI's default sampling. Each round runs
        `vyrec bench` at the same depth just before. It must reach 90% of that.
eight   The tokens a second of eight streams together, prompts included. At least 2.3 times one stream's.
turns   The wait for the first token after a prompt of 2,000 tokens, and in the next turn. At least 10 times shorter.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from serve_client import VYREC, Client, Json, assistant, events, passage, serving, user

TOKENS, STREAMS, LONG_PROMPT = 128, 8, 2000
TARGETS = {
    "{one:.1f} tokens/s in one stream, {bench:.1f} in vyrec bench": ("one", "bench", 0.9),
    "{eight:.1f} tokens/s in eight streams": ("eight", "one", 2.3),
    "{first:.2f} s to the first token after {prompt:,.0f}, {second:.3f} s in the next turn": ("first", "second", 10),
}
"""For each line of the report: two figures, and the least ratio of them."""


def stream(client: Client, messages: list[Json], tokens: int) -> Json:
    """The text and the usage, and the seconds to the first piece of text and to the end."""
    options = {"max_tokens": tokens, "ignore_eos": True, "stream_options": {"include_usage": True}}
    start, pieces, found = time.perf_counter(), [], {}
    with client.send("/v1/chat/completions", {"messages": messages, "stream": True, **options}) as response:
        for chunk in events(response):
            found["usage"] = chunk["usage"]
            for choice in chunk["choices"]:
                if (text := choice["delta"].get("content")) or choice["finish_reason"]:
                    found.setdefault("first", time.perf_counter() - start)
                    pieces.append(text or "")
    return found | {"text": "".join(pieces), "end": time.perf_counter() - start}


def speeds(client: Client, arguments: list[str], rng: random.Random) -> Json:
    def story(_: int = 0) -> Json:
        return stream(client, [user(f"Tell a long story about {passage(rng, 3)}")], TOKENS)

    depth = story()["usage"]["prompt_tokens"]
    sizes = ["--prefill", "8", "--decode", str(TOKENS), "--depth", str(depth), "--rounds", "1"]
    report = json.loads(subprocess.check_output([*VYREC, "bench", *arguments, *sizes, "--json"]))
    one, start = story(), time.perf_counter()
    with ThreadPoolExecutor(STREAMS) as pool:
        tokens = sum(each["usage"]["completion_tokens"] for each in pool.map(story, range(STREAMS)))
    return {
        "bench": report["decode"]["tokens_per_second"],
        "one": (one["usage"]["completion_tokens"] - 1) / (one["end"] - one["first"]),
        "eight": tokens / (time.perf_counter() - start),
    }


def turns(client: Client, rng: random.Random) -> Json:
    """The probe finds how many words are enough. The text then starts differently, so that nothing is reused."""
    text = passage(rng, LONG_PROMPT // 2)
    while (lacking := LONG_PROMPT - stream(client, [user(text)], 1)["usage"]["prompt_tokens"]) > 0:
        text += " " + passage(rng, lacking // 3 + 1)
    messages = [user(f"Note {rng.random()}: {text}")]
    first = stream(client, messages, 32)
    second = stream(client, [*messages, assistant(first["text"]), user("Now be brief.")], 32)
    return {"prompt": first["usage"]["prompt_tokens"], "first": first["first"], "second": second["first"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--rounds", type=int, default=5)
    args, options = parser.parse_known_args()
    arguments, rng = [args.source, *options], random.Random(0)
    with serving(arguments) as client:
        rounds = [speeds(client, arguments, rng) | turns(client, rng) for _ in range(args.rounds)]
    median = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
    is_met = True
    for line, (above, below, least) in TARGETS.items():
        ratios = sorted(each[above] / each[below] for each in rounds)
        is_met &= statistics.median(ratios) >= least
        print(f"{line.format(**median)}: {statistics.median(ratios):.2f} x ({ratios[0]:.2f} to {ratios[-1]:.2f})")
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
