"""Keeps responses in memory, for requests that name them or their items."""

from collections import OrderedDict
from http import HTTPStatus
from threading import Lock
from typing import NamedTuple

from vyrec.server.failures import Refusal
from vyrec.server.fields import Json
from vyrec.server.writers import written

OVERHEAD = 256
"""The bytes that a text takes beside its characters."""


class Stored(NamedTuple):
    """As JSON text, whose size is known."""

    response: str
    input: list[str]
    """With that of all the responses before it, so that it outlives them."""
    items: dict[str, str]
    """Its output again, by id, so that a reference costs no more than its item."""

    @property
    def size(self) -> int:
        return sum(OVERHEAD + len(text) for text in (self.response, *self.input, *self.items.values()))


class Store:
    """Beyond `limit` bytes, it forgets those that were used least recently. Any thread may use it."""

    def __init__(self, limit: int) -> None:
        self.limit, self._size, self._lock = limit, 0, Lock()
        self._entries = OrderedDict[str, Stored]()
        self._owners: dict[str, str] = {}
        """The response of each output item."""

    def keep(self, response: Json, input: list[str]) -> None:
        entry = Stored(written(response), input, {item["id"]: written(item) for item in response["output"]})
        if entry.size > self.limit:
            return
        with self._lock:
            self._entries[response["id"]] = entry
            self._owners.update((item, response["id"]) for item in entry.items)
            self._size += entry.size
            while self._size > self.limit:
                self._drop(next(iter(self._entries)))

    def response(self, id: str) -> str:
        with self._lock:
            return self._used(id, missing("response", id, None, "not_found")).response

    def delete(self, id: str) -> None:
        with self._lock:
            self._used(id, missing("response", id, None, "not_found"))
            self._drop(id)

    def conversation(self, id: str) -> list[str]:
        """All items through that response's output."""
        refusal = missing("response", id, "previous_response_id", "previous_response_not_found", HTTPStatus.BAD_REQUEST)
        with self._lock:
            entry = self._used(id, refusal)
        return [*entry.input, *entry.items.values()]

    def item(self, id: str, place: str) -> str:
        with self._lock:
            entry = self._used(self._owners.get(id, ""), missing("item", id, place, "not_found"))
        return entry.items[id]

    def _used(self, id: str, refusal: Refusal) -> Stored:
        if id not in self._entries:
            raise refusal
        self._entries.move_to_end(id)
        return self._entries[id]

    def _drop(self, id: str) -> None:
        entry = self._entries.pop(id)
        self._size -= entry.size
        for item in entry.items:
            del self._owners[item]


def missing(kind: str, id: str, param: str | None, code: str, status: int = HTTPStatus.NOT_FOUND) -> Refusal:
    fault = f"There is no {kind} {id!r:.80}. Only recent ones are kept (--max-stored), and only until the server stops."
    return Refusal(f"{fault} Send the whole conversation as input.", param, code, status)
