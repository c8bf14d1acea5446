"""`/v1/models`, which OpenAI and Anthropic both have."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from vyrec.server.error_replies import is_anthropic
from vyrec.server.failures import Refusal
from vyrec.server.fields import Json


@dataclass
class ModelList:
    name: str
    context: int
    created: int = field(default_factory=lambda: int(time.time()))

    async def all(self, request: Request) -> Response:
        page = {"has_more": False, "first_id": self.name, "last_id": self.name}
        return JSONResponse(
            {"data": [self._card(request)]} | (page if is_anthropic(request.scope) else {"object": "list"})
        )

    async def one(self, request: Request) -> Response:
        if (name := request.path_params["name"]) != self.name:
            message = f"There is no model {name!r:.60}. This server has {self.name!r}."
            raise Refusal(message, "model", "model_not_found", HTTPStatus.NOT_FOUND)
        return JSONResponse(self._card(request))

    def _card(self, request: Request) -> Json:
        if not is_anthropic(request.scope):
            return {
                "id": self.name,
                "object": "model",
                "created": self.created,
                "owned_by": "vyrec",
                "max_model_len": self.context,
            }
        return {
            "id": self.name,
            "type": "model",
            "display_name": self.name,
            "created_at": datetime.fromtimestamp(self.created, UTC).isoformat(),
            "lifecycle": "active",
            "max_input_tokens": self.context,
        }
