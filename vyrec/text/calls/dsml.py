"""DSML, the format of DeepSeek V3.2, V4 and V4.1: an element for each call and each argument."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from vyrec.errors import InputError
from vyrec.text.calls.arguments import json_object, json_value
from vyrec.text.calls.format import CallFormat
from vyrec.text.calls.prose import pass_prose
from vyrec.text.grammar import Grammar
from vyrec.text.quoting import Markup
from vyrec.text.replies import CallReader, Reply
from vyrec.text.scanner import Parse, Scanner
from vyrec.text.schemas.parameters import Parameter, parameters_of
from vyrec.text.schemas.parts import Schema
from vyrec.text.tools import Call, to_json, to_serde_json

DSML = "｜DSML｜"


@dataclass(frozen=True)
class Tag:
    element: str
    """With a slash if the tag closes it. Empty at the end of the text."""
    attributes: dict[str, str] | None = None
    """None if the tag is broken."""


class DsmlReader(CallReader):
    MARKS = ("｜DSML", "DSML｜")
    MARKERS = (
        *MARKS,
        *(start + mark for mark in (*MARKS, "|DSML", "｜｜DSML") for start in ("<", "</")),
    )
    ELEMENTS = ("tool_calls", "function_calls", "invoke", "parameter")
    TAGS = (*MARKERS, *(start + element for element in ELEMENTS for start in ("<", "</")))
    """Within a block, a tag may lack its marker."""
    openings = (f"\n\n<{DSML}", *MARKERS, f"<tool_calls>\n<{DSML}", f"<function_calls>\n<{DSML}")

    BARS, WORD, SPACES = re.compile(r"[|｜]*"), re.compile(r"[a-zA-Z_▁]*"), re.compile(r"[ \t]*")
    BRACKETS, LATE_BRACKETS = re.compile(r">*"), re.compile(r"[\s>]*")
    ATTRIBUTE = re.compile(r"""\s*+(\w++)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)')""")
    PLAIN_START, PLAIN_END = re.compile(r"<parameter\s+name="), "</parameter>"

    def read(self, scanner: Scanner, reply: Reply, opening: str) -> Parse[None]:
        tag = yield from self._tag(scanner, opening.rpartition("\n")[2])
        in_block = is_call_open = False
        while tag.element:
            if tag.element in ("invoke", "parameter"):
                in_block, tag = True, (yield from self._read_call(scanner, reply, tag))
                is_call_open = tag.element != "/invoke"  # More of it may follow.
                continue
            if tag.element.endswith("calls"):
                in_block = is_call_open or not tag.element.startswith("/")
            if in_block:
                text, marker = yield from scanner.text_until(*self.TAGS)
                tag = yield from self._tag(scanner, marker)
                if tag.element in ("parameter", "/parameter", "/invoke") and text.strip():
                    reply.withdraw()
                else:
                    pass_prose(reply, text, marker)
            else:
                yield from scanner.run(self.BRACKETS if tag.attributes is not None else self.LATE_BRACKETS)
                yield from scanner.spaces()
                tag = yield from self._tag(scanner, (yield from scanner.skip(*self.MARKERS)))

    def _read_call(self, scanner: Scanner, reply: Reply, tag: Tag) -> Parse[Tag]:
        """Returns the tag that ended it."""
        name, members, bodies = "", dict[str, str | None](), list[str]()
        if tag.element == "parameter":
            reply.withdraw()  # The last call was closed too early.
        else:
            reply.confirm()
            name = tag.attributes["name"] if tag.attributes and tag.attributes.keys() == {"name"} else ""
            tag = Tag("/parameter")
        while tag.element and tag.element.lstrip("/") != "invoke" and not tag.element.endswith("calls"):
            if tag.element == "parameter":
                key = (tag.attributes or {}).get("name", "")
                value, tag = yield from self._read_value(scanner, tag, reply.types_of(name, key))
                members[key] = None if key in members else value
                continue
            if tag.element != "/parameter":
                members[""] = None
            yield from scanner.spaces()
            is_json = (yield from scanner.peek("{")) == "{"
            text, marker = yield from (scanner.json_text_until if is_json else scanner.text_until)(*self.TAGS)
            bodies += [text] if text else []
            tag = yield from self._tag(scanner, marker)
            if not marker and name and not members:
                pass_prose(reply, text, marker)
            elif tag.element == "/parameter" and not members and not bodies:
                name = ""
        is_closed = tag.element == "/invoke" or (tag.attributes is not None and bool(members or bodies))
        if bodies:
            arguments = None if members or bodies[1:] else json_object(bodies[0])
            is_closed = is_closed or not scanner.is_cut
        else:
            pairs = [f"{to_json(key)}: {value}" for key, value in members.items() if value]
            arguments = f"{{{', '.join(pairs)}}}" if len(pairs) == len(members) else None
        if name and arguments and is_closed:
            reply.call(name, arguments)
        return tag

    def _read_value(self, scanner: Scanner, opening: Tag, types: set[str] | None) -> Parse[tuple[str | None, Tag]]:
        """A parameter's value as JSON, and the tag after it."""
        attributes = opening.attributes or {}
        kind, text = attributes.get("string", "").lower(), (yield from scanner.spaces())
        is_json = kind == "false" and (yield from scanner.peek("{")) in ("{", "[", '"')
        rest, marker = yield from (scanner.json_text_until if is_json else scanner.text_until)(*self.MARKERS)
        text, tag = text + rest, (yield from self._tag(scanner, marker))
        is_closed = tag.element == "/parameter" and tag.attributes is not None
        if not is_closed:
            text, plain_end, after = text.partition(self.PLAIN_END)
            is_closed = bool(plain_end) and tag.element != "/parameter" and not after.strip()
        if not is_closed or "name" not in attributes or attributes.keys() - {"name", "string"}:
            return None, tag
        if not is_json and self.swallows_parameter(text):
            return None, tag
        return self._value(text, kind, types), tag

    @classmethod
    def swallows_parameter(cls, text: str) -> bool:
        """Whether a raw value may be two, with unmarked tags between them."""
        return bool(cls.PLAIN_START.search(text.rpartition(cls.PLAIN_END)[2]))

    def _value(self, text: str, kind: str, types: set[str] | None) -> str | None:
        """`kind` is the `string` attribute. Where that is missing or wrong, the declared `types` may decide."""
        if kind == "true":
            return to_json(text)
        value, may_be_text = json_value(text), types is None or "string" in types
        if value and (kind == "false" or not may_be_text):
            return value
        if kind != "false" and types == {"string"} and not (value or "").startswith('"'):
            return to_json(text)
        is_word = not value and text.strip()[:1] not in ("", "{", "[", '"')
        return to_json(text) if is_word and may_be_text else None

    def _tag(self, scanner: Scanner, marker: str) -> Parse[Tag]:
        """Reads the rest of a tag."""
        if not marker:
            return Tag("")
        slash = "/" * marker.startswith("</")
        if "DSML" in marker:
            yield from scanner.run(self.BARS)
            slash = slash or (yield from scanner.skip("/"))
            if (yield from scanner.run(self.SPACES)):
                element = yield from self._spaced_element(scanner)
            else:
                element = yield from scanner.run(self.WORD)
        else:
            element = marker.lstrip("</")
        if not element:
            yield from scanner.skip(">")
            return Tag("?") if (yield from scanner.peek(" ")) else Tag("")
        text, end = "", ""
        if (yield from scanner.peek(" ")) not in ("\n", "<"):
            text, end = yield from self._attribute_text(scanner)
        if not end and not (yield from scanner.peek(" ")):
            return Tag("")
        found, place = [], 0
        while attribute := self.ATTRIBUTE.match(text, place):
            found.append((attribute[1], attribute[2] or attribute[3] or ""))
            place = attribute.end()
        is_whole = end and not text[place:].strip() and len(dict(found)) == len(found)
        return Tag(slash + element, dict(found) if is_whole else None)

    def _spaced_element(self, scanner: Scanner) -> Parse[str]:
        """As V4.1 writes it. Any other word is prose, unless the end has cut it from an element."""
        elements = (*self.ELEMENTS, "calls")
        if element := (yield from scanner.skip(*elements)):
            return element
        word = yield from scanner.run(self.WORD)
        if (yield from scanner.peek(" ")) or not any(element.startswith(word) for element in elements):
            scanner.put_back(word)
        return ""

    def _attribute_text(self, scanner: Scanner) -> Parse[tuple[str, str]]:
        """Up to the bracket that ends a tag, and that bracket. A line break or another tag ends a broken one."""
        pieces: list[str] = []
        is_quoted = False
        while (marker := (yield from scanner.until('"', ">", "\n", *self.MARKERS, into=pieces.append))) == '"' or (
            marker == ">" and is_quoted
        ):
            pieces.append(marker)
            is_quoted ^= marker == '"'
        if marker != ">":
            scanner.put_back(marker)
        return "".join(pieces), ">" * (marker == ">")


