"""Starts `vyrec serve` on loopback, and sends it requests."""

import json
import random
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPResponse
from pydoc_data.topics import topics
from typing import Any

VYREC = [sys.executable, "-m", "vyrec"]
WORDS = " ".join(topics.values()).split()
Json = dict[str, Any]


def passage(rng: random.Random, words: int) -> str:
    start = rng.randrange(len(WORDS) - words)
    return " ".join(WORDS[start : start + words])


def user(text: str) -> Json:
    return {"role": "user", "content": text}


def assistant(text: str) -> Json:
    return {"role": "assistant", "content": text}


def events(response: HTTPResponse) -> Iterator[Json]:
    return (json.loads(line.removeprefix(b"data: ")) for line in response if line.startswith(b"data: {"))


@dataclass
class Client:
    """Plain HTTP, since it shares the cores with the server."""

    port: int
    server_pid: int
    log: list[str] = field(default_factory=list)
    """What the server has written since it started. It has no line for each request."""

    def connect(self) -> closing[HTTPConnection]:
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=600))

    @contextmanager
    def send(self, path: str, body: Json | bytes | None = None, method: str = "POST") -> Iterator[HTTPResponse]:
        with self.connect() as connection:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body)
            with connection.getresponse() as response:
                yield response

    def ask(self, path: str, body: Json | bytes | None = None, method: str = "POST") -> tuple[int, Json]:
        with self.send(path, body, method) as response:
            return response.status, json.load(response)

    def follow_log(self, lines: Iterable[str]) -> None:
        for line in lines:
            sys.stderr.write(line)
            self.log.append(line)


@contextmanager
def serving(arguments: list[str]) -> Iterator[Client]:
    command = [*VYREC, "serve", *arguments, "--port", "0", "--quiet"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(1) as reader:
        assert server.stderr
        try:
            for line in server.stderr:
                sys.stderr.write(line)
                if address := re.search(r"http://127\.0\.0\.1:(\d+)", line):
                    client = Client(int(address[1]), server.pid)
                    reader.submit(client.follow_log, server.stderr)
                    yield client
                    return
            sys.exit("The server did not start.")
        finally:
            server.terminate()
