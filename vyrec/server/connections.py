"""Drops a client that keeps the server waiting. Uvicorn limits neither a request's headers nor a reply in time."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

PATIENCE_SECONDS = 60
"""For a request's body, and for each piece of a reply. Once the server is stopping, for all of them together."""
IDLE_SECONDS = 75
"""Longer than clients keep an idle connection, so that none sends a request just as the server closes it."""
CROWD, CROWDED_SECONDS = 512, 5
"""With more connections than this, each holding buffers and a file descriptor, none is awaited for long."""
TICK_SECONDS = 0.25


class Connection(H11Protocol):
    _waited = 0.0
    _timed_cycle: object = None
    _is_stopping = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._tick(self.loop.time())

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def resume_writing(self) -> None:
        self._forgive()
        super().resume_writing()

    def shutdown(self) -> None:
        self._is_stopping = True
        super().shutdown()

    def _unsupported_upgrade_warning(self) -> None:
        """Uvicorn's advises a library for WebSockets, which would change nothing."""

    def _forgive(self) -> None:
        if not self._is_stopping:
            self._waited = 0

    def _tick(self, last: float) -> None:
        now, is_unread = self.loop.time(), self.transport.get_write_buffer_size() > 0
        self._timer: asyncio.TimerHandle = self.loop.call_later(TICK_SECONDS, self._tick, now)
        if self.cycle is not self._timed_cycle:
            self._timed_cycle = self.cycle
            self._forgive()
        if not is_unread and self.conn.their_state not in (h11.IDLE, h11.SEND_BODY):
            return self._forgive()
        self._waited += min(now - last, 4 * TICK_SECONDS)  # A busy event loop is not the client's fault.
        # A late body is left time to get its 408.
        limit = PATIENCE_SECONDS if is_unread or self._is_stopping else IDLE_SECONDS
        if self._waited >= (CROWDED_SECONDS if len(self.connections) > CROWD else limit):
            self.transport.abort()  # `close` would wait for the client to read.
