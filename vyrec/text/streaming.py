"""Turns tokens into text as they arrive, holding back only what later tokens may still change."""

from collections.abc import Callable, Iterable, Sequence

from vyrec.text.replies import Content, Delta, Reasoning

UNFINISHED = "\N{REPLACEMENT CHARACTER}"
LONGEST_CHARACTER = 4  # In bytes, and so in tokens.
MOST_PENDING = 4 * LONGEST_CHARACTER


class StreamDecoder:
    """Decodes a token at a time, and never gives out part of a character.

    A token's text can depend on the one before it (SentencePiece drops the first space of a text), so new tokens
    are decoded behind those that came last.
    """

    def __init__(self, decode: Callable[[list[int]], str], after: Sequence[int] = ()) -> None:
        self._decode = decode
        self._behind: list[int]
        self._pending: list[int]
        self._given: int
        tails = (list(after[-count:]) for count in range(1, LONGEST_CHARACTER + 1))
        self._restart(behind=next((tail for tail in tails if UNFINISHED not in decode(tail)), []))

    def push(self, token: int) -> str:
        if not self._decode([token, token]):  # It has no bytes. Once would not tell, since a first space is dropped.
            return ""
        self._pending.append(token)
        text = self._decode(self._behind + self._pending)
        if len(self._pending) > MOST_PENDING and text.endswith(UNFINISHED):
            return self._release(text)
        piece = text.rstrip(UNFINISHED)[self._given :]
        self._given += len(piece)
        if piece and not text.endswith(UNFINISHED):
            self._restart(behind=self._pending)
        return piece

    def finish(self) -> str:
        """What was held back. A character that was never completed reads as U+FFFD."""
        return self._decode(self._behind + self._pending)[self._given :]

    def _release(self, text: str) -> str:
        """In a run that ends no character, only the last bytes can still become one, so the others are let go."""
        piece, kept = text[self._given : -1], self._pending[-LONGEST_CHARACTER:]
        self._behind, self._pending, self._given = [], kept, len(self._decode(kept)) - 1
        return piece

    def _restart(self, behind: list[int]) -> None:
        self._behind = behind
        self._pending = []
        self._given = len(self._decode(behind))


class StopFilter:
    """Passes an answer on up to the first stop string in its content, however that is split among pieces.

    Reasoning and calls may hold stop strings, and so may the blank lines that set the content apart from reasoning.
    """

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._held = ""
        self._follows_reasoning = False
        self.found: str | None = None
        """The stop string that has ended the answer."""

    def push(self, deltas: Iterable[Delta]) -> list[Delta]:
        passed: list[Delta] = []
        for delta in deltas:
            if self.found:
                break
            if not isinstance(delta, Content):
                passed += [*self.finish(), delta]
                self._follows_reasoning = isinstance(delta, Reasoning)
            elif text := self._safe_part(delta.text):
                passed.append(Content(text))
        return passed

    def finish(self) -> list[Delta]:
        """What was held back as the possible start of a stop string."""
        held, self._held = self._held, ""
        return [Content(held)] if held else []

    def _safe_part(self, piece: str) -> str:
        text = piece.lstrip("\n") if self._follows_reasoning else piece
        gap, text = piece[: len(piece) - len(text)], self._held + text
        self._follows_reasoning &= not text
        if found := [(place, len(stop), stop) for stop in self._stops if (place := text.find(stop)) >= 0]:
            (end, _, self.found), self._held = min(found), ""
            return gap + text[:end]
        safe = next((place for place in range(len(text)) if self._may_begin_stop(text[place:])), len(text))
        self._held = text[safe:]
        return gap + text[:safe]

    def _may_begin_stop(self, text: str) -> bool:
        return any(stop.startswith(text) for stop in self._stops)
