"""What every request passes before its route."""

import os
from dataclasses import dataclass
from http import HTTPStatus
from secrets import compare_digest

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vyrec.server.failures import Refusal
from vyrec.server.metrics import Metrics


@dataclass
class RequireKey:
    app: ASGIApp
    key: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
        has_key = scheme.lower() == "bearer" and compare_digest(key.strip().encode("latin-1"), os.fsencode(self.key))
        if has_key or scope["path"] == "/health":
            await self.app(scope, receive, send)
            return
        message = "The API key is missing or wrong. Send the server's --api-key as `Authorization: Bearer KEY`."
        refusal = Refusal(message, None, "invalid_api_key", HTTPStatus.UNAUTHORIZED, {"WWW-Authenticate": "Bearer"})
        await refusal.response()(scope, receive, send)


@dataclass
class CountResponses:
    app: ASGIApp
    metrics: Metrics
    routes: frozenset[str]
    """Other paths share a label, so that clients cannot add series."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = scope["path"] if scope["path"] in self.routes else "other"
                self.metrics.responses.labels(route, int(message["status"])).inc()
            await send(message)

        await self.app(scope, receive, counting)
