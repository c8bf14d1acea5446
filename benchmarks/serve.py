#!/usr/bin/env python3
"""Measure `vyrec serve` from a client's side, beside `vyrec bench`. Options that are not listed go to both.

one     One stream's speed from its first token to its last, with OpenAI's default sampling. Each round runs
        `vyrec bench` at the same depth just before. It must reach 90% of that.
eight   The tokens a second of eight streams together, prompts included. At least 2.3 times one stream's.
turns   The wait for the first token after a prompt of 2,000 tokens, and in the next turn. At least 10 times shorter.
mixed   Requests of all kinds from eight clients, some of them bad and some abandoned. No good one may fail, and the
        server's memory may grow by 16 MB over the second half.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPResponse
from pydoc_data.topics import topics
from typing import Any

import psutil

VYREC = [sys.executable, "-m", "vyrec"]
WORDS = " ".join(topics.values()).split()
TOKENS, STREAMS, LONG_PROMPT = 128, 8, 2000
GROWTH_ALLOWANCE = 16e6
KEPT_TOKENS = 4096
"""Few enough that the first half of the mixed requests fills them."""
SCHEMA = {
    "type": "object",
    "properties": {"good": {"type": "boolean"}},
    "required": ["good"],
    "additionalProperties": False,
}
Json = dict[str, Any]


def passage(rng: random.Random, words: int) -> str:
    start = rng.randrange(len(WORDS) - words)
    return " ".join(WORDS[start : start + words])


def user(text: str) -> Json:
    return {"role": "user", "content": text}


class Client:
    """Plain HTTP, since it shares the cores with the server."""

    def __init__(self, port: int) -> None:
        self.port = port

    @contextmanager
    def post(self, body: Json | bytes, route: str = "chat/completions") -> Iterator[HTTPResponse]:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=600)) as connection:
            connection.request("POST", f"/v1/{route}", body if isinstance(body, bytes) else json.dumps(body))
            yield connection.getresponse()

    def ask(self, body: Json | bytes, route: str = "chat/completions") -> tuple[int, Json]:
        with self.post(body, route) as response:
            return response.status, json.load(response)

    def stream(self, messages: list[Json], tokens: int, leave_after: int | None = None) -> Json:
        """The text and the usage, and the seconds to the first piece of text and to the end."""
        options = {"max_tokens": tokens, "ignore_eos": True, "stream_options": {"include_usage": True}}
        start, pieces, found = time.perf_counter(), [], {}
        with self.post({"messages": messages, "stream": True, **options}) as response:
            for line in response:
                if line.startswith(b"data: {"):
                    chunk = json.loads(line[6:])
                    found["usage"] = chunk["usage"]
                    for choice in chunk["choices"]:
                        if (text := choice["delta"].get("content")) or choice["finish_reason"]:
                            found.setdefault("first", time.perf_counter() - start)
                            pieces.append(text or "")
                if len(pieces) == leave_after:
                    break
        return found | {"text": "".join(pieces), "end": time.perf_counter() - start}


@contextmanager
def serving(arguments: list[str]) -> Iterator[tuple[Client, psutil.Process]]:
    command = [*VYREC, "serve", *arguments, "--port", "0", "--kept-tokens", str(KEPT_TOKENS)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(1) as reader:
        assert server.stderr
        try:
            for line in server.stderr:
                sys.stderr.write(line)
                if address := re.search(r"http://127\.0\.0\.1:(\d+)", line):
                    reader.submit(sys.stderr.writelines, (line for line in server.stderr if " 200 " not in line))
                    yield Client(int(address[1])), psutil.Process(server.pid)
                    return
            sys.exit("The server did not start.")
        finally:
            server.terminate()


def speeds(client: Client, arguments: list[str], rng: random.Random) -> Json:
    def story(_: int = 0) -> Json:
        return client.stream([user(f"Tell a long story about {passage(rng, 3)}")], TOKENS)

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
    while (lacking := LONG_PROMPT - client.stream([user(text)], 1)["usage"]["prompt_tokens"]) > 0:
        text += " " + passage(rng, lacking // 3 + 1)
    messages = [user(f"Note {rng.random()}: {text}")]
    first = client.stream(messages, 32)
    second = client.stream([*messages, {"role": "assistant", "content": first["text"]}, user("Now be brief.")], 32)
    return {"prompt": first["usage"]["prompt_tokens"], "first": first["first"], "second": second["first"]}


def mixed_request(client: Client, seed: int) -> tuple[str, bool]:
    """Its kind, and whether it got what it should."""
    rng = random.Random(seed)
    text, tokens = passage(rng, rng.choice([3, 10, 40])), rng.randint(1, 12)
    chat = {"messages": [user(text)], "max_tokens": tokens, "ignore_eos": True}
    bad_bodies = [b"{", b"\xff", b"[" * 9999, chat | {"temperature": -1}, chat | {"messages": []}, chat | {"x": 1}]
    match kind := rng.choice(["chat", "stream", "completion", "schema", "abandoned", "bad"]):
        case "stream":
            return kind, client.stream([user(text)], tokens)["usage"]["completion_tokens"] == tokens
        case "abandoned":
            return kind, not client.stream([user(text)], 500, leave_after=rng.randint(0, 3)).get("usage")
        case "bad":
            status, reply = client.ask(rng.choice(bad_bodies))
            return kind, status == 400 and bool(reply["error"]["message"])
        case "schema":
            format = {"type": "json_schema", "json_schema": {"name": "verdict", "schema": SCHEMA}}
            status, reply = client.ask({"messages": [user(text)], "max_tokens": 200, "response_format": format})
            return kind, status == 200 and list(json.loads(reply["choices"][0]["message"]["content"])) == ["good"]
        case "completion":
            body = {"prompt": text, "max_tokens": tokens, "ignore_eos": True, "logprobs": 2}
            status, reply = client.ask(body, "completions")
        case _:
            status, reply = client.ask(chat)
    return kind, status == 200 and reply["usage"]["completion_tokens"] == tokens


def mixed(client: Client, server: psutil.Process, count: int) -> Json:
    outcomes, resident = Counter[tuple[str, bool]](), []
    with ThreadPoolExecutor(STREAMS) as pool:
        for quarter in range(4):
            outcomes.update(pool.map(lambda seed: mixed_request(client, seed), range(quarter, count, 4)))
            resident.append(server.memory_info().rss)
    return {"failed": {kind: n for (kind, is_right), n in outcomes.items() if not is_right}, "resident": resident}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=1000)
    args, options = parser.parse_known_args()
    arguments, rng = [args.source, *options], random.Random(0)
    with serving(arguments) as (client, server):
        rounds = [speeds(client, arguments, rng) | turns(client, rng) for _ in range(args.rounds)]
        found = mixed(client, server, args.requests)
    median = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
    lines = {
        ("one", "bench", 0.9): "{one:.1f} tokens/s in one stream, {bench:.1f} in vyrec bench",
        ("eight", "one", 2.3): "{eight:.1f} tokens/s in eight streams",
        (
            "first",
            "second",
            10,
        ): "{first:.2f} s to the first token after {prompt:,.0f}, {second:.3f} s in the next turn",
    }
    is_met = not found["failed"] and found["resident"][3] - found["resident"][1] <= GROWTH_ALLOWANCE
    for (above, below, least), line in lines.items():
        ratios = sorted(each[above] / each[below] for each in rounds)
        is_met &= statistics.median(ratios) >= least
        print(f"{line.format(**median)}: {statistics.median(ratios):.2f} x ({ratios[0]:.2f} to {ratios[-1]:.2f})")
    sizes = ", ".join(f"{size / 1e6:,.0f}" for size in found["resident"])
    print(f"{args.requests:,} mixed requests: failed {found['failed'] or 'none'}; {sizes} MB after each quarter")
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
