"""Replies to a request that is refused, in the shape of its API."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Scope

from vyrec.server.failures import Refusal
from vyrec.server.request_log import log_entry

MAIN_ROUTES = "POST to /v1/chat/completions, /v1/completions, /v1/responses or /v1/messages, or GET /v1/models."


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


async def refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method:.16} {request.scope['path']!r:.80}. {MAIN_ROUTES}"
        error = Refusal(message, status=error.status_code, headers=error.headers)
    return refused(request.scope, Refusal.of(error))
