"""Errors in OpenAI's shape."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse

from vyrec.errors import ContextError, Error
from vyrec.server.engine import QueueFull

TYPES = {429: "rate_limit_error", 500: "server_error"}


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
            case HTTPException():
                return cls(f"{error.detail}.", status=error.status_code, headers=error.headers)
        message = str(error) if isinstance(error, Error) else "The server failed. Its log has the cause."
        return cls(message, status=HTTPStatus.INTERNAL_SERVER_ERROR)

    def body(self) -> dict[str, Any]:
        kind = TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status, self.headers)


async def refuse(request: Request, error: Exception) -> JSONResponse:
    return Refusal.of(error).response()


@contextmanager
def blaming(param: str) -> Iterator[None]:
    """vyrec's errors in this block are the fault of the request's field `param`."""
    try:
        yield
    except Error as error:
        code = "context_length_exceeded" if isinstance(error, ContextError) else "invalid_value"
        raise Refusal(str(error), param, code) from None
