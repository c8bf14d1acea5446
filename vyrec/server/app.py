"""The routes."""

import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TypeVar

from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from vyrec.server.allowances import Allowances
from vyrec.server.bodies import Body, ChatBody, CompletionBody
from vyrec.server.chat import chat_choices
from vyrec.server.choices import Choice
from vyrec.server.completions import completion_choices
from vyrec.server.connections import PATIENCE_SECONDS
from vyrec.server.engine_thread import EngineThread, QueueFull
from vyrec.server.exchange import Exchange
from vyrec.server.failures import Refusal, refuse
from vyrec.server.intake import Intake
from vyrec.server.middleware import CountResponses, RequireKey
from vyrec.server.settings import Settings
from vyrec.text.language_model import LanguageModel

SomeBody = TypeVar("SomeBody", bound=Body)


def create_app(model: LanguageModel, engine: EngineThread, settings: Settings) -> Starlette:
    """An ASGI application for HTTP alone: run it without lifespan events or websockets."""
    card = {"id": settings.name, "object": "model", "created": int(time.time()), "owned_by": "vyrec"}
    card["max_model_len"] = model.context
    intake, allowances = Intake(settings.max_body), Allowances(settings)

    def completing(
        kind: type[SomeBody], prepare: Callable[[LanguageModel, SomeBody], list[Choice]]
    ) -> Callable[[Request], Awaitable[Response]]:
        def exchange_for(content: bytes) -> Exchange:
            body = kind.parsed(content)
            engine.check_room()
            return Exchange(engine, allowances, settings.name, body, prepare(model, body))

        async def endpoint(request: Request) -> Response:
            if failure := engine.failure:
                raise Refusal.of(failure)
            return await intake.take(request, PATIENCE_SECONDS, exchange_for, has_ids=kind is CompletionBody)

        return endpoint

    async def models(request: Request) -> Response:
        return JSONResponse({"object": "list", "data": [card]})

    async def one_model(request: Request) -> Response:
        if (name := request.path_params["name"]) != settings.name:
            message = f"There is no model {name!r:.60}. This server has {settings.name!r}."
            raise Refusal(message, "model", "model_not_found", HTTPStatus.NOT_FOUND)
        return JSONResponse(card)

    async def health(request: Request) -> Response:
        if engine.failure:  # The route needs no key, so it does not tell the cause.
            message = "The model has stopped working. Restart the server; its log has the cause."
            raise Refusal(message, None, "model_failed", HTTPStatus.SERVICE_UNAVAILABLE)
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
    if settings.api_key is not None:
        middleware.append(Middleware(RequireKey, settings.api_key))
    handlers = dict.fromkeys([Refusal, QueueFull, HTTPException, Exception], refuse)
    return Starlette(routes=routes, middleware=middleware, exception_handlers=handlers)
