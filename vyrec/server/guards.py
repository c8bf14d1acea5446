"""Turns requests away before their routes, such as those without the key."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from secrets import compare_digest

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from vyrec.server.error_replies import refused
from vyrec.server.failures import Refusal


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
