"""Who may use the server, and the response that the others get."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from secrets import compare_digest

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from vyrec.server.failures import Refusal
from vyrec.server.request_log import log_entry


def is_anthropic(scope: Scope) -> bool:
    """Both APIs have /v1/models."""
    path = scope["path"]
    return path.startswith("/v1/messages") or (
        path.startswith("/v1/models") and "anthropic-version" in Headers(scope=scope)
    )


def refused(scope: Scope, refusal: Refusal) -> Response:
    log_entry(scope).refusal = refusal
    body = refusal.for_anthropic() if is_anthropic(scope) else refusal.for_openai()
    return JSONResponse(body, refusal.status, refusal.headers)


@dataclass
class Guard:
    app: ASGIApp
    objection: Callable[[Scope], Refusal | None]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self.objection(scope)
        await (refused(scope, refusal) if refusal else self.app)(scope, receive, send)


def without_key(key: str, scope: Scope) -> Refusal | None:
    headers = Headers(scope=scope)
    scheme, _, token = headers.get("authorization", "").partition(" ")
    given = (token if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
    if scope["path"] == "/health" or any(
        compare_digest(each.strip().encode("latin-1"), os.fsencode(key)) for each in given
    ):
        return None
    cure = "Send the server's --api-key as `Authorization: Bearer KEY` or `x-api-key: KEY`."
    headers_back = {"WWW-Authenticate": "Bearer"}
    return Refusal(
        f"The API key is missing or wrong. {cure}", None, "invalid_api_key", HTTPStatus.UNAUTHORIZED, headers_back
    )
