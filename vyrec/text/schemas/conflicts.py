"""Skips keywords that llguidance follows alone, but not beside the others that apply to the same value."""

from vyrec.text.schemas.parts import Schema, parts_of
from vyrec.text.schemas.probes import Probe
from vyrec.text.schemas.skips import Skips

COUNT_FAULT = "some properties that it counts are optional"
CONFLICTS = {
    "minProperties": ("min/maxProperties", COUNT_FAULT),
    "maxProperties": ("min/maxProperties", COUNT_FAULT),
    "patternProperties": ("are not disjoint", "the patterns for one object's names overlap"),
    "pattern": ("determine if regex is empty", "a string's patterns and lengths are too hard to combine"),
}
"""For each keyword, words of llguidance's error, and the fault."""
MOST_RETRIED = 8
"""Each costs a compile of the whole schema."""


def skip_conflicts(root: Schema, skips: Skips) -> None:
    """An error does not tell the place. So every use of its keyword goes, and those that then compile come back."""
    uses = [(part, keyword) for part in parts_of(root) for keyword in CONFLICTS if keyword in part]
    taken: list[tuple[Schema, str, object]] = []
    while uses and (error := Probe(root).error):
        blamed = [(part, keyword) for part, keyword in uses if CONFLICTS[keyword][0] in error]
        uses = [(part, keyword) for part, keyword in uses if blamed and CONFLICTS[keyword][0] not in error]
        taken += ((part, keyword, part.pop(keyword)) for part, keyword in blamed)
    for part, keyword, value in taken[:MOST_RETRIED]:
        part[keyword] = value
        if not Probe(root).compiles:
            del part[keyword]
    for part, keyword, _ in taken:
        if keyword not in part:
            skips.skip(part, keyword, CONFLICTS[keyword][1])
