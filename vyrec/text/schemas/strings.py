"""Puts the formats and patterns of strings in terms that llguidance follows."""

import re
from copy import deepcopy

from vyrec.text.schemas.parts import ALL_TYPES, Schema, add_layer, declared_types
from vyrec.text.schemas.probes import Probe
from vyrec.text.schemas.skips import Skips

OWN_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"}
"""Those of llguidance."""
FREE_FORMATS = {"path", "file-path", "directory-path", "password", "binary", "textarea"}
"""They say what a string is for, and not how it is spelt."""
NARROWER_FORMATS = {"url": "uri", "iri": "uri", "multi-host-uri": "uri", "guid": "uuid", "idn-hostname": "hostname"}
NARROWER_FORMATS |= {"idn-email": "email", "name-email": "email"}

LEAP_YEAR = "([0-9]{2}(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
DATE = f"({YEAR}-(02-([01][0-9]|2[0-8])|(0[13-9]|1[0-2])-[0-9]{{2}})|{LEAP_YEAR}-02-29)"
TIME = "[0-9]{2}:[0-9]{2}:[0-5]"
HEX = "[0-9a-fA-F]"
BASE64 = "^(D{4})*(D{2}==|D{3}=)?$"
FORMAT_RULES: dict[str, Schema] = {
    # llguidance's own formats allow the year 0, February 29 in any year, and a 61st second in any minute.
    "date": {"pattern": f"^{DATE}"},
    "time": {"pattern": f"^{TIME}"},
    "date-time": {"pattern": f"^{DATE}[Tt]{TIME}"},
    **{
        f"uuid{version}": {"pattern": f"^{HEX}{{8}}-{HEX}{{4}}-{version}{HEX}{{3}}-[89abAB]{HEX}{{3}}-{HEX}{{12}}$"}
        for version in range(1, 9)
    },
    **dict.fromkeys(("base64", "byte"), {"pattern": BASE64.replace("D", "[A-Za-z0-9+/]")}),
    "base64url": {"pattern": BASE64.replace("D", "[A-Za-z0-9_-]")},
    "fraction": {"pattern": "^-?[0-9]+(/[1-9][0-9]*)?$"},
    "json-pointer": {"pattern": "^(/([^~/]|~[01])*)*$"},
    "ipvanyaddress": {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
}

BRACKETS = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]|[()|]", re.DOTALL)
"""Parentheses and bars. It matches escapes and classes too, so as to pass over them."""
NEGATIONS = {r"(?!^[-+.]*$)": r"[^-+.]", r"(?!\.)": r"^([^.]|$)", r"(?!.*\.\.)": r"^(\.?[^.])*\.?$"}
"""The negative lookaheads of Pydantic's decimals and zod's addresses, as patterns of their own."""
MOST_LOOKAHEADS = 6


def fix_format(part: Schema, skips: Skips) -> None:
    if not isinstance(name := part.get("format"), str):
        return
    del part["format"]
    if name in FREE_FORMATS or "string" not in declared_types(part, ALL_TYPES):
        return
    if (name := NARROWER_FORMATS.get(name, name)) in OWN_FORMATS:
        part["format"] = name
    if name in FORMAT_RULES:
        add_layer(part, deepcopy(FORMAT_RULES[name]))
    elif not part.keys() & {"format", "pattern", "allOf"}:  # zod spells each of its own formats out in patterns.
        skips.skip(part, "format", f"the format {name!r:.40} is unknown", "Give a pattern beside it")


def fix_pattern(part: Schema, skips: Skips) -> None:
    if not isinstance(pattern := part.get("pattern"), str) or Probe({"pattern": pattern}).compiles:
        return
    layers = [{"pattern": each} for each in without_lookaheads(pattern)]
    if Probe({"type": "string", "allOf": layers}).compiles:
        del part["pattern"]
        for layer in layers:
            add_layer(part, layer)
    elif not skips.strict:  # Otherwise llguidance will name the cause.
        skips.skip(part, "pattern", "one is invalid, or has lookarounds, backreferences or word boundaries")


def without_lookaheads(pattern: str) -> list[str]:
    """Patterns that match together where `pattern` does. One that looks ahead from its start is two of them."""
    found, rest = list[str](), pattern.removeprefix("^")
    while pattern.startswith("^") and len(found) < MOST_LOOKAHEADS and (head := first_group(rest)):
        if not (head in NEGATIONS or head.startswith("(?=")):
            break
        found.append(NEGATIONS.get(head) or f"^(?:{head[3:]}")
        rest = rest.removeprefix(head)
    return [*found, f"^{rest}" if found else pattern]


def first_group(pattern: str) -> str:
    """Up to the end of that. Empty if it is a choice at its top, which a lookahead would not span."""
    end = depth = 0
    for found in BRACKETS.finditer(pattern):
        depth += (found[0] == "(") - (found[0] == ")")
        if not depth and found[0] == "|":
            return ""
        if not depth and found[0] == ")":
            end = end or found.end()
    return pattern[:end]
