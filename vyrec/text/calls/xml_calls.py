"""The formats that put each argument between tags, with no mark of its type: Qwen3-Coder's and GLM's."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from vyrec.errors import InputError
from vyrec.text.calls.format import TaggedCalls
from vyrec.text.calls.json_readers import LONE_NAME, call_in, skip_remains, with_line_breaks
from vyrec.text.calls.prose import pass_prose
from vyrec.text.calls.raw_values import RawValue
from vyrec.text.grammar import Grammar
from vyrec.text.quoting import Markup
from vyrec.text.replies import CallReader, Reply
from vyrec.text.scanner import Parse, Scanner
from vyrec.text.schemas.parameters import Parameter, parameters_of
from vyrec.text.schemas.parts import Schema
from vyrec.text.tools import NAME, Call, to_json

BEGIN, END = TaggedCalls.begin, TaggedCalls.end
KEY = r"[^<>\x00-\x1f]"


@dataclass(frozen=True)
class Tags:
    """A call is `name`, its name, `name_end`, the arguments and `call_end`. Empty tags are not written."""

    name: str
    name_end: str
    key: str
    key_end: str
    value: str
    value_end: str
    call_end: str
    line: str
    """What follows each element, and stands on both sides of a value."""
    swallowed: str
    """Matches where a value has run on into the next, for want of a whole tag."""


class XmlReader(CallReader):
    WORD = re.compile(r"[\w.:>-]*")

    def __init__(self, tags: Tags) -> None:
        self._form = tags
        inner = (tags.name, tags.key, tags.key_end, tags.value, tags.value_end, tags.call_end)
        self._inner = tuple(tag for tag in inner if tag.startswith("<"))
        self._tags = (BEGIN, END, *self._inner)
        # Qwen's inner tags are plain text, which prose may hold. Only that of the name shows a call that lacks BEGIN.
        self.openings = (*with_line_breaks(BEGIN), END, *([tags.name] if tags.name else self._inner))
        self._name = re.compile(rf"\s*+([^\s<>]++)\s*+{tags.name_end}\s*+")

    def read(self, scanner: Scanner, reply: Reply, opening: str) -> Parse[None]:
        tag = opening.strip()
        while tag:
            tag = yield from (self._after_end(scanner, reply) if tag == END else self._read_part(scanner, reply, tag))

    def _read_part(self, scanner: Scanner, reply: Reply, tag: str) -> Parse[str]:
        """From `tag` up to the next one that is not an argument's, which it returns."""
        form, members = self._form, list[tuple[str, str | None]]()
        text, after = ("", tag) if tag == form.key else (yield from scanner.text_until(*self._tags))
        named = self._name.fullmatch(text) if tag == (form.name or BEGIN) else None
        name = named[1] if named and NAME.fullmatch(named[1]) else ""
        while after == form.key:
            key, value, after = yield from self._read_member(scanner, reply, name)
            members.append((key, value))
        is_closed = after in (END, form.call_end or END) or (after == BEGIN and members)
        if name and is_closed:
            reply.confirm()
            if all(value for _, value in members) and len(dict(members)) == len(members):
                reply.call(name, "{" + ", ".join(f"{to_json(key)}: {value}" for key, value in members) + "}")
        elif tag == BEGIN and after == END and (call := call_in(text)):
            reply.call(*call)
        elif members or tag in (form.key_end, form.value, form.value_end) or after in (form.key_end, form.value_end):
            if not name or not members:
                reply.withdraw()  # The last call was closed too early.
        elif tag != form.name and not LONE_NAME.fullmatch(text):
            pass_prose(reply, text, after)
        # Where Qwen's call lacks its inner closing tag, more of it may follow the outer one.
        return form.call_end if after == END and tag == form.name else after

    def _after_end(self, scanner: Scanner, reply: Reply) -> Parse[str]:
        """The next tag, if no more than a word comes before it. An inner one shows that the call was not over."""
        yield from scanner.spaces()
        word = (yield from scanner.run(self.WORD)) + (yield from scanner.spaces())
        tag = yield from scanner.skip(*self._inner, END)
        if not tag:
            scanner.put_back(word)
            yield from skip_remains(scanner, self.openings)
        elif word:
            reply.withdraw()
        return tag

    def _read_member(self, scanner: Scanner, reply: Reply, name: str) -> Parse[tuple[str, str | None, str]]:
        """An argument's key, its value as JSON unless it is broken, and the tag after it."""
        form = self._form
        key, tag = yield from scanner.text_until(form.key_end, *self._tags)
        if tag == form.key_end and form.value:
            gap, tag = yield from scanner.text_until(*self._tags)
            key = "" if gap.strip() or tag != form.value else key
        if tag != (form.value or form.key_end):
            return key, None, tag
        raw = RawValue.of(reply.schema_of(name), key := key.strip())
        text = yield from scanner.spaces()
        is_json = (raw.has_quotes or "string" not in raw.types) and (yield from scanner.peek("{")) in ("{", "[", '"')
        rest, tag = yield from self._read_value(scanner, is_json)
        if rest is None or not re.fullmatch(f"{KEY}+", key) or (not is_json and re.search(form.swallowed, text + rest)):
            return key, None, tag
        return key, raw.read((text + rest).removeprefix(form.line).removesuffix(form.line), bool(form.line)), tag

    def _read_value(self, scanner: Scanner, is_json: bool) -> Parse[tuple[str | None, str]]:
        """A value may hold its own closing tag, so only one that another tag follows ends it."""
        form, pieces = self._form, list[str]()
        # Qwen may leave out the last closing tag.
        ends = [form.value_end, *[f"\n{form.call_end}\n{END}"] * bool(form.call_end)]
        while True:
            text, tag = yield from (scanner.json_text_until if is_json else scanner.text_until)(*ends)
            pieces.append(text)
            if tag != form.value_end:
                is_whole = tag and not re.search(r"\n<[^\n]*\Z", text)
                return "".join(pieces) + form.line if is_whole else None, tag and END
            spaces = yield from scanner.spaces()
            after = yield from scanner.skip(form.key, END, BEGIN, form.call_end or END)
            if after or not (yield from scanner.peek(" ")):
                return "".join(pieces), after
            pieces += tag, spaces


