"""Puts the rules for an object's names in terms that llguidance follows."""

from vyrec.text.schemas.format_patterns import FORMATS
from vyrec.text.schemas.parts import JOINS, Schema, defined, entries, listed_in, resolved, rules_of
from vyrec.text.schemas.probes import Probe
from vyrec.text.schemas.skips import Skips
from vyrec.text.schemas.strings import FORMAT_RULES, FREE_FORMATS, OWN_FORMATS

WHOLE_OBJECT_KEYWORDS = {"$ref", *JOINS, "const", "enum", "patternProperties", "minProperties", "maxProperties"}


def fix_names(part: Schema, root: Schema, skips: Skips) -> None:
    """`propertyNames` becomes properties if it lists the names, and else a pattern for them."""
    names, rest = resolved(part.pop("propertyNames", True), root), part.get("additionalProperties", True)
    if names is True:
        return
    rules = rules_of(names) if isinstance(names, dict) else {"enum": []}
    if rules.get("type") == "string":
        del rules["type"]
    if str(rules.get("format")) in FREE_FORMATS:
        del rules["format"]
    if not rules:
        return
    if rules.keys() in ({"const"}, {"enum"}) and not part.get("patternProperties"):
        named = entries(part, "properties", dict)
        rest = defined(rest, root) if isinstance(rest, dict) else rest  # Nested copies would multiply.
        part["properties"] = {name: named.get(name, rest) for name in listed_in(rules) if isinstance(name, str)}
    elif (pattern := name_pattern(rules)) and not part.get("patternProperties") and not part.get("properties"):
        part["patternProperties"] = {pattern: rest}
    else:
        cure = "Give it one of an enum, a pattern and lengths, with no other rule for the names"
        return skips.skip(part, "propertyNames", "propertyNames has rules that are unsupported together", cure)
    part["additionalProperties"] = False


def name_pattern(rules: Schema) -> str | None:
    match list(rules.items()):
        case [("pattern", str(pattern))]:
            return pattern
        case [("format", str(name))] if name in FORMATS:
            return f"^({FORMATS[name]})$"
        case [("format", str(name))] if name in FORMAT_RULES.keys() - OWN_FORMATS:
            return FORMAT_RULES[name].get("pattern")
    if rules.keys() <= {"minLength", "maxLength"} and all(type(length) is int for length in rules.values()):
        return rf"^[\s\S]{{{rules.get('minLength', 0)},{rules.get('maxLength', '')}}}$"
    return None


def check_name_patterns(part: Schema, skips: Skips) -> None:
    patterns = dict.fromkeys(entries(part, "patternProperties", dict), True)
    if patterns and not Probe({"patternProperties": patterns}).compiles:
        fault = "the patterns of patternProperties or propertyNames overlap, or are unsupported"
        skips.skip(part, "patternProperties", fault, "Simplify them")


def fix_counts(part: Schema, skips: Skips) -> None:
    """Counts that always hold go, since llguidance refuses most beside optional properties."""
    least, most = part.get("minProperties"), part.get("maxProperties")
    required = len(set(map(str, entries(part, "required", list))))
    is_open = part.get("additionalProperties") is not False or part.get("patternProperties")
    if not is_open and isinstance(most, int) and most >= len(entries(part, "properties", dict)):
        del part["maxProperties"]
    if isinstance(least, int) and 0 <= least <= required:
        del part["minProperties"]
    elif is_open and isinstance(least, int) and least > 1 + required:  # A grammar lets free names repeat.
        skips.skip(part, "minProperties", f"minProperties is {least}, but the names are free", "List them in required")


def check_top(root: Schema, skips: Skips) -> None:
    """For calls that write each argument apart, so that no grammar sees them as one object."""
    top = resolved(root, root)
    for keyword in sorted(top.keys() & WHOLE_OBJECT_KEYWORDS):
        fault = f"it has {keyword} at its top, which is unsupported for this model's calls"
        skips.skip(top, keyword, fault, "Use only properties, required and additionalProperties there")
