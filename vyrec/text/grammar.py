"""Writes grammars in llguidance's dialect of Lark. The methods return expressions, to be joined by spaces."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from vyrec.errors import InputError
from vyrec.text.quoting import any_of
from vyrec.text.replies import USUAL_TAGS, ThinkTags
from vyrec.text.schemas.parts import NAMED, parts_of

MAX_SIZE = 1024 * 1024
ANY_TEXT = "/(?s:.*)/"
# llguidance sees at once that its complement is empty. For ANY_TEXT's it searches, and may run out of fuel.
ANY_BYTES = r"~/[^\s\S]/"
# Enough to indent deep values, but nothing that a model can go round in.
SPACES = r" |\n{1,2}[ \t]{0,40}"
NEEDS_ESCAPE = re.compile(r"\\(u00[01][0-9a-f]|u007f|x[01][0-9a-f]|x7f)", re.IGNORECASE)


class Grammar:
    def __init__(self, markers: Mapping[str, int], think_tags: ThinkTags = USUAL_TAGS) -> None:
        """`markers` are the tokens that no text matches, so that a grammar must name them."""
        self._markers, self._think_tags = markers, think_tags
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
        options = {"whitespace_pattern": SPACES, **json_options(schema)}
        return self.rule(f"%json {json.dumps({**schema, 'x-guidance': options})}")

    def word_except(self, pattern: str, words: Sequence[str]) -> str:
        return self.rule(f"{pattern} & ~({' | '.join(map(self.text, words))})", "TEXT") if words else pattern

    def text_through(self, end: str, banned: Sequence[str] = ()) -> str:
        """Any text that spells nothing `banned`, up to and with the first `end`."""
        if end not in self._texts:
            lead, *rest = self._any_marker.split(end)
            if rest:
                body = self._text_without([end, *banned], ending=lead)
                self._texts[end] = f"{body} {self.markup(''.join(rest))}"
            else:
                body = self._text_without([text for text in banned if text not in end], ending=end)
                self._texts[end] = self.rule(body, attribute="[lazy]")
        return self._texts[end]

    def text_before(self, end: str, texts: str, banned: Sequence[str]) -> str:
        """One of `texts` that spells nothing `banned`, and then `end`, which must hold something that is."""
        lead, *rest = self._any_marker.split(end)
        body = self.rule(f"({texts}) & {self.lacking(banned)}", "TEXT")
        # As one lexeme, since the lexer would not go back to where the text ended.
        whole = self.rule(f"{body} {self.text(lead)}", "TEXT") if lead else body
        return f"{whole} {self.markup(''.join(rest))}"

    def reasoning_through(self, end: str) -> str:
        """Like `text_through`, but the text may quote any other marker."""
        return f"{self._marked_texts([end], [end] * (end in self._markers))} {self.text_through(end)}"

    def text_with(self, blocks: Mapping[str, str], tags: Sequence[str]) -> str:
        """Any text in which each key of `blocks` is followed by its value, and none of `tags` stands elsewhere."""
        spelt = [opening for opening in blocks if not self._any_marker.search(opening)]
        banned = [tag for tag in tags if not any(tag in opening for opening in spelt)]
        # llguidance follows only one rule for a marker.
        lead = self._marked_texts([*tags, self._think_tags.begin], banned)
        opened = self.choice([f"{self.text_through(opening, banned)} {rest}" for opening, rest in blocks.items()])
        return f"({lead} {opened})* {lead} {self._text_without(banned)}"

    def text_then(self, opening: str, rest: str, tags: Sequence[str]) -> str:
        """Any text with none of `tags`, which may go on with `opening` and then `rest`."""
        banned = [tag for tag in tags if tag != opening or opening in self._markers]
        lead = self._marked_texts([*tags, self._think_tags.begin], tags)
        return f"{lead} ({self._text_without(banned)} | {self.text_through(opening, banned)} {rest})"

    def _marked_texts(self, tags: Sequence[str], banned: Sequence[str]) -> str:
        """Texts that each end in a marker with none of `tags`. Two texts in a row could spell anything."""
        ids = [str(index) for marker, index in self._markers.items() if not any(tag in marker for tag in tags)]
        return f"({self._text_without(banned)} <[{','.join(ids)}]>)*" if ids else ""

    def _text_without(self, banned: Sequence[str], ending: str = "") -> str:
        body = f"{ANY_TEXT} {self.text(ending)}" if ending else ANY_TEXT
        if banned:
            body = f"({body}) & {self.lacking(banned)}"
        return self.rule(body, "TEXT")

    def lacking(self, banned: Sequence[str]) -> str:
        return f"~({ANY_TEXT} ({' | '.join(map(self.text, banned))}) {ANY_BYTES})"


def json_options(schema: Mapping[str, Any]) -> dict[str, str]:
    """An object that allows other names would take "\\u0061" for one of them, and so free "a" from its schema."""
    parts = list(parts_of(dict(schema)))
    names_some = any(part.get(keyword) for part in parts for keyword in (*NAMED, "required"))
    allows_others = any(
        part.keys() & {*NAMED, "required"} and part.get("additionalProperties") is not False for part in parts
    )
    fixed = json.dumps([part.get(keyword) for part in parts for keyword in ("const", "enum", "pattern")])
    return (
        {"json_allowed_escapes": 'nrbtf\\"'} if names_some and allows_others and not NEEDS_ESCAPE.search(fixed) else {}
    )
