"""How each family of models spells tool calls. A format writes them, reads them and gives their grammar."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

from vyrec.errors import InputError
from vyrec.text.grammar import Grammar
from vyrec.text.quoting import Markup
from vyrec.text.replies import Reply
from vyrec.text.scanner import Parse, Scanner
from vyrec.text.schemas import Parameter, Schema, parameters_of
from vyrec.text.tools import NAME, Call, to_json

DSML = "｜DSML｜"


class CallFormat(ABC):
    """A block of calls is `begin`, the calls with `separator` between them, and `end`."""

    begin: str
    separator: str
    end: str

    @property
    @abstractmethod
    def openings(self) -> tuple[str, ...]:
        """The markers that end content and begin calls."""

    @abstractmethod
    def read(self, scanner: Scanner, reply: Reply, opening: str) -> Parse[list[str]]:
        """Reads what follows `opening`, up to where content may go on. Returns the texts that were in no call."""

    @abstractmethod
    def write_call(self, call: Call) -> Iterator[str]: ...

    @abstractmethod
    def call_grammar(self, grammar: Grammar, name: str, schema: Schema) -> str: ...

    def call_id(self, name: str, number: int) -> str | None:
        """The id of a chat's call of that number, if the model knows calls by ids of its own."""
        return None

    def write(self, calls: Sequence[Call]) -> Iterator[str]:
        for index, call in enumerate(calls):
            yield Markup(self.separator if index else self.begin)
            yield from self.write_call(call)
        if calls:
            yield Markup(self.end)

    def grammar(self, grammar: Grammar, functions: Mapping[str, Schema], parallel: bool) -> str:
        call = grammar.choice([self.call_grammar(grammar, name, schema) for name, schema in functions.items()])
        more = f"({grammar.markup(self.separator)} {call})*" if parallel else ""
        begin = grammar.choice(map(grammar.markup, sorted({self.begin, self.begin.lstrip()})))
        return f"{begin} {call} {more} {grammar.markup(self.end)}"


@dataclass(frozen=True)
class MarkedCalls(CallFormat):
    """A call is `call_begin`, `before_name`, the name, `before_arguments`, JSON, `after_arguments` and `call_end`."""

    begin: str
    call_begin: str
    before_arguments: str
    call_end: str
    end: str
    separator: str = ""
    before_name: str = ""
    after_arguments: str = ""
    numbered: bool = False
    """Whether `:0`, `:1` and so on follow the names, which makes them the calls' ids."""

    @property
    def openings(self) -> tuple[str, ...]:
        return self.begin, self.call_begin

    def call_id(self, name: str, number: int) -> str | None:
        return f"{self.before_name}{name}:{number}" if self.numbered else None

    def write_call(self, call: Call) -> Iterator[str]:
        yield Markup(self.call_begin)
        yield from [str(call.id)] if self.numbered else [Markup(self.before_name), call.name]
        yield from (Markup(self.before_arguments), to_json(call.arguments))
        yield Markup(self.after_arguments + self.call_end)

    def read(self, scanner: Scanner, reply: Reply, opening: str) -> Parse[list[str]]:
        marker, strays = opening, list[str]()
        while marker and marker != self.end:
            if marker == self.call_begin:
                marker = yield from self._read_call(scanner, reply, strays)
            else:
                text, marker = yield from scanner.text_until(*self._bounds)
                strays.append(text.replace("```", "", 1))  # The fence that closes V3's arguments.
        return strays

    @property
    def _bounds(self) -> tuple[str, ...]:
        return self.call_begin, self.call_end, self.end

    def _read_call(self, scanner: Scanner, reply: Reply, strays: list[str]) -> Parse[str]:
        head, marker = yield from scanner.text_until(self.before_arguments.rstrip(), *self._bounds)
        if not marker or not NAME.fullmatch(name := self._name_in(head)):
            strays.append(head)
            return marker
        reply.call(name)
        if marker in self._bounds:
            reply.arguments("{}")
            return marker
        yield from scanner.spaces()
        if (yield from scanner.peek("{")) == "{":
            reply.arguments((yield from scanner.until("{")))
            marker = yield from scanner.json_until("}", *self._bounds, into=reply.arguments)
            reply.arguments("}" if marker == "}" else "")
        else:
            text, marker = yield from scanner.text_until("```", *self._bounds)
            reply.arguments(text.strip() or ("{}" if marker else ""))
        return marker

    def _name_in(self, head: str) -> str:
        name = head.strip().removeprefix(self.before_name).strip()
        return re.sub(r":\d+$", "", name) if self.numbered else name

    def call_grammar(self, grammar: Grammar, name: str, schema: Schema) -> str:
        head = grammar.markup(self.call_begin + self.before_name + name) + " /:[0-9]{1,4}/" * self.numbered
        tail = grammar.markup(self.after_arguments + self.call_end)
        return f"{head} {grammar.markup(self.before_arguments)} {grammar.json(schema)} {tail}"


