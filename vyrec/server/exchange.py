"""Runs an HTTP request's completions for as long as its client stays, and sends them."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from vyrec.engine.requests import EngineRequest, Update
from vyrec.errors import Error
from vyrec.server.allowances import Allowances
from vyrec.server.engine_thread import EngineThread, QueueFull
from vyrec.server.failures import Refusal
from vyrec.server.fields import Json
from vyrec.server.request_log import LogEntry, log_entry
from vyrec.server.writers import Writer, written

PIECE_BYTES = 64 << 10
KEEP_ALIVE_SECONDS = 10
STREAM_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]


class Exchange(Response):
    """It submits the requests itself, so that however it ends, they are cancelled."""

    def __init__(self, engine: EngineThread, allowances: Allowances, writer: Writer) -> None:
        super().__init__()
        self._engine, self._allowances, self._writer = engine, allowances, writer
        self._is_over = False
        self._updates = asyncio.Queue[tuple[int, Update | Exception]]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        requests, entry = self._writer.requests, log_entry(scope)
        for index, request in enumerate(requests):
            request.deliver = partial(hand_over, asyncio.get_running_loop(), partial(self._receive, entry), index)
        tasks: list[asyncio.Task[None]] = []
        try:
            self._submit(requests)
            entry.requests, entry.submitted = requests, monotonic()
            answering = asyncio.create_task((self._stream if self._writer.streams else self._reply)(send, entry))
            tasks += answering, asyncio.create_task(disconnection(receive))
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                answering.result()
        finally:
            for task in tasks:
                task.cancel()
            self._cancel()
            self._allowances.release(self)
            entry.usage = self._writer.usage() if entry.requests else None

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
        for request in self._writer.requests:
            self._engine.cancel(request)
            # A cycle would keep the reply until the next garbage collection.
            request.deliver = lambda update: None

    def _receive(self, entry: LogEntry, index: int, update: Update | Exception) -> None:
        if self._is_over:
            return
        if isinstance(update, Update):
            entry.last_token = monotonic()
            entry.first_token = entry.first_token or entry.last_token
        if isinstance(update, Update) and update.scores:
            try:
                self._allowances.take_logprobs(self, logprobs_in(self._writer.requests[index], len(update.scores)))
            except (Refusal, QueueFull) as error:
                update = error
                self._cancel()
        self._updates.put_nowait((index, update))

    async def _events(self, entry: LogEntry) -> AsyncIterator[Json | None]:
        """Of all completions, as they come, and None after each long silence. Tokens that are held back are silence."""
        now = asyncio.get_running_loop().time
        spoke = now()
        while len(entry.endings) < len(self._writer.requests):
            try:
                async with asyncio.timeout_at(spoke + KEEP_ALIVE_SECONDS):
                    index, update = await self._updates.get()
            except TimeoutError:
                yield None
                spoke = now()
                continue
            if isinstance(update, Exception):
                raise Refusal.of(update)
            if update.finish_reason:
                entry.endings.append(update.finish_reason)
            for event in self._writer.push(index, update):
                yield event
                spoke = now()

    async def _reply(self, send: Send, entry: LogEntry) -> None:
        async for _ in self._events(entry):
            pass
        text = written(self._writer.whole())
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(text))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send_text(send, text, more=False)

    async def _stream(self, send: Send, entry: LogEntry) -> None:
        writer = self._writer
        await send({"type": "http.response.start", "status": 200, "headers": STREAM_HEADERS})
        await send_text(send, "".join(map(writer.framed, writer.opening())), more=True)
        try:
            async for event in self._events(entry):
                await send_text(send, writer.keep_alive() if event is None else writer.framed(event), more=True)
            last = writer.closing()
        except Refusal as refusal:
            entry.refusal, last = refusal, writer.failure(refusal)
        await send_text(send, "".join(map(writer.framed, last)) + writer.end_mark, more=False)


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
