"""Errors in OpenAI's shape."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse

from vyrec.engine.engine import CacheFull
from vyrec.errors import ContextError, Error, InputError
from vyrec.server.engine_thread import QueueFull

TYPES = {429: "rate_limit_error", 500: "server_error", 503: "server_error"}
ROUTES = "POST to /v1/chat/completions or /v1/completions, or GET /v1/models, /health or /metrics."


class Refusal(Exception):
    def __init__(
        self,
        message: str,
        param: str | None = None,
        code: str | None = None,
        status: int = HTTPStatus.BAD_REQUEST,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.param, self.code, self.status, self.headers = param, code, status, headers

    @classmethod
    def of(cls, error: Exception) -> "Refusal":
        match error:
            case Refusal():
                return error
            case QueueFull():
                return cls(str(error), None, "queue_full", HTTPStatus.TOO_MANY_REQUESTS, {"Retry-After": "1"})
            case CacheFull():
                return cls.blaming(None, CacheFull("The server's memory cannot hold this request. Make it shorter."))
            case InputError():  # Such as a schema that no token can follow. Clients would repeat it after a 500.
                return cls.blaming(None, error)
        message = str(error) if isinstance(error, Error) else "The server failed. Its log has the cause."
        return cls(message, status=HTTPStatus.INTERNAL_SERVER_ERROR)

    @classmethod
    def blaming(cls, param: str | None, error: Error) -> "Refusal":
        return cls(str(error), param, "context_length_exceeded" if isinstance(error, ContextError) else "invalid_value")

    def body(self) -> dict[str, Any]:
        kind = TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status, self.headers)


async def refuse(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.scope['path']!r:.80}. {ROUTES}"
        error = Refusal(message, status=error.status_code, headers=error.headers)
    return Refusal.of(error).response()


@contextmanager
def blaming(param: str, private: Path = Path()) -> Iterator[None]:
    """vyrec's errors in this block are the fault of the field `param`. The client is not told the folder `private`."""
    try:
        yield
    except Error as error:
        refusal = Refusal.blaming(param, error)
        message = str(refusal).replace(f"{private}/", "") if private.name else str(refusal)
        raise Refusal(message, param, refusal.code) from None
