"""Arguments that are written with no mark of their type: a string as it is, and anything else as JSON.

Only the schema tells the number 5 from the text "5", so one description of it serves the reader and the grammar.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from vyrec.text.calls.arguments import json_value
from vyrec.text.grammar import ANY_TEXT, Grammar
from vyrec.text.schemas.format_patterns import FORMATS
from vyrec.text.schemas.parts import ALL_TYPES, TEXT_KEYWORDS, Schema, declared_types, resolved, rules_of, type_of
from vyrec.text.tools import to_json

TYPE_BY_START = {'"': "string", "t": "boolean", "f": "boolean", "n": "null", "[": "array", "{": "object"}
STARTS = {"integer": "-?[0-9]", "number": "-?[0-9]", "array": r"\[", "object": r"\{"}
WORDS = {"boolean": ("true", "false"), "null": ("null",)}
PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
JOINING_KEYWORDS = {"$ref", "allOf", "anyOf", "oneOf", "not", "if"}
MOST_OPTIONS = 256


@dataclass
class RawValue:
    """What one parameter's schema allows."""

    types: set[str] = field(default_factory=set)
    limited: set[str] = field(default_factory=set)
    """The types of which only some values are valid."""
    literals: list[str] = field(default_factory=list)
    texts: list[Schema] = field(default_factory=list)
    """Other strings are valid if they follow one of these."""
    has_quotes: bool = False
    """Whether some strings have rules that only JSON can be held to. Those are written as JSON."""

    @classmethod
    def of(cls, root: Any, name: str | None) -> "RawValue":
        """For a parameter of a function whose schema, `root`, may be invalid."""
        match resolved(root, root):
            case {"properties": dict(named)} if name in named:
                schema = named[name]
            case {"additionalProperties": dict(schema)}:
                pass
            case _:
                schema = {}
        value = cls()
        for option in options_of(schema, root, MOST_OPTIONS):
            value._add(option)
        value.has_quotes &= {} not in value.texts
        return value

    def _add(self, option: Schema) -> None:
        types = declared_types(option, ALL_TYPES)
        types = types if types <= ALL_TYPES else set(ALL_TYPES)
        values = [option["const"]] if "const" in option else option.get("enum")
        rules = {key: option[key] for key in option.keys() & TEXT_KEYWORDS}
        if isinstance(values, list):
            found = set(map(type_of, values))
            types &= found | ({"integer", "number"} if found & {"integer", "number"} else set())
        self.types |= types
        if values is not None or option.keys() & JOINING_KEYWORDS:
            self.limited |= types
        elif option.keys() - {"type", *rules}:
            self.limited |= types - WORDS.keys()
        if "string" not in types:
            return
        if option.keys() & JOINING_KEYWORDS or (values is not None and rules) or not is_raw(rules):
            self.has_quotes = True
        elif isinstance(values, list):
            self.literals += [value for value in values if isinstance(value, str)]
        else:
            self.texts.append(rules)
            self.has_quotes |= "format" in rules

    def read(self, text: str, python_words: bool) -> str | None:
        """`text` as JSON, or None if it is no value. Some formats write True, False and None as Python does."""
        if text in self.literals:
            return to_json(text)
        may_be_text = "string" in self.types
        value = json_value(PYTHON_WORDS.get(text.strip(), text) if python_words or not may_be_text else text)
        if not may_be_text:
            return value
        if value and value[0] == '"':
            return value if self.has_quotes or not self.texts else to_json(text)
        if value:
            numbers = {"integer", "number"} if value.lstrip("-").isdigit() else {"number"}
            if self.types & ({TYPE_BY_START[value[0]]} if value[0] in TYPE_BY_START else numbers):
                return value
        return to_json(text)

    def grammar(self, grammar: Grammar, schema: Schema, end: str, banned: list[str], python_words: bool) -> str:
        """The value and `end`. `schema` is the parameter's own, complete in itself."""
        words = {kind: spelt for kind, spelt in WORDS.items() if kind in self.types}
        if python_words:
            words = {k: (*spelt, *(w for w in PYTHON_WORDS if PYTHON_WORDS[w] in spelt)) for k, spelt in words.items()}
        # Text must not read as a value of another type that is not valid.
        starts = [STARTS[kind] for kind in sorted(self.limited & STARTS.keys())] + ['"'] * self.has_quotes
        barred = [rf"/\s*{start}(?s:.*)/" for start in starts]
        barred += [rf"/\s*({'|'.join(spelt)})\s*/" for kind, spelt in words.items() if kind in self.limited]
        texts = [" & ".join([*terms_of(rules), *(f"~{text}" for text in barred)]) for rules in self.texts]
        literals = [text for text in self.literals if not any(tag in text for tag in banned)]
        plain = [word for kind, spelt in words.items() if kind not in self.limited for word in spelt]
        raw = [f"({text})" for text in texts] + [grammar.text(text) if text else "/.{0}/" for text in literals + plain]
        options = [grammar.text_before(end, " | ".join(raw), banned)] if raw else []
        others = sorted(self.types - {"string"})
        if self.has_quotes or not (texts or literals):
            options.append(f"{grammar.json(schema)} {grammar.markup(end)}")
        elif others:
            options.append(f"{grammar.json(schema | {'type': others})} {grammar.markup(end)}")
        return grammar.choice(options)


def options_of(schema: Any, root: Any, room: int) -> Iterator[Schema]:
    """The schemas of which `schema` is the union, without their notes. `room` bounds their number and their depth."""
    schema = resolved(schema, root)
    rules = rules_of(schema) if isinstance(schema, dict) else {}
    match list(rules.items()):
        case [("anyOf" | "oneOf", [_, *_] as options)] | [("allOf", [_] as options)] if len(options) < room:
            for option in options:
                yield from options_of(option, root, room // max(len(options), 2))
        case _ if schema is not False:
            yield rules


def is_raw(rules: Schema) -> bool:
    """Whether `terms_of` can express the rules of a string. Unusual values of a format are written in quotes."""
    pattern, lengths = rules.get("pattern", ""), [rules.get(key, 0) for key in ("minLength", "maxLength")]
    if not isinstance(pattern, str) or not all(type(length) is int and 0 <= length < 1 << 20 for length in lengths):
        return False
    inner = re.sub(r"\\.|\[\^?(\\.|[^\]\\])*+\]", "", pattern).removeprefix("^").removesuffix("$")
    return not re.search(r"[$^]|\(\?[^:]", inner) and str(rules.get("format", "date")) in FORMATS


def terms_of(rules: Schema) -> Iterator[str]:
    from llguidance import regex_to_lark  # Only constrained answers need it.

    has_length = rules.keys() & {"minLength", "maxLength"}
    yield f"/(?s:.{{{rules.get('minLength', 0)},{rules.get('maxLength', '')}}})/" if has_length else ANY_TEXT
    if "format" in rules:
        yield f"/{FORMATS[rules['format']]}/"
    if pattern := rules.get("pattern"):
        # A pattern may match anywhere, unless it is anchored. `^a|b` is taken for `^(a|b)`, which is on the safe side.
        is_ended = re.sub(r"\\.", "", pattern).endswith("$")
        body = regex_to_lark(pattern[pattern.startswith("^") : len(pattern) - is_ended], "dw")
        yield f"/{'(?s:.*)' * (not pattern.startswith('^'))}({body}){'(?s:.*)' * (not is_ended)}/"