@dataclass(frozen=True)
class ListedCalls(CallFormat):
    """A marker, then a JSON list of objects that have a `name` and `arguments`."""

    markers: tuple[str, ...]
    separator: str = ", "
    end: str = "]"

    @property
    def begin(self) -> str:  # type: ignore[override]
        return self.markers[0] + "["

    @property
    def openings(self) -> tuple[str, ...]:
        return self.markers

    def write_call(self, call: Call) -> Iterator[str]:
        yield to_json({"name": call.name, "arguments": call.arguments})

    def read(self, scanner: Scanner, reply: Reply, opening: str) -> Parse[list[str]]:
        strays: list[str] = []
        yield from scanner.spaces()
        if (first := (yield from scanner.peek("["))) not in ("[", "{"):
            return strays
        marker = yield from scanner.until(first)
        while marker in ("[", "{"):
            if marker == "{":
                start, before = scanner.mark(), reply.calls
                yield from self._read_call(scanner, reply)
                if reply.calls == before:
                    strays.append(marker + scanner.since(start))
                if first == "{":
                    break
            text, marker = yield from scanner.text_until("{", "]")
            strays.append(text.removeprefix(","))
        return strays

    def _read_call(self, scanner: Scanner, reply: Reply) -> Parse[None]:
        name, streamed, marker = "", False, ","
        early: list[str] = []  # Arguments that come before the name, or as a string.
        while marker == ",":
            key: list[str] = []
            value: list[str] = []
            if (marker := (yield from scanner.json_until(":", "}", into=key.append))) != ":":
                break
            yield from scanner.spaces()
            is_arguments = string_in(key) in ("arguments", "parameters") and not streamed
            if is_arguments and name and (yield from scanner.peek("{")) == "{":
                streamed = True
                marker = yield from scanner.json_until(",", "}", into=reply.arguments)
                continue
            marker = yield from scanner.json_until(",", "}", into=value.append)
            if is_arguments:
                early = value
            elif string_in(key) == "name" and not name and (name := string_in(value)):
                reply.call(name)
        if name and not streamed:
            reply.arguments(string_in(early) or "".join(early).strip() or ("{}" if marker else ""))

    def call_grammar(self, grammar: Grammar, name: str, schema: Schema) -> str:
        head = grammar.text(f'{{"name": {to_json(name)}, "arguments": ')
        return f'{head} {grammar.json(schema)} "}}"'


def string_in(pieces: list[str]) -> str:
    """The string that `pieces` spell in JSON, or "" if they spell anything else."""
    text = "".join(pieces).strip()
    try:
        return str(json.loads(text)) if text.startswith('"') else ""
    except ValueError:
        return ""


