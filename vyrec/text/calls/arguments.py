"""The arguments of a call, as JSON text. They are checked but never rewritten, so numbers keep their digits."""

import json
import re
from typing import Any

STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
CONTROL = re.compile(r"[\x00-\x1f]")
FENCED = re.compile(r"(?:```(?:json)?+)?+(.*?)`{0,3}", re.DOTALL)
SEPARATOR = re.compile(r"\s*+[{:,]\s*+")


def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return members


def refuse(word: str) -> None:
    raise ValueError(f"{word} is not JSON")


# `float` takes any number of digits, and `int` does not.
DECODER = json.JSONDecoder(object_pairs_hook=unique, parse_constant=refuse, parse_int=float)


def json_value(text: str) -> str | None:
    """`text` if it is one JSON value with no repeated key. Line breaks and tabs in its strings get their escapes."""
    text = STRING.sub(lambda string: CONTROL.sub(lambda raw: json.dumps(raw[0])[1:-1], string[0]), text.strip())
    try:
        text.encode()
        DECODER.decode(text)
    except (ValueError, RecursionError):
        return None
    return text


def json_object(text: str) -> str | None:
    """The object that `text` holds: bare, in a code fence, or in a string."""
    fenced = FENCED.fullmatch(text.strip())
    value = json_value(fenced[1]) if fenced else None
    if value and value.startswith('"'):
        value = json_value(json.loads(value))
    return value if value and value.startswith("{") else None


def members_of(text: str) -> dict[str, str]:
    """The text of each value in what `json_object` gave."""
    members, place = {}, 0
    while (before := SEPARATOR.match(text, place)) and text[before.end()] != "}":
        key, place = DECODER.raw_decode(text, before.end())
        colon = SEPARATOR.match(text, place)
        assert colon
        place = DECODER.raw_decode(text, colon.end())[1]
        members[key] = text[colon.end() : place]
    return members
