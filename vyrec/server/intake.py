"""Reads and parses the bodies of requests, in bounded memory however many arrive at once."""

import asyncio
import re
from collections.abc import Callable
from contextlib import AsyncExitStack
from http import HTTPStatus
from itertools import islice
from typing import TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from vyrec.server.engine_thread import QueueFull
from vyrec.server.failures import Refusal

SMALL_BODY, LARGE_BODY = 32 << 10, 256 << 10
LARGE_BODIES_HELD = 8
"""Further ones wait in their sockets."""
MOST_VALUES = 1 << 18
HEAVY_VALUE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[{]', re.DOTALL)
"""A string, a key, a list or an object. Parsed or refused, each takes far more memory than its text."""
ANY_VALUE = re.compile(HEAVY_VALUE.pattern + rb"|[\w.+-]++", re.DOTALL)

Result = TypeVar("Result")


class Intake:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._large_places = asyncio.Semaphore(LARGE_BODIES_HELD)
        # Parsing and tokenising take up to a hundred times a body's size in memory.
        self._medium_turns, self._large_turn = asyncio.Semaphore(2), asyncio.Semaphore(1)

    async def take(
        self, request: Request, seconds: float, parse: Callable[[bytes], Result], *, has_ids: bool
    ) -> Result:
        """The body has `seconds` to arrive. `parse` gets it on another thread. Token ids do not count as values."""
        async with AsyncExitStack() as held:
            content = await self._read(request, seconds, held)
            if len(content) > SMALL_BODY:
                await held.enter_async_context(self._large_turn if len(content) > LARGE_BODY else self._medium_turns)
            outcome = await run_in_threadpool(parsed, content, parse, HEAVY_VALUE if has_ids else ANY_VALUE)
        if isinstance(outcome, Refusal):
            del content
            raise outcome
        return outcome

    async def _read(self, request: Request, seconds: float, held: AsyncExitStack) -> bytes:
        self._check_size(int(request.headers.get("content-length", 0)))
        content, is_queued = bytearray(), False
        try:
            async with asyncio.timeout(seconds):
                async for piece in request.stream():
                    self._check_size(len(content) + len(piece))
                    if is_queued := len(content) <= LARGE_BODY < len(content) + len(piece):
                        await held.enter_async_context(self._large_places)
                        is_queued = False
                    content += piece
            return bytes(content)
        except TimeoutError:
            if is_queued:
                raise QueueFull("Too many large requests are arriving. Try again in a moment.") from None
            message = f"The whole body did not arrive within {seconds} seconds."
            raise Refusal(message, status=HTTPStatus.REQUEST_TIMEOUT) from None
        finally:
            content.clear()  # An error's traceback would keep it.

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise too_large(f"The body is larger than the limit of {self._limit:,} bytes (--max-body).")


def parsed(content: bytes, parse: Callable[[bytes], Result], value: re.Pattern[bytes]) -> Result | Refusal:
    """A refusal comes back bare: its traceback would keep all that was parsed until the next garbage collection."""
    try:
        if next(islice(value.finditer(content), MOST_VALUES, None), None):
            raise too_large(f"The body has more than {MOST_VALUES:,} JSON values. Send fewer.")
        return parse(content)
    except (Refusal, QueueFull) as error:
        refusal = Refusal.of(error)
        refusal.__context__ = refusal.__cause__ = None
        return refusal.with_traceback(None)


def too_large(message: str) -> Refusal:
    return Refusal(message, None, "request_too_large", HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
