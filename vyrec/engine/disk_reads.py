"""Brings a request's prefix from disk, between the steps of other requests."""

from collections.abc import Callable

from vyrec.engine.requests import EngineRequest
from vyrec.runtime.disk_cache.prefixes import DiskCache
from vyrec.runtime.disk_cache.restoration import Restoration
from vyrec.speculation.speculator import Speculator

MOST_SEARCHES = 3
"""For one request. A damaged file is dropped, so the next search finds the prefix before it."""


class DiskReads:
    def __init__(self, disk: DiskCache, speculator: Speculator | None, make_room: Callable[[], bool]) -> None:
        self._disk, self._speculator, self._make_room = disk, speculator, make_room

    def advance(self, request: EngineRequest) -> bool:
        """Whether the disk has no more for it."""
        while request.restoration or request.searches < MOST_SEARCHES:
            if not request.restoration:
                self._search(request)
            elif request.restoration.advance():
                self._hand_over(request, request.restoration)
            else:
                return False
        return True

    def _search(self, request: EngineRequest) -> None:
        most = len(request.reusable)
        known, request.restoration = self._disk.find(request.sequence, request.wanted, most, self._make_room)
        request.searches = request.searches + 1 if request.restoration else MOST_SEARCHES
        request.known_on_disk = known if known < most else 0

    def _hand_over(self, request: EngineRequest, restoration: Restoration) -> None:
        request.restoration, length = None, restoration.length
        with restoration.sequence as restored:
            if not restoration.is_whole:
                return
            request.searches = MOST_SEARCHES
            if self._speculator:
                length = self._speculator.resumable(restored, request.tokens, length)
            if length > len(request.sequence):
                cached = request.cached_tokens
                request.adopt(restored.fork(length), self._speculator)
                request.restored_tokens += request.cached_tokens - cached