class XmlCalls(TaggedCalls):
    arguments_apart = True

    def __init__(self, tags: Tags) -> None:
        super().__init__(tags.line)
        self._tags = tags

    @cached_property
    def reader(self) -> CallReader:
        return XmlReader(self._tags)

    def write_call(self, call: Call) -> Iterator[str]:
        tags = self._tags
        yield from (Markup(tags.line + tags.name), call.name, Markup(tags.name_end + tags.line))
        for key, value in call.arguments.items():
            yield from (Markup(tags.key), key, Markup(tags.key_end + tags.value + tags.line))
            yield from (
                value if isinstance(value, str) else to_json(value),
                Markup(tags.line + tags.value_end + tags.line),
            )
        yield Markup(tags.call_end + tags.line)

    def call_grammar(self, grammar: Grammar, name: str, schema: Schema) -> str:
        tags = self._tags
        members = " ".join(self._member_grammar(grammar, schema, each) for each in parameters_of(name, schema))
        head = grammar.markup(tags.line + tags.name + name + tags.name_end)
        return f"{head} {self._line_break} {members} {grammar.markup(tags.call_end + tags.line)}"

    @property
    def _line_break(self) -> str:
        """GLM writes them up to 4.6."""
        return '"\\n"' if self._tags.line else '"\\n"?'

    def _member_grammar(self, grammar: Grammar, root: Schema, parameter: Parameter) -> str:
        tags, name = self._tags, parameter.name
        if name is not None and (name != name.strip() or not re.fullmatch(f"{KEY}+", name)):
            raise InputError(f"This model's calls cannot spell the parameter {name!r:.60}. Rename it.")
        free_name = rf"/[^\s<>\x00-\x1f]({KEY}{{0,62}}[^\s<>\x00-\x1f])?/"
        key = grammar.text(name) if name else grammar.word_except(free_name, parameter.taken)
        opening = f"{self._line_break} {grammar.markup(tags.value)}"
        banned = [tag for tag in (tags.key, tags.key_end, tags.value, tags.value_end, tags.call_end) if tag[1:]]
        value = RawValue.of(root, name).grammar(
            grammar, parameter.schema, tags.line + tags.value_end, banned, bool(tags.line)
        )
        repeats = "*" if name is None else "" if parameter.required else "?"
        head = f"{grammar.markup(tags.key)} {key} {grammar.markup(tags.key_end)}"
        return grammar.rule(f"{head} {opening} {value} {self._line_break}") + repeats


QWEN_CALLS = XmlCalls(
    Tags(
        name="<function=",
        name_end=">",
        key="<parameter=",
        key_end=">",
        value="",
        value_end="</parameter>",
        call_end="</function>",
        line="\n",
        swallowed=r"<parameter=|\n</parameter>",
    )
)
GLM_CALLS = XmlCalls(
    Tags(
        name="",
        name_end="",
        key="<arg_key>",
        key_end="</arg_key>",
        value="<arg_value>",
        value_end="</arg_value>",
        call_end="",
        line="",
        swallowed=r"</?arg_key>|<arg_value>|</arg_value>\s*+(<|\Z)",
    )
)
