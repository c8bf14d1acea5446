"""The routes."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from http import HTTPStatus
from typing import TypeVar

from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from vyrec.server.bodies import Body, ChatBody, CompletionBody
from vyrec.server.chat import chat_choices
from vyrec.server.choices import Choice
from vyrec.server.completions import completion_choices
from vyrec.server.engine import Engine, QueueFull
from vyrec.server.exchange import PATIENCE_SECONDS, Exchange
from vyrec.server.failures import Refusal, refuse
from vyrec.server.middleware import CountResponses, RequireKey
from vyrec.server.settings import Settings
from vyrec.text.generation import LanguageModel

LARGE_BODY = 256 << 10
"""Larger ones are tokenised one at a time, since that takes a hundred times their size in memory."""

SomeBody = TypeVar("SomeBody", bound=Body)


def create_app(model: LanguageModel, engine: Engine, settings: Settings) -> Starlette:
    """An ASGI application for HTTP alone: run it without lifespan events or websockets."""
    card = {"id": settings.name, "object": "model", "created": int(time.time()), "owned_by": "vyrec"}
    card["max_model_len"] = model.context
    large_turn = asyncio.Lock()

    def completing(
        kind: type[SomeBody], prepare: Callable[[LanguageModel, SomeBody], list[Choice]]
    ) -> Callable[[Request], Awaitable[Response]]:
        def exchange_for(content: bytes) -> Exchange:
            body = kind.parsed(content)
            engine.check_room()
            return Exchange(engine, settings.name, body, prepare(model, body))

        async def endpoint(request: Request) -> Response:
            content = await content_of(request, settings.max_body)
            async with large_turn if len(content) > LARGE_BODY else nullcontext():
                return await run_in_threadpool(exchange_for, content)

        return endpoint

    async def models(request: Request) -> Response:
        return JSONResponse({"object": "list", "data": [card]})

    async def one_model(request: Request) -> Response:
        if (name := request.path_params["name"]) != settings.name:
            message = f"There is no model {name!r:.60}. This server has {settings.name!r}."
            raise Refusal(message, "model", "model_not_found", HTTPStatus.NOT_FOUND)
        return JSONResponse(card)

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def metrics(request: Request) -> Response:
        encode, media_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(engine.metrics.registry), media_type=media_type)

    routes = [
        Route("/v1/chat/completions", completing(ChatBody, chat_choices), methods=["POST"]),
        Route("/v1/completions", completing(CompletionBody, completion_choices), methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", one_model),
        Route("/health", health),
        Route("/metrics", metrics),
    ]
    middleware = [Middleware(CountResponses, engine.metrics, frozenset(route.path for route in routes))]
    if settings.api_key:
        middleware.append(Middleware(RequireKey, settings.api_key))
    handlers = dict.fromkeys([Refusal, QueueFull, HTTPException, Exception], refuse)
    return Starlette(routes=routes, middleware=middleware, exception_handlers=handlers)


async def content_of(request: Request, limit: int) -> bytes:
    def check_size(size: int) -> None:
        if size > limit:
            message = f"The body is larger than the limit of {limit:,} bytes (--max-body)."
            raise Refusal(message, None, "request_too_large", HTTPStatus.REQUEST_ENTITY_TOO_LARGE)

    check_size(int(request.headers.get("content-length", 0)))
    content = bytearray()
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            async for piece in request.stream():
                check_size(len(content) + len(piece))
                content += piece
    except (TimeoutError, ClientDisconnect):
        message = f"The whole body did not arrive within {PATIENCE_SECONDS} seconds."
        raise Refusal(message, status=HTTPStatus.REQUEST_TIMEOUT) from None
    return bytes(content)
