"""Turns tokens into text as they arrive, holding back only what later tokens may still change."""

from collections.abc import Callable, Sequence

UNFINISHED = "\N{REPLACEMENT CHARACTER}"
LONGEST_CHARACTER = 4  # In bytes, and so in tokens.


class StreamDecoder:
    """Decodes a token at a time, and never gives out part of a character.

    A token's text can depend on the one before it (SentencePiece drops the first space of a text), so new tokens
    are decoded behind those that came last.
    """

    def __init__(self, decode: Callable[[list[int]], str], after: Sequence[int] = ()) -> None:
        self._decode = decode
        tails = (list(after[-count:]) for count in range(1, LONGEST_CHARACTER + 1))
        self._restart(behind=next((tail for tail in tails if UNFINISHED not in decode(tail)), []))

    def push(self, token: int) -> str:
        self._pending.append(token)
        text = self._decode(self._behind + self._pending)
        piece = text.rstrip(UNFINISHED)[self._given :]
        self._given += len(piece)
        if piece and not text.endswith(UNFINISHED):
            self._restart(behind=self._pending)
        return piece

    def finish(self) -> str:
        """What was held back. A character that was never completed reads as U+FFFD."""
        return self._decode(self._behind + self._pending)[self._given :]

    def _restart(self, behind: list[int]) -> None:
        self._behind = behind
        self._pending: list[int] = []
        self._given = len(self._decode(behind))


class StopFilter:
    """Passes text on up to the first stop string, however that is split among pieces."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._held = ""
        self.stopped = False

    def push(self, piece: str) -> str:
        if self.stopped:
            return ""
        text = self._held + piece
        if found := [place for stop in self._stops if (place := text.find(stop)) >= 0]:
            self.stopped, self._held = True, ""
            return text[: min(found)]
        safe = next((place for place in range(len(text)) if self._may_begin_stop(text[place:])), len(text))
        self._held = text[safe:]
        return text[:safe]

    def finish(self) -> str:
        """What was held back as the possible start of a stop string."""
        return self._held

    def _may_begin_stop(self, text: str) -> bool:
        return any(stop.startswith(text) for stop in self._stops)
