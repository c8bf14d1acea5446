"""What a client of the soak test does. A scenario raises if the server is wrong, and may return how it went."""

import json
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

from serve_client import Client, Json, assistant, events, passage, user
from soak_apis import (
    APIS,
    CHAT,
    CHAT_APIS,
    COMPLETIONS,
    MESSAGES,
    RESPONSES,
    SCHEMA,
    TOOL,
    Api,
    ChatApi,
    Reply,
    Request,
    expect,
)

CONTEXT, MAX_BODY = 2048, 1 << 20
DOCUMENTS = [passage(random.Random(seed), 240) for seed in range(3)]
"""Each is longer than a block of the disk cache."""
TEMPLATE_TOKENS = 32
"""Unrelated prompts share fewer."""
FITTING = [{"city": city} for city in SCHEMA["properties"]["city"]["enum"]]
QUEUED, IN_PREFILL, IN_DECODE = "queued", "in prefill", "in decode"


@dataclass
class Session:
    """The clients share one."""

    client: Client
    first_results: dict[object, object] = field(default_factory=dict)
    long_prompt_seconds: float = 1

    def complete(self, api: Api, request: Request) -> Reply:
        with self.client.send(api.path, api.body(request)) as response:
            expect(response.status == 200, (response.status, b"" if response.status == 200 else response.read()))
            reply = api.streamed(list(events(response))) if request.stream else api.whole(json.load(response))
        expect(0 <= reply.cached_tokens < reply.prompt_tokens, reply)
        least = request.max_tokens if request.options.get("ignore_eos") else 0
        expect(least <= reply.completion_tokens <= request.max_tokens, reply)
        return reply

    def ask(self, path: str, body: Json | None = None, method: str = "POST") -> Json:
        status, reply = self.client.ask(path, body, method)
        expect(status == 200, (status, reply))
        return reply

    def check_repeats(self, key: object, result: object) -> None:
        first = self.first_results.setdefault(key, result)
        expect(first == result, (key, first, result))


def question(rng: random.Random, words: int | None = None, **changes: Any) -> Request:
    text = passage(rng, words or rng.choice([3, 10, 30]))
    request = Request([user(text)], rng.randint(1, 12), stream=rng.random() < 0.5, options={"ignore_eos": True})
    return replace(request, **changes)


def sampled(session: Session, api: Api, rng: random.Random) -> None:
    request = question(rng, logprobs=api is not MESSAGES and rng.random() < 0.5)
    request.options |= rng.choice([{}, {"top_k": 20}, {"top_p": 0.9, "seed": 1}, {"repetition_penalty": 1.2}])
    reply = session.complete(api, request)
    expect(all(value <= 0 for value in reply.logprobs), reply)
    if api in (CHAT, COMPLETIONS):
        expect(len(reply.logprobs) == request.max_tokens * request.logprobs, reply)