class DsmlCalls(CallFormat):
    """Elements for the calls and their parameters. A value is raw text or JSON, as its `string` attribute says."""

    CLOSE = f"</{DSML}"
    arguments_apart = True

    def __init__(self, tag: str, json: Callable[[Any], str], no_parameters: str, space: str = "") -> None:
        self.json, self._no_parameters, self._space = json, no_parameters, space
        self._open, self._close = f"<{DSML}{space}", self.CLOSE + space
        self.begin, self.separator, self.end = f"\n\n{self._open}{tag}>\n", "\n", f"\n{self._close}{tag}>"

    @property
    def reader(self) -> CallReader:
        return DsmlReader()

    def write_call(self, call: Call) -> Iterator[str]:
        yield from (Markup(f'{self._open}invoke name="'), call.name, Markup('">'))
        yield Markup("" if call.arguments else self._no_parameters)
        for key, value in call.arguments.items():
            is_text = isinstance(value, str)
            yield from (Markup(f'\n{self._open}parameter name="'), key, Markup(f'" string="{to_json(is_text)}">'))
            yield from (value if is_text else self.json(value), Markup(f"{self._close}parameter>"))
        yield Markup(f"\n{self._close}invoke>")

    def call_grammar(self, grammar: Grammar, name: str, schema: Schema) -> str:
        parameters = " ".join(self._parameter_grammar(grammar, parameter) for parameter in parameters_of(name, schema))
        head, tail = grammar.markup(f'{self._open}invoke name="{name}">'), grammar.markup(f"{self._close}invoke>")
        return f'{head} "\\n" {parameters} "\\n"? {tail}'

    def _parameter_grammar(self, grammar: Grammar, parameter: Parameter) -> str:
        if re.search(r'["\\\n]', parameter.name or "") or self._has_tag(parameter.name or ""):
            raise InputError(f"This model's calls cannot spell the parameter {parameter.name!r:.60}. Rename it.")
        close, as_text = grammar.markup(self.CLOSE), grammar.text('" string="true">')
        if parameter.texts is None:
            texts, values = [], [f"{as_text} {grammar.text_through(self.CLOSE, DsmlReader.MARKERS)}"]
        else:
            texts = [text for text in parameter.texts if not self._has_tag(text)]
            values = [f"{as_text} {grammar.text(text) if text else ''} {close}" for text in texts]
        if not values or not parameter.only_text or texts != (parameter.texts or []):
            as_json = grammar.text('" string="false">')
            values.append(f"{as_json} {grammar.json(parameter.schema)} {close}")
        if parameter.name is None:
            name = grammar.word_except(r'/[^"\\<>|｜\x00-\x1f]{1,64}/', parameter.taken)
        else:
            name = grammar.text(parameter.name) if parameter.name else ""
        head = grammar.markup(f'{self._open}parameter name="')
        repeats = "*" if parameter.name is None else "" if parameter.required else "?"
        tail = grammar.markup(f"{self._space}parameter>\n")
        return grammar.rule(f"{head} {name} {grammar.choice(values)} {tail}") + repeats

    def _has_tag(self, text: str) -> bool:
        return any(marker in text for marker in DsmlReader.MARKERS) or DsmlReader.swallows_parameter(text)


V4_CALLS, V32_CALLS = DsmlCalls("tool_calls", to_serde_json, ""), DsmlCalls("function_calls", to_json, "\n")
V41_CALLS = DsmlCalls("calls", to_json, "\n", space=" ")
