"""Runs a request's jobs for as long as its client stays, and sends their answers."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from uuid import uuid4

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from vyrec.server.bodies import Body
from vyrec.server.choices import Choice, Json
from vyrec.server.engine import Engine
from vyrec.server.failures import Refusal
from vyrec.server.jobs import Update

PATIENCE_SECONDS = 60
"""For a client that stops sending or reading. Without a limit it could keep the server from ending."""
KEEP_ALIVE_SECONDS = 10
STREAM_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]


class Exchange(Response):
    """It submits the jobs itself, so that however it ends, they are cancelled."""

    def __init__(self, engine: Engine, name: str, body: Body, choices: list[Choice]) -> None:
        super().__init__()
        self._engine, self._request, self._choices = engine, body, choices
        self._head = {"id": f"{choices[0].id_prefix}-{uuid4().hex}", "created": int(time.time()), "model": name}
        self._updates = asyncio.Queue[tuple[int, Update | Exception]]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        jobs = [choice.job for choice in self._choices]
        for index, job in enumerate(jobs):
            job.deliver = partial(hand_over, asyncio.get_running_loop(), self._updates, index)
        self._engine.submit(jobs)
        answering = asyncio.create_task(
            self._stream(send) if self._request.stream else self._reply(scope, receive, send)
        )
        leaving = asyncio.create_task(disconnection(receive))
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                with suppress(TimeoutError):
                    answering.result()
        finally:
            answering.cancel()
            leaving.cancel()
            for job in jobs:
                self._engine.cancel(job)

    async def _chunks(self) -> AsyncIterator[Json | None]:
        """Of all choices, as they come, and None after each long silence."""
        unfinished = len(self._choices)
        while unfinished:
            try:
                async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                    index, update = await self._updates.get()
            except TimeoutError:
                yield None
                continue
            if isinstance(update, Exception):
                raise Refusal.of(update)
            unfinished -= bool(update.finish_reason)
            for chunk in self._choices[index].push(update):
                yield {"index": index, **chunk}

    async def _reply(self, scope: Scope, receive: Receive, send: Send) -> None:
        async for _ in self._chunks():
            pass
        choices = [{"index": index, **choice.whole()} for index, choice in enumerate(self._choices)]
        reply = self._head | {"object": self._choices[0].whole_object, "choices": choices, "usage": self._usage()}
        await Response(written(reply), media_type="application/json")(scope, receive, send)

    async def _stream(self, send: Send) -> None:
        with_usage = self._request.stream_options.include_usage
        head = self._head | {"object": self._choices[0].chunk_object} | ({"usage": None} if with_usage else {})

        async def write(line: str, more: bool = True) -> None:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await send({"type": "http.response.body", "body": f"{line}\n\n".encode(), "more_body": more})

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
        jobs, n = [choice.job for choice in self._choices], self._request.n
        prompt = sum(len(job.answer.prompt) for job in jobs[::n])
        cached = sum(min(job.cached_tokens for job in jobs[first : first + n]) for first in range(0, len(jobs), n))
        completion = sum(len(job.answer.tokens) for job in jobs)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": cached},
        }


def hand_over(loop: asyncio.AbstractEventLoop, queue: asyncio.Queue, index: int, update: Update | Exception) -> None:
    with suppress(RuntimeError):  # After a forced exit, the loop closes before the last step ends.
        loop.call_soon_threadsafe(queue.put_nowait, (index, update))


async def disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def event(data: Json) -> str:
    return f"data: {written(data)}"


def written(data: Json) -> str:
    """In ASCII: some clients also break lines at U+2028 and U+0085, and a model's JSON may spell half a character."""
    return json.dumps(data, separators=(",", ":"))