def greedy(session: Session, api: Api, rng: random.Random) -> None:
    """One of a few requests on a shared document. Neither API, batch, cache nor drafts may change its answer."""
    number = rng.randrange(4 * len(DOCUMENTS))
    messages, options = (
        question(random.Random(number)).messages,
        {"temperature": 0, "cache_prompt": rng.random() > 0.03},
    )
    request = question(rng, messages=messages, system=DOCUMENTS[number // 4], max_tokens=12, options=options)
    reply = session.complete(api, replace(request, logprobs=api is not MESSAGES and rng.random() < 0.5))
    session.check_repeats((number, api is COMPLETIONS), (reply.text, reply.prompt_tokens, reply.completion_tokens))
    if reply.logprobs:
        session.check_repeats((number, api.name), reply.logprobs)


def repetitive(session: Session, api: Api, rng: random.Random) -> None:
    """Its answer goes on with a list, so lookup drafts."""
    text = " ".join([passage(random.Random(number := rng.randrange(6)), 6)] * 5)
    messages = [user("Repeat this list."), assistant(text)]
    options = {"temperature": 0, "ignore_eos": True} | ({"continue_final_message": True} if api is CHAT else {})
    reply = session.complete(api, question(rng, messages=messages, max_tokens=40, options=options))
    session.check_repeats(("list", number, api is COMPLETIONS), reply.text)


def schema(session: Session, api: Api, rng: random.Random) -> None:
    reply = session.complete(api, question(rng, schema=True, max_tokens=200, options={}))
    expect(json.loads(reply.text) in FITTING, reply)


def tool_round(session: Session, api: ChatApi, rng: random.Random) -> None:
    request = question(rng, tool_choice="required", max_tokens=200, options={})
    reply = session.complete(api, request)
    expect([call.name for call in reply.calls] == [TOOL] and reply.calls[0].arguments in FITTING, reply)
    messages = request.messages + api.tool_round(reply.calls[0], passage(rng, 5))
    later = session.complete(api, replace(request, messages=messages, tool_choice="auto", max_tokens=8))
    expect(later.prompt_tokens > reply.prompt_tokens, (reply, later))


def turns(session: Session, api: Api, rng: random.Random) -> None:
    request, read = question(rng, system=rng.choice(DOCUMENTS)), 0
    for _ in range(3):
        reply = session.complete(api, request)
        expect(reply.prompt_tokens > read, reply)
        read = reply.prompt_tokens
        request.messages += assistant(reply.text), user(passage(rng, 5))


def stored(session: Session, api: Api, rng: random.Random) -> None:
    reply = session.complete(api, request := question(rng))
    expect(api.whole(session.ask(path := f"{api.path}/{reply.id}", method="GET")) == reply, reply)
    follow_up = question(rng)
    follow_up.options["previous_response_id"] = reply.id
    whole = replace(request, messages=[*request.messages, assistant(reply.text), *follow_up.messages])
    count = session.ask(api.count_path, api.fields(whole))[api.count_key]
    expect((later := session.complete(api, follow_up)).prompt_tokens == count, (count, reply, later))
    session.ask(path := f"{api.path}/{later.id}", method="DELETE")
    status, error = session.client.ask(path, method="GET")
    expect(status == 404 and api.is_error(error), (status, error))


def counted(session: Session, api: Api, rng: random.Random) -> None:
    request = question(rng, max_tokens=1)
    counts = session.ask(api.count_path, api.fields(request))
    expect(counts[api.count_key] == (reply := session.complete(api, request)).prompt_tokens, (counts, reply))
    if "tokens" in counts:
        text = session.ask("/detokenize", {"tokens": counts["tokens"]})["prompt"]
        expect(request.messages[0]["content"] in text, text)


def bad(session: Session, api: Api, rng: random.Random) -> None:
    good = api.body(question(rng))
    cases: list[tuple[str, Json | bytes, int]] = [
        (api.path, rng.choice([b"", b"{", b"\xff", b"[]", b"[" * 9999]), 400),
        (api.path, good | rng.choice([{"temperature": -1}, {"stream": "yes"}, {"top_k": 0.5}]), 400),
        (api.path, good | rng.choice([{"mirostat": 2}, {"logit_bias": {"99999999": 1}}]), 400),
        (api.path, good | dict.fromkeys(good.keys() & {"prompt", "messages", "input"}, 5), 400),
        (api.path, api.body(question(rng, 2 * CONTEXT)), 400),
        (api.path, json.dumps(api.body(question(rng, schema=True))).replace('"object"', '"thing"').encode(), 400),
        (api.path, b" " * (MAX_BODY + 1), 413),
        (f"{api.path}/nothing", good, 404),
    ]
    if api is RESPONSES:
        cases.append((api.path, good | {"previous_response_id": f"resp_{rng.getrandbits(64):x}"}, 400))
    path, body, wanted = rng.choice(cases)
    status, reply = session.client.ask(path, body)
    expect(status == wanted and api.is_error(reply) and reply["error"]["message"], (status, reply, body))


def left_uploading(session: Session, api: Api, rng: random.Random) -> None:
    body = json.dumps(api.body(question(rng))).encode().ljust(rng.choice([0, MAX_BODY // 2]))
    with session.client.connect() as connection:
        connection.request("POST", api.path, body[: rng.randrange(len(body))], {"Content-Length": str(len(body))})
        time.sleep(rng.random() / 4)


def left_streaming(session: Session, api: Api, rng: random.Random) -> None:
    with session.client.send(api.path, api.body(question(rng, max_tokens=CONTEXT, stream=True))) as response:
        wanted = rng.randint(5, 10)
        expect(response.status == 200 and len(list(islice(events(response), wanted))) == wanted, response.status)


def left_waiting(session: Session, api: Api, rng: random.Random) -> str:
    """The client leaves at any time and asks again. What is cached by then shows how far the server had come."""
    request = question(rng, 200, system=f"Note {rng.random()}.")
    with session.client.connect() as connection:
        connection.request("POST", api.path, json.dumps(api.body(replace(request, max_tokens=CONTEXT))))
        time.sleep(rng.random() * session.long_prompt_seconds)
    start = time.monotonic()
    reply = session.complete(api, replace(request, max_tokens=1))
    if reply.cached_tokens < TEMPLATE_TOKENS:
        session.long_prompt_seconds = time.monotonic() - start
        return QUEUED
    return IN_PREFILL if reply.cached_tokens < reply.prompt_tokens - 1 else IN_DECODE


class Scenario(NamedTuple):
    run: Callable[[Session, Any, random.Random], str | None]
    weight: int
    apis: Sequence[Api] = APIS


SCENARIOS = [
    Scenario(sampled, 5),
    Scenario(greedy, 5),
    Scenario(repetitive, 2, (COMPLETIONS, CHAT, MESSAGES)),
    Scenario(schema, 2),
    Scenario(tool_round, 2, CHAT_APIS),
    Scenario(turns, 1),
    Scenario(stored, 1, (RESPONSES,)),
    Scenario(counted, 2),
    Scenario(bad, 6),
    Scenario(left_uploading, 2),
    Scenario(left_streaming, 2),
    Scenario(left_waiting, 2),
]
