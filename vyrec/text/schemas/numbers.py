"""llguidance holds numbers as doubles, which it parses inexactly, and as 32- and 64-bit integers, which overflow.

So its grammar for a number is tried at the edges, against exact arithmetic, before a schema is accepted.
"""

import math
import operator
from collections.abc import Iterator
from decimal import Context, Decimal, localcontext
from typing import Any

from vyrec.text.schemas.parts import Schema, children, declared_types
from vyrec.text.schemas.probes import Probe
from vyrec.text.schemas.skips import Skips

BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
SIDES = (("minimum", "exclusiveMinimum", 1), ("maximum", "exclusiveMaximum", -1))
SURE_DIGITS = 15
"""A double keeps any number with this many."""
LARGEST_DIVISOR, LARGEST_ROUND_DIVISOR = 2**16, 10**7
"""The time for a mask grows without bound with a divisor's digits taken as an integer, less so if they are round."""
EXACT = Context(prec=5000)


def fix_open_bounds(parts: list[Schema], are_joined: bool) -> None:
    """llguidance lets a whole exclusive bound itself through if the other is less than 1 away, so that is moved in."""
    for part in parts:
        for closed, opened, _ in SIDES:
            if part.get(opened) is True and closed in part:  # As draft 4 writes it.
                part[opened] = part.pop(closed)
    all_bounds = {bound for part in parts for bound in bounds_of(part).values()}
    for part in parts:
        for _, opened, inward in SIDES:
            if (bound := bounds_of(part).get(opened)) is None or not is_short(bound) or bound % 1:
                continue
            others = all_bounds if are_joined else bounds_of(part).values()
            if any(is_short(other) and 0 < (other - bound) * inward < 1 for other in others):
                step = Decimal(inward).scaleb(len(str(abs(int(bound)))) - SURE_DIGITS)
                part[opened] = float(EXACT.add(exact(bound), step))


def bounds_of(part: Schema) -> Schema:
    return {keyword: part[keyword] for keyword in BOUNDS if is_number(part.get(keyword))}


def check_numbers(part: Schema, skips: Skips) -> None:
    for keyword in ("const", "enum"):
        for number in numbers_in(part.get(keyword)):
            if not is_short(number) and (is_rounded(number) or allowed({"const": number}, [exact(number)]) != [True]):
                skip(part, keyword, number, skips, "Give such a value as a string")
                break
    is_whole = declared_types(part) & {"integer", "number"} == {"integer"}
    for kind in ["integer"] if is_whole else ["number", "integer"]:
        while bound := inexact_bound(bounds_of(part), kind, skips.strict):
            skip(part, bound, part[bound], skips, "Use a bound with fewer digits")


def inexact_bound(bounds: Schema, kind: str, strict: bool) -> str | None:
    """Unless it is `strict`, a bound may err on the safe side."""
    if all(isinstance(bound, int) and is_short(bound) for bound in bounds.values()):
        return None
    suspects = sorted(bounds, key=lambda keyword: is_short(bounds[keyword]))
    edges = [(keyword, near) for keyword in suspects for near in neighbours(bounds[keyword], kind)]
    found = allowed({"type": kind, **bounds}, [near for _, near in edges])
    for (keyword, near), is_allowed in zip(edges, found, strict=True):
        is_valid = all(BOUNDS[name](near, exact(bound)) for name, bound in bounds.items())
        if (
            is_allowed > is_valid
            or (is_valid > is_allowed and (strict or not any(found)))
            or is_rounded(bounds[keyword])
        ):
            return keyword
    return None


def check_multiples(parts: list[Schema], skips: Skips, are_joined: bool) -> None:
    """Where schemas `are_joined`, llguidance may take the least common multiple of any of their divisors."""
    holders = [part for part in parts if is_number(part.get("multipleOf")) and part["multipleOf"]]
    for group in [holders] if are_joined and holders else [[part] for part in holders]:
        divisors = {part["multipleOf"] for part in group}
        places = max(map(places_of, divisors))
        common = math.lcm(*(int(exact(divisor).scaleb(places, EXACT)) for divisor in divisors))
        if common > LARGEST_ROUND_DIVISOR or (common > LARGEST_DIVISOR and digits_of(common) > 2):
            for part in group:
                skip(part, "multipleOf", max(divisors), skips, "Use one with fewer digits")


def skip(part: Schema, keyword: str, number: float, skips: Skips, cure: str) -> None:
    skips.skip(part, keyword, f"{number!r:.60} in {keyword} would not be followed exactly", cure)


def allowed(schema: Schema, numbers: list[Decimal]) -> list[bool]:
    # Below a bound of 0.15, llguidance takes 0.10 but not 0.1.
    probe, texts = Probe(schema), [f"{number:f}" for number in numbers]
    return [
        any(probe.allows(text + "0" * zeros) for zeros in range(SURE_DIGITS if "." in text else 1)) for text in texts
    ]


def neighbours(bound: float, kind: str) -> list[Decimal]:
    with localcontext(EXACT):
        if kind == "integer":
            return [Decimal(math.floor(exact(bound)) + step) for step in (-1, 0, 1)]
        unit = Decimal(1).scaleb(-places_of(bound) - 1)
        return [(exact(bound) + step * unit).normalize() for step in (-1, 0, 1)]


def numbers_in(value: Any) -> Iterator[float]:
    if is_number(value):
        yield value
    for item in children(value):
        yield from numbers_in(item)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_short(number: float) -> bool:
    return abs(number) < 10**SURE_DIGITS and places_of(number) <= SURE_DIGITS and digits_of(number) <= SURE_DIGITS


def is_rounded(number: float) -> bool:
    """Whether it may be a long integer that was written with a point, and lost its last digits when it was read."""
    return isinstance(number, float) and abs(number) >= 2**53 and digits_of(number) > SURE_DIGITS


def exact(number: float) -> Decimal:
    """The number that was written, and not the double nearest to it."""
    return Decimal(repr(number)).normalize(EXACT)


def digits_of(number: float) -> int:
    return len(exact(number).as_tuple().digits)


def places_of(number: float) -> int:
    return max(-int(exact(number).as_tuple().exponent), 0)
