"""Why a request gets no answer, and how each API says so."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

from starlette.requests import ClientDisconnect

from vyrec.engine.engine import CacheFull
from vyrec.errors import ContextError, Error, InputError
from vyrec.server.engine_thread import QueueFull

TOO_LONG = "context_length_exceeded"
CLIENT_LEFT = 499
"""As nginx logs it."""
OPENAI_TYPES = {429: "rate_limit_error", 500: "server_error", 503: "server_error"}
ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    503: "api_error",
}
OWN_WORDS = re.compile(r"\S+(?:[A-Za-z_ .,/()-]|\[\d+\]|(?<=[a-z])'(?=s ))*")
"""An error begins with its place. It quotes a request only as Python writes a value, or after a colon."""


class Refusal(Exception):
    def __init__(
        self,
        message: str,
        param: str | None = None,
        code: str | None = None,
        status: int = HTTPStatus.BAD_REQUEST,
        headers: Mapping[str, str] | None = None,
        *,
        cause: str | None = None,
    ) -> None:
        """The log gets `cause` in place of a message that may quote the prompt."""
        super().__init__(message)
        self.param, self.code, self.status, self.headers = param, code, status, headers
        self.cause = cause or message

    @classmethod
    def of(cls, error: Exception) -> "Refusal":
        match error:
            case Refusal():
                return error
            case ClientDisconnect():
                return cls("The client left before it had sent the whole body.", status=CLIENT_LEFT)
            case QueueFull():
                return cls(str(error), None, "queue_full", HTTPStatus.TOO_MANY_REQUESTS, {"Retry-After": "1"})
            case CacheFull():
                return cls("The server's memory cannot hold this request. Make it shorter.", None, TOO_LONG)
            case InputError():  # Such as a schema that no token can follow. Clients would repeat it after a 500.
                return cls(str(error), None, TOO_LONG if isinstance(error, ContextError) else "invalid_value")
        message = str(error) if isinstance(error, Error) else "The server failed. Its log has the cause."
        return cls(message, status=HTTPStatus.INTERNAL_SERVER_ERROR)

    @classmethod
    def quoting(cls, message: str, param: str) -> "Refusal":
        """For an invalid value, of which `message` may show a part."""
        words = found[0] if (found := OWN_WORDS.match(message)) else ""
        return cls(message, param, "invalid_value", cause=message if words == message else f"{words.rstrip()} ...")

    def for_openai(self) -> dict[str, Any]:
        kind = OPENAI_TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def for_anthropic(self) -> dict[str, Any]:
        """Claude Code knows by the first words when to compact its history."""
        message = f"prompt is too long: {self}" if self.code == TOO_LONG else str(self)
        error: dict[str, Any] = {"type": ANTHROPIC_TYPES.get(self.status, "invalid_request_error"), "message": message}
        if self.param == "thread":  # The SDK's tool runner asks for one, and after this sends whole conversations.
            error["details"] = {"error_code": "thread_unsupported_request", "unsupported": ["thread"]}
        return {"type": "error", "error": error}


@contextmanager
def blaming(param: str, private: Path = Path()) -> Iterator[None]:
    """vyrec's errors in this block are the fault of the field `param`. The client is not told the folder `private`."""
    try:
        yield
    except Error as error:
        message = str(error).replace(f"{private}/", "") if private.name else str(error)
        if isinstance(error, ContextError):
            raise Refusal(message, param, TOO_LONG) from None
        raise Refusal.quoting(message, param) from None


@contextmanager
def renaming(params: Mapping[str, str]) -> Iterator[None]:
    """For a request that was translated: refusals in this block name the fields that the client sent."""
    try:
        yield
    except Refusal as refusal:
        refusal.param = params.get(refusal.param or "", refusal.param)
        raise
