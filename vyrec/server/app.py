"""The routes, and what a request passes before them."""

from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import TypeVar

from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from vyrec.server.allowances import Allowances
from vyrec.server.bodies import Body, ChatBody, CompletionBody
from vyrec.server.chat_completions import chat_choices
from vyrec.server.choices import Choice, ChoicesWriter
from vyrec.server.completions import completion_choices
from vyrec.server.connections import PATIENCE_SECONDS
from vyrec.server.engine_thread import EngineThread, QueueFull
from vyrec.server.error_replies import refuse
from vyrec.server.exchange import Exchange
from vyrec.server.failures import Refusal
from vyrec.server.fields import Fields, Json
from vyrec.server.guards import Guard, without_key
from vyrec.server.intake import Intake
from vyrec.server.messages.api import Messages
from vyrec.server.messages.body import CountBody, MessageBody
from vyrec.server.model_list import ModelList
from vyrec.server.options import AnswerOptions
from vyrec.server.request_log import RecordRequests
from vyrec.server.responses.api import Responses
from vyrec.server.responses.body import ResponseBody
from vyrec.server.settings import Settings
from vyrec.server.tokens import DetokenizeBody, TokenizeBody, detokenized, tokenized
from vyrec.server.web_pages import uninvited_page
from vyrec.server.writers import Writer
from vyrec.text.language_model import LanguageModel

SomeFields = TypeVar("SomeFields", bound=Fields)
SomeOptions = TypeVar("SomeOptions", bound=AnswerOptions)
SomeBody = TypeVar("SomeBody", bound=Body)


def create_app(model: LanguageModel, engine: EngineThread, settings: Settings) -> ASGIApp:
    """An ASGI application for HTTP alone: run it without lifespan events or websockets."""
    routes = routes_of(model, engine, settings)
    handlers = dict.fromkeys([Refusal, QueueFull, HTTPException, ClientDisconnect, Exception], refuse)
    # From the inside out. A page must be able to read a refusal, and its preflight has no key.
    app: ASGIApp = Starlette(routes=routes, exception_handlers=handlers)
    if settings.api_key is not None:
        app = Guard(app, partial(without_key, settings.api_key))
    if settings.cors_origins:
        app = CORSMiddleware(app, settings.cors_origins, ["GET", "POST", "DELETE"], ["*"], allow_private_network=True)
    if settings.api_key is None:
        app = Guard(app, partial(uninvited_page, settings))
    return RecordRequests(app, settings, engine.metrics, {route.path for route in routes})


def routes_of(model: LanguageModel, engine: EngineThread, settings: Settings) -> list[Route]:
    intake, allowances = Intake(settings.max_body), Allowances(settings)

    def post(path: str, kind: type[SomeFields], respond: Callable[[SomeFields], Response]) -> Route:
        """`respond` runs on another thread."""

        async def endpoint(request: Request) -> Response:
            has_ids = kind in (CompletionBody, DetokenizeBody)
            return await intake.take(
                request, PATIENCE_SECONDS, lambda text: respond(kind.parsed(text)), has_ids=has_ids
            )

        return Route(path, endpoint, methods=["POST"])

    def computing(path: str, kind: type[SomeFields], compute: Callable[[SomeFields], Json]) -> Route:
        return post(path, kind, lambda body: JSONResponse(compute(body)))

    def generating(path: str, kind: type[SomeOptions], writer_for: Callable[[SomeOptions], Writer]) -> Route:
        def exchange_for(body: SomeOptions) -> Exchange:
            if failure := engine.failure:
                raise Refusal.of(failure)
            engine.check_room()
            return Exchange(engine, allowances, writer_for(body.under(settings)))

        return post(path, kind, exchange_for)

    def choosing(path: str, kind: type[SomeBody], choices: Callable[[LanguageModel, SomeBody], list[Choice]]) -> Route:
        return generating(path, kind, lambda body: ChoicesWriter(settings.name, body, choices(model, body)))

    async def health(request: Request) -> Response:
        if engine.failure:  # The route needs no key, so it does not tell the cause.
            message = "The model has stopped working. Restart the server; its log has the cause."
            raise Refusal(message, None, "model_failed", HTTPStatus.SERVICE_UNAVAILABLE)
        return JSONResponse({"status": "ok"})

    async def metrics(request: Request) -> Response:
        encode, media_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(engine.metrics.registry), media_type=media_type)

    models = ModelList(settings.name, model.context)
    responses, messages = Responses(model, settings), Messages(model, settings.name)
    return [
        choosing("/v1/chat/completions", ChatBody, chat_choices),
        choosing("/v1/completions", CompletionBody, completion_choices),
        generating("/v1/responses", ResponseBody, responses.create),
        Route("/v1/responses", no_websocket),
        computing("/v1/responses/input_tokens", ResponseBody, responses.count),
        Route("/v1/responses/resp_{id}", responses.stored, methods=["GET", "DELETE"]),
        generating("/v1/messages", MessageBody, messages.create),
        computing("/v1/messages/count_tokens", CountBody, messages.count),
        computing("/tokenize", TokenizeBody, partial(tokenized, model)),
        computing("/detokenize", DetokenizeBody, partial(detokenized, model)),
        Route("/v1/models", models.all),
        Route("/v1/models/{name:path}", models.one),
        Route("/health", health),
        Route("/metrics", metrics),
    ]


async def no_websocket(request: Request) -> Response:
    """Codex turns to HTTP at once after this status, and only after many tries after any other."""
    if request.headers.get("upgrade", "").lower() != "websocket":
        raise HTTPException(HTTPStatus.METHOD_NOT_ALLOWED, headers={"Allow": "POST"})
    raise Refusal("This server has no WebSocket. POST the request instead.", status=HTTPStatus.UPGRADE_REQUIRED)
