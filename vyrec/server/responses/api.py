"""`/v1/responses`"""

import json
from functools import partial

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from vyrec.server.chat import chat_requests
from vyrec.server.failures import Refusal, renaming
from vyrec.server.fields import Json
from vyrec.server.intake import too_large
from vyrec.server.responses.body import CHAT_PARAMS, ResponseBody
from vyrec.server.responses.items import referred_id
from vyrec.server.responses.store import Store
from vyrec.server.responses.writer import ResponseWriter
from vyrec.server.settings import Settings
from vyrec.server.tokens import chat_tokens
from vyrec.server.writers import written
from vyrec.text.language_model import LanguageModel


class Responses:
    def __init__(self, model: LanguageModel, settings: Settings) -> None:
        self._model, self._settings, self._store = model, settings, Store(settings.max_stored)

    def create(self, body: ResponseBody) -> ResponseWriter:
        items = self._conversation(body)
        with renaming(CHAT_PARAMS):
            chat, targets = body.as_chat(items)
            (request,) = chat_requests(self._model, chat)
        keep = None
        if body.store and self._store.limit:
            keep = partial(self._store.keep, input=[written(item) for item, _ in items])
        head = body.repeated() | {"model": self._settings.name, "store": bool(keep)}
        return ResponseWriter(request, body.stream, head, targets, "reasoning.encrypted_content" in body.include, keep)

    def count(self, body: ResponseBody) -> Json:
        with renaming(CHAT_PARAMS):
            chat, _ = body.as_chat(self._conversation(body))
            return {"object": "response.input_tokens", "input_tokens": len(chat_tokens(self._model, chat))}

    async def stored(self, request: Request) -> Response:
        id = f"resp_{request.path_params['id']}"
        if request.method == "DELETE":
            self._store.delete(id)
            return JSONResponse({"id": id, "object": "response", "deleted": True})
        if request.query_params.get("stream") == "true":
            raise Refusal("A stored response cannot be streamed again.", "stream", "unsupported_parameter")
        return Response(self._store.response(id), media_type="application/json")

    def _conversation(self, body: ResponseBody) -> list[tuple[Json, str]]:
        """The items of earlier responses and of the input, with their places."""
        previous = body.previous_response_id
        placed: list[tuple[Json | str, str]] = []
        placed += ((text, "previous_response_id") for text in (self._store.conversation(previous) if previous else ()))
        for n, given in enumerate(body.input):
            id = referred_id(given, place := f"input[{n}]")
            placed.append((given if id is None else self._store.item(id, place), place))
        # A few ids can stand for a lot of text.
        if sum(len(item) for item, _ in placed if isinstance(item, str)) > self._settings.max_body:
            limit = f"{self._settings.max_body:,} bytes (--max-body)"
            raise too_large(f"The stored items that the request names are larger than the limit of {limit}.")
        return [(json.loads(item) if isinstance(item, str) else item, place) for item, place in placed]
