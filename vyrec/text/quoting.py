"""Keeps a message from forging markup by spelling out the model's markers.

A template mixes its own markers with the messages' text in one string. To tell the two apart afterwards, the first
character of each marker in a message is replaced by one that the messages do not use. Lengths stay as they are.
"""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

# Egyptian hieroglyphs: no template trims or splits at them, and unlike private-use characters they survive repr().
FIRST_STAND_IN = 0x13000
RARE = re.compile(f"[{chr(FIRST_STAND_IN)}-\U0010ffff]")


class Markup(str):
    """What a format itself writes. Every other piece of a prompt comes from a message."""


def any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    """Matches and captures the longest of `tokens`."""
    choices = "|".join(map(re.escape, sorted(tokens, key=len, reverse=True)))
    return re.compile(f"({choices or '(?!)'})")


def unused_characters(data: Any) -> Iterator[str]:
    used = {found[0] for found in RARE.finditer(json.dumps(data, ensure_ascii=False))}
    return (character for character in map(chr, itertools.count(FIRST_STAND_IN)) if character not in used)


class Markers:
    """The spellings that only a chat format may turn into tokens."""

    def __init__(self, spellings: Iterable[str]) -> None:
        self.spellings = frozenset(spellings)
        self.pattern = any_of(self.spellings)
        self.initials = sorted({spelling[0] for spelling in self.spellings})
        rests = (f"{re.escape(first)}(?={self._rests_after(first)})" for first in self.initials)
        self.starts = re.compile("|".join(rests) or "(?!)")
        """Matches the first character of each, even where they overlap."""
        self._beginnings = {spelling[:end] for spelling in self.spellings for end in range(1, len(spelling))}
        self._longest = max(map(len, self.spellings), default=0)

    def cut_short(self, text: str) -> Iterator[int]:
        """The places from which `text` spells the beginning of one, which the next text could complete."""
        end = len(text.rstrip())
        return (start for start in range(max(end - self._longest, 0), end) if text[start:end] in self._beginnings)

    def _rests_after(self, first: str) -> str:
        return "|".join(re.escape(spelling[1:]) for spelling in self.spellings if spelling[0] == first)


class Quoter:
    def __init__(self, markers: Markers, data: Any) -> None:
        """`data` holds all the texts that the prompt is made from."""
        self.markers = markers
        self._stand_ins = dict(zip(markers.initials, unused_characters(data), strict=False))

    def quote(self, value: Any) -> Any:
        """JSON data with every marker in its strings quoted."""
        match value:
            case str():
                for start in self.markers.cut_short(value):
                    value = value[:start] + self._stand_ins[value[start]] + value[start + 1 :]
                return self.markers.starts.sub(lambda first: self._stand_ins[first[0]], value)
            case list():
                return [self.quote(item) for item in value]
            case dict():
                return {self.quote(key): self.quote(item) for key, item in value.items()}
        return value

    def join(self, pieces: Iterable[str]) -> str:
        """`pieces` as one text, quoted apart from their markup. A marker may span neighbouring pieces."""
        runs = itertools.groupby(pieces, lambda piece: isinstance(piece, Markup))
        return "".join("".join(run) if is_markup else self.quote("".join(run)) for is_markup, run in runs)

    def unquote(self, text: str) -> str:
        for initial, stand_in in self._stand_ins.items():
            text = text.replace(stand_in, initial)
        return text
