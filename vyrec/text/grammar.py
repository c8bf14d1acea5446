"""Writes grammars in llguidance's dialect of Lark. The methods return expressions, to be joined by spaces."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from vyrec.errors import InputError
from vyrec.text.quoting import any_of

MAX_SIZE = 1024 * 1024
ANY_TEXT = "/(?s:.*)/"
# Enough to indent deep values, but nothing that a model can go round in.
SPACES = r" |\n{1,2}[ \t]{0,40}"
JSON_OPTIONS = {"whitespace_pattern": SPACES}


class Grammar:
    def __init__(self, markers: Mapping[str, int]) -> None:
        """`markers` are the tokens that no text matches, so that a grammar must name them."""
        self._markers = markers
        self._any_marker = any_of(markers)
        self._rules: list[str] = []
        self._size = 0
        self._texts: dict[str, str] = {}

    def source(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._rules])

    def rule(self, body: str, name: str = "rule", attribute: str = "") -> str:
        name = f"{name}_{len(self._rules)}"
        self._size += len(body)
        if self._size > MAX_SIZE:
            raise InputError("The schemas are too large to be enforced together. Declare fewer tools, or name one.")
        self._rules.append(f"{name}{attribute}: {body}")
        return name

    def choice(self, options: Iterable[str]) -> str:
        return self.rule(" | ".join(options))

    def text(self, text: str) -> str:
        return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")

    def markup(self, text: str) -> str:
        """`text`, with the markers in it as their tokens."""
        # The lexer never goes back, so a line break that began a longer lexeme would hide one that stands alone.
        pieces = [piece for part in re.split("(\n)", text) for piece in self._any_marker.split(part) if piece]
        return " ".join(f"<[{self._markers[p]}]>" if p in self._markers else self.text(p) for p in pieces)

    def json(self, schema: Mapping[str, Any]) -> str:
        return self.rule(f"%json {json.dumps({**schema, 'x-guidance': JSON_OPTIONS})}")

    def text_through(self, end: str) -> str:
        """Any text, up to and with the first `end`."""
        if end not in self._texts:
            lead, *rest = self._any_marker.split(end)
            if rest:
                spelt = f"{ANY_TEXT} {self.text(end)} {ANY_TEXT}"
                body = self.rule(f"({ANY_TEXT} {self.markup(lead)}) & ~({spelt})", "TEXT")
                self._texts[end] = f"{body} {self.markup(''.join(rest))}"
            else:
                self._texts[end] = self.rule(self.rule(f"{ANY_TEXT} {self.text(end)}", "TEXT"), attribute="[lazy]")
        return self._texts[end]
