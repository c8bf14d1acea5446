"""Reads text that arrives in pieces as if it were all there.

A parser is a generator that yields when it needs more text, so it is written as a plain walk through its format.
"""

import re
from collections.abc import Callable, Generator
from functools import cache
from typing import TypeVar

from vyrec.text.quoting import any_of

T = TypeVar("T")
Parse = Generator[None, None, T]
Sink = Callable[[str], object]

VISIBLE = re.compile(r"\S")


def discard(text: str) -> None:
    pass


class Scanner:
    def __init__(self) -> None:
        self._text = ""
        self._place = 0
        self._ended = False
        self._taken: list[str] = []

    def feed(self, text: str) -> None:
        self._text = self._text[self._place :] + text
        self._place = 0

    def end(self) -> None:
        self._ended = True

    def mark(self) -> int:
        return len(self._taken)

    def since(self, mark: int) -> str:
        """The text that was consumed after `mark`."""
        return "".join(self._taken[mark:])

    def until(self, *markers: str, into: Sink = discard) -> Parse[str]:
        """Passes text on up to the first of `markers`, and consumes and returns that one; or "" at the end.

        A marker that the end cuts short is text.
        """
        whole, cut = patterns(markers)
        longest = max(map(len, markers), default=0)
        while True:
            text = self._text
            found = whole.search(text, self._place)
            tail = cut.search(text, max(self._place, len(text) - longest))
            safe = tail.start() if tail else len(text)
            if found and (found.start() < safe or self._ended):
                into(self._take(found.start()))
                return self._take(found.end())
            into(self._take(len(text) if self._ended else safe))
            if self._ended:
                return ""
            yield

    def text_until(self, *markers: str) -> Parse[tuple[str, str]]:
        """The text before the first of `markers`, and that marker."""
        pieces: list[str] = []
        marker = yield from self.until(*markers, into=pieces.append)
        return "".join(pieces), marker

    def spaces(self) -> Parse[str]:
        pieces = []
        while not (found := VISIBLE.search(self._text, self._place)) and not self._ended:
            pieces.append(self._take(len(self._text)))
            yield
        return "".join(pieces) + self._take(found.start() if found else len(self._text))

    def peek(self, wanted: str) -> Parse[str]:
        """As many characters as `wanted` has, or fewer once they differ from it or the text ends."""
        while True:
            ahead = self._text[self._place : self._place + len(wanted)]
            if self._ended or ahead == wanted or not wanted.startswith(ahead):
                return ahead
            yield

    def json_until(self, *markers: str, into: Sink = discard) -> Parse[str]:
        """Like `until`, but a marker in a JSON string, or a comma or bracket in a nested value, does not count."""
        depth = 0
        while marker := (yield from self.until(*markers, *'"[]{}', into=into)):
            if marker in markers and (depth == 0 or marker not in ",]}"):
                break
            into(marker)
            depth += (marker in "[{") - (marker in "]}")
            if marker == '"':
                into('"' * (yield from self.string(into)))
        return marker

    def string(self, into: Sink) -> Parse[bool]:
        """Passes on the rest of a JSON string as it is written. Returns whether its closing quote came."""
        while (marker := (yield from self.until('"', '\\"', "\\\\", into=into))).startswith("\\"):
            into(marker)
        return bool(marker)

    def _take(self, end: int) -> str:
        start, self._place = self._place, end
        self._taken.append(self._text[start:end])
        return self._taken[-1]


@cache
def patterns(markers: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """For a whole marker, and for the start of one at the end of the text."""
    starts = any_of({marker[:length] for marker in markers for length in range(1, len(marker))})
    return any_of(markers), re.compile(starts.pattern + r"\Z")
