"""Runs an HTTP request's completions for as long as its client stays, and sends them."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from uuid import uuid4

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from vyrec.engine.requests import EngineRequest, Update
from vyrec.errors import Error
from vyrec.server.allowances import Allowances
from vyrec.server.bodies import Body
from vyrec.server.choices import Choice, Json
from vyrec.server.engine_thread import EngineThread, QueueFull
from vyrec.server.failures import Refusal

PIECE_BYTES = 64 << 10
KEEP_ALIVE_SECONDS = 10
STREAM_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]


class Exchange(Response):
    """It submits the requests itself, so that however it ends, they are cancelled."""

    def __init__(
        self, engine: EngineThread, allowances: Allowances, name: str, body: Body, choices: list[Choice]
    ) -> None:
        super().__init__()
        self._engine, self._allowances, self._choices = engine, allowances, choices
        # The body itself may be megabytes that no completion needs.
        self._streams, self._with_usage, self._n = body.stream, body.stream_options.include_usage, body.n
        self._is_over = False
        self._head = {"id": f"{choices[0].id_prefix}-{uuid4().hex}", "created": int(time.time()), "model": name}
        self._updates = asyncio.Queue[tuple[int, Update | Exception]]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        requests = [choice.request for choice in self._choices]
        for index, request in enumerate(requests):
            request.deliver = partial(hand_over, asyncio.get_running_loop(), self._receive, index)
        tasks: list[asyncio.Task[None]] = []
        try:
            self._submit(requests)
            answering = asyncio.create_task(self._stream(send) if self._streams else self._reply(send))
            tasks += answering, asyncio.create_task(disconnection(receive))
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                answering.result()
        finally:
            for task in tasks:
                task.cancel()
            self._cancel()
            self._allowances.release(self)

    def _submit(self, requests: list[EngineRequest]) -> None:
        scored = (logprobs_in(request, len(request.completion.prompt)) for request in requests if request.scores_prompt)
        try:
            self._allowances.take_completions(self, len(requests))
            self._allowances.take_logprobs(self, sum(scored))
            self._engine.submit(requests)
        except Error as error:
            raise Refusal.of(error) from None

    def _cancel(self) -> None:
        self._is_over = True
        for choice in self._choices:
            self._engine.cancel(choice.request)
            # A cycle would keep the reply until the next garbage collection.
            choice.request.deliver = lambda update: None

    def _receive(self, index: int, update: Update | Exception) -> None:
        if self._is_over:
            return
        if isinstance(update, Update) and update.scores:
            try:
                self._allowances.take_logprobs(self, logprobs_in(self._choices[index].request, len(update.scores)))
            except (Refusal, QueueFull) as error:
                update = error
                self._cancel()
        self._updates.put_nowait((index, update))

    async def _chunks(self) -> AsyncIterator[Json | None]:
        """Of all choices, as they come, and None after each long silence. Tokens that are held back are silence."""
        unfinished, now = len(self._choices), asyncio.get_running_loop().time
        spoke = now()
        while unfinished:
            try:
                async with asyncio.timeout_at(spoke + KEEP_ALIVE_SECONDS):
                    index, update = await self._updates.get()
            except TimeoutError:
                yield None
                spoke = now()
                continue
            if isinstance(update, Exception):
                raise Refusal.of(update)
            unfinished -= bool(update.finish_reason)
            for chunk in self._choices[index].push(update):
                yield {"index": index, **chunk}
                spoke = now()

    async def _reply(self, send: Send) -> None:
        async for _ in self._chunks():
            pass
        choices = [{"index": index, **choice.whole()} for index, choice in enumerate(self._choices)]
        reply = self._head | {"object": self._choices[0].whole_object, "choices": choices, "usage": self._usage()}
        text = written(reply)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(text))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send_text(send, text, more=False)

    async def _stream(self, send: Send) -> None:
        with_usage = self._with_usage
        head = self._head | {"object": self._choices[0].chunk_object} | ({"usage": None} if with_usage else {})

        async def write(line: str, more: bool = True) -> None:
            await send_text(send, f"{line}\n\n", more)

        await send({"type": "http.response.start", "status": 200, "headers": STREAM_HEADERS})
        for index, choice in enumerate(self._choices):
            for opening in choice.opening():
                await write(event(head | {"choices": [{"index": index, **opening}]}))
        try:
            async for chunk in self._chunks():
                await write(": waiting" if chunk is None else event(head | {"choices": [chunk]}))
            if with_usage:
                await write(event(head | {"choices": [], "usage": self._usage()}))
        except Refusal as refusal:
            await write(event(refusal.body()))
        await write("data: [DONE]", more=False)

    def _usage(self) -> Json:
        """A prompt counts once, however many choices it has."""
        requests, n = [choice.request for choice in self._choices], self._n
        prompt = sum(len(request.completion.prompt) for request in requests[::n])
        cached = sum(
            min(request.cached_tokens for request in requests[first : first + n])
            for first in range(0, len(requests), n)
        )
        generated = sum(len(request.completion.tokens) for request in requests)
        usage: Json = {
            "prompt_tokens": prompt,
            "completion_tokens": generated,
            "total_tokens": prompt + generated,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        if predicted := sum(len(request.prediction) for request in requests):
            accepted = sum(request.counts.predicted for request in requests)
            usage["completion_tokens_details"] = {
                "accepted_prediction_tokens": accepted,
                "rejected_prediction_tokens": predicted - accepted,
            }
        return usage


def logprobs_in(request: EngineRequest, tokens: int) -> int:
    return tokens * (1 + (request.alternatives or 0))


def hand_over(
    loop: asyncio.AbstractEventLoop,
    receive: Callable[[int, Update | Exception], None],
    index: int,
    update: Update | Exception,
) -> None:
    with suppress(RuntimeError):  # After a forced exit, the loop closes before the last step ends.
        loop.call_soon_threadsafe(receive, index, update)


async def send_text(send: Send, text: str, more: bool) -> None:
    """In pieces, each of which waits for the client to read, so that the connection holds little of it."""
    for start in range(0, len(text), PIECE_BYTES):
        piece, is_last = text[start : start + PIECE_BYTES].encode(), start + PIECE_BYTES >= len(text)
        await send({"type": "http.response.body", "body": piece, "more_body": more or not is_last})


async def disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def event(data: Json) -> str:
    return f"data: {written(data)}"


def written(data: Json) -> str:
    """In ASCII: some clients also break lines at U+2028 and U+0085, and a model's JSON may spell half a character."""
    return json.dumps(data, separators=(",", ":"))