class DsmlCalls(CallFormat):
    """Elements for the calls and their parameters. A value is raw text or JSON, as its `string` attribute says."""

    OPEN, CLOSE = f"<{DSML}", f"</{DSML}"
    ATTRIBUTE = re.compile(r'\b(name|string)="([^"]*)"')

    def __init__(self, tag: str) -> None:
        self.begin, self.separator, self.end = f"\n\n{self.OPEN}{tag}>\n", "\n", f"\n{self.CLOSE}{tag}>"

    @property
    def openings(self) -> tuple[str, ...]:
        return "\n\n" + self.OPEN, self.OPEN

    def write_call(self, call: Call) -> Iterator[str]:
        yield from (Markup(f'{self.OPEN}invoke name="'), call.name, Markup('">' if call.arguments else '">\n'))
        for key, value in call.arguments.items():
            is_text = isinstance(value, str)
            yield from (Markup(f'\n{self.OPEN}parameter name="'), key, Markup(f'" string="{to_json(is_text)}">'))
            yield from (value if is_text else to_json(value), Markup(f"{self.CLOSE}parameter>"))
        yield Markup(f"\n{self.CLOSE}invoke>")

    def read(self, scanner: Scanner, reply: Reply, opening: str) -> Parse[list[str]]:
        marker, strays = self.OPEN, list[str]()
        count: int | None = None  # Of the arguments so far, within a call.
        while marker:
            tag: list[str] = []
            if not (yield from scanner.json_until(">", into=tag.append)):
                return [*strays, marker + "".join(tag)]
            element, _, rest = "".join(tag).strip().partition(" ")
            attributes = dict(self.ATTRIBUTE.findall(rest))
            if element != "parameter" and count is not None:
                reply.arguments("}" if count else "{}")
                count = None
            if marker == self.CLOSE and element not in ("invoke", "parameter"):
                break
            if marker == self.OPEN and element == "invoke" and attributes.get("name"):
                reply.call(attributes["name"])
                count = 0
            elif marker == self.OPEN and element == "parameter" and count is not None:
                reply.arguments(f"{', ' if count else '{'}{to_json(attributes.get('name', ''))}: ")
                count += 1
                marker = yield from self._read_value(scanner, reply, attributes.get("string") != "false")
                continue
            elif rest:
                strays.append(f"{marker}{''.join(tag)}>")
            text, marker = yield from scanner.text_until(self.OPEN, self.CLOSE)
            strays.append(text)
        return strays

    def _read_value(self, scanner: Scanner, reply: Reply, is_text: bool) -> Parse[str]:
        if not is_text:
            return (yield from scanner.json_until(self.CLOSE, into=reply.arguments))
        reply.arguments('"')
        marker = yield from scanner.until(self.CLOSE, into=lambda text: reply.arguments(to_json(text)[1:-1]))
        reply.arguments('"' if marker else "")
        return marker

    def call_grammar(self, grammar: Grammar, name: str, schema: Schema) -> str:
        parameters = " ".join(self._parameter_grammar(grammar, parameter) for parameter in parameters_of(name, schema))
        head, tail = grammar.markup(f'{self.OPEN}invoke name="{name}">'), grammar.markup(f"{self.CLOSE}invoke>")
        return f'{head} "\\n" {parameters} "\\n"? {tail}'

    def _parameter_grammar(self, grammar: Grammar, parameter: Parameter) -> str:
        if re.search(r'["\\]', parameter.name or ""):
            raise InputError(f"This model's calls cannot spell the parameter {parameter.name!r:.60}. Rename it.")
        close, as_text = grammar.markup(self.CLOSE), grammar.text('" string="true">')
        if parameter.texts is None:
            values = [f"{as_text} {grammar.text_through(self.CLOSE)}"]
        else:
            values = [f"{as_text} {grammar.text(text) if text else ''} {close}" for text in parameter.texts]
        if not values or not parameter.only_text:
            as_json = grammar.text('" string="false">')
            values.append(f"{as_json} {grammar.json(parameter.schema)} {close}")
        name = "/[A-Za-z0-9_.-]{1,64}/" if parameter.name is None else grammar.text(parameter.name)
        head = grammar.markup(f'{self.OPEN}parameter name="')
        repeats = "*" if parameter.name is None else "" if parameter.required else "?"
        return grammar.rule(f'{head} {name} {grammar.choice(values)} "parameter>" "\\n"') + repeats


V4_CALLS, V32_CALLS = DsmlCalls("tool_calls"), DsmlCalls("function_calls")
V31_CALLS = MarkedCalls(
    "<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"
)
V3_CALLS = MarkedCalls(
    V31_CALLS.begin,
    V31_CALLS.call_begin,
    "\n```json\n",
    V31_CALLS.call_end,
    V31_CALLS.end,
    separator="\n",
    before_name="function<｜tool▁sep｜>",
    after_arguments="\n```",
)
KIMI_CALLS = MarkedCalls(
    "<|tool_calls_section_begin|>",
    "<|tool_call_begin|>",
    "<|tool_call_argument_begin|>",
    "<|tool_call_end|>",
    "<|tool_calls_section_end|>",
    before_name="functions.",
    numbered=True,
)
GRANITE_CALLS = ListedCalls(("<|tool_call|>", "<tool_call>"))


def format_for(template: str, added_tokens: Container[str]) -> CallFormat | None:
    """The format that a model's template writes or, failing that, its vocabulary has the markers of."""
    if DSML in template:
        return V32_CALLS if "function_calls" in template else V4_CALLS
    if V31_CALLS.begin in template:
        return V3_CALLS if "```json" in template else V31_CALLS
    for calls in (KIMI_CALLS, GRANITE_CALLS, V3_CALLS):
        if calls.openings[0] in template or calls.openings[0] in added_tokens:
            return calls
    return None
