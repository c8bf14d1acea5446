"""What an engine tells about its work."""

from vyrec.engine.requests import EngineRequest


class Observer:
    """This one ignores all of it."""

    def prefilled(self, request: EngineRequest) -> None:
        """The request has its first token."""

    def advanced(self, tokens: int, drafted: int, accepted: int) -> None:
        """What one step did for one request."""

    def preempted(self) -> None:
        pass

    def failed(self, error: Exception) -> None:
        """A request ends with it."""

    def ended(self, reason: str) -> None:
        """`stop`, `length`, `cancelled` or `error`."""
