"""Keeps a message from forging a turn by spelling out the model's control tokens.

A template mixes its own control tokens with the messages' text in one string. To tell the two apart afterwards,
each control token in a message is first broken by a character that the messages do not use.
"""

import itertools
import json
import re
from collections.abc import Iterable
from typing import Any

# Egyptian hieroglyphs: no template trims or splits at them, and unlike private-use characters they survive repr().
FIRST_BREAKER = 0x13000
RARE = re.compile(f"[{chr(FIRST_BREAKER)}-\U0010ffff]")


class Markup(str):
    """What a format itself writes. Every other piece of a prompt comes from a message."""


def any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    """Matches and captures the longest of `tokens`."""
    choices = "|".join(map(re.escape, sorted(tokens, key=len, reverse=True)))
    return re.compile(f"({choices or '(?!)'})")


class Quoter:
    def __init__(self, controls: re.Pattern[str], messages: Any) -> None:
        self._controls = controls
        used = set(RARE.findall(json.dumps(messages, ensure_ascii=False)))
        self._breaker = next(c for c in map(chr, itertools.count(FIRST_BREAKER)) if c not in used)

    def quote(self, value: Any) -> Any:
        """JSON data with every control token in its strings broken."""
        match value:
            case str():
                return self._controls.sub(lambda token: self._breaker.join(token[0]), value)
            case list():
                return [self.quote(item) for item in value]
            case dict():
                return {self.quote(key): self.quote(item) for key, item in value.items()}
        return value

    def join(self, pieces: Iterable[str]) -> str:
        """`pieces` as one text, quoted apart from their markup. A token may span neighbouring pieces."""
        runs = itertools.groupby(pieces, lambda piece: isinstance(piece, Markup))
        return "".join("".join(run) if is_markup else self.quote("".join(run)) for is_markup, run in runs)

    def unquote(self, text: str) -> str:
        return text.replace(self._breaker, "")
