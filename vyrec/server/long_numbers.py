"""Refuses a schema with a number that lost digits when the body was parsed."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

from vyrec.server.failures import Refusal
from vyrec.text.schemas.parts import children


@dataclass(frozen=True)
class Rounded:
    text: str


def check_none_rounded(content: bytes, params: Iterable[str]) -> None:
    """`content` is a body that has been found valid, and `params` are its fields that hold schemas."""
    body = json.loads(content, parse_float=if_rounded, parse_int=lambda text: None)
    for param in params:
        for number in rounded_in(body.get(param)):
            fault = f"{param} has the number {number.text:.60}, which would be rounded to {float(number.text)!r}."
            raise Refusal(f"{fault} Write that, or give it as a string.", param, "invalid_value")


def if_rounded(text: str) -> Rounded | None:
    """Clients in C write each double with 17 digits."""
    with suppress(InvalidOperation):  # An exponent can be too large even for this.
        if Decimal(text) in (Decimal(repr(float(text))), Decimal(f"{float(text):.17g}")):
            return None
    return Rounded(text)


def rounded_in(value: Any) -> Iterator[Rounded]:
    if isinstance(value, Rounded):
        yield value
    for item in children(value):
        yield from rounded_in(item)
