"""How each family of models spells tool calls. A format writes them, reads them and gives their grammar."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from vyrec.errors import InputError
from vyrec.text.call_readers import DSML as DSML
from vyrec.text.call_readers import DsmlReader, MarkedReader
from vyrec.text.grammar import Grammar
from vyrec.text.quoting import Markup
from vyrec.text.replies import CallReader, Reply
from vyrec.text.scanner import Parse, Scanner
from vyrec.text.schemas import Parameter, Schema, parameters_of
from vyrec.text.tools import Call, to_json, to_serde_json


class CallFormat(CallReader):
    """A block of calls is `begin`, the calls with `separator` between them, and `end`."""

    begin: str
    separator: str
    end: str
    one_per_turn = False
    """Whether the model was taught to wait for each result before it calls again."""
    arguments_apart = False
    """Whether each argument is written by itself, and not as a member of a JSON object."""

    @property
    @abstractmethod
    def reader(self) -> CallReader: ...

    @property
    def openings(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.reader.openings

    def read(self, scanner: Scanner, reply: Reply, opening: str) -> Parse[None]:
        return self.reader.read(scanner, reply, opening)

    def read_untagged(self, scanner: Scanner, reply: Reply) -> Parse[bool]:
        return self.reader.read_untagged(scanner, reply)

    def without_tools(self) -> CallReader | None:
        """For a chat that has no tools, where only the model's own tokens make tags."""
        return self.reader

    @abstractmethod
    def write_call(self, call: Call) -> Iterator[str]: ...

    @abstractmethod
    def call_grammar(self, grammar: Grammar, name: str, schema: Schema) -> str: ...

    def call_id(self, name: str, number: int, given: Any = None) -> str | None:
        """The id of a chat's call of that number, if the model knows calls by ids of its own."""
        return None

    def new_id(self, index: int) -> str:
        """For a client. V4's prompt lists past calls in the order of their ids."""
        return f"call_{index:04}{uuid4().hex[:20]}"

    def write(self, calls: Sequence[Call]) -> Iterator[str]:
        for index, call in enumerate(calls):
            yield Markup(self.separator if index else self.begin)
            yield from self.write_call(call)
        if calls:
            yield Markup(self.end)

    def grammar(self, grammar: Grammar, functions: Mapping[str, Schema], parallel: bool) -> str:
        """An answer that is a block of calls."""
        begin = grammar.choice(map(grammar.markup, sorted({self.begin, self.begin.lstrip()})))
        return f"{begin} {self._calls_grammar(grammar, functions, parallel)[1]} {grammar.markup(self.end)}"

    def free_grammar(self, grammar: Grammar, functions: Mapping[str, Schema], parallel: bool) -> str:
        """Free text with blocks of calls in it. The text cannot open a call in any other way."""
        opening, gap = self.begin.strip(), self.begin[len(self.begin.rstrip()) :]
        calls = self._calls_grammar(grammar, functions, parallel)[1]
        return grammar.text_with({opening: f"{grammar.markup(gap)} {calls} {grammar.markup(self.end)}"}, self.openings)

    def _calls_grammar(self, grammar: Grammar, functions: Mapping[str, Schema], parallel: bool) -> tuple[str, str]:
        """One call, and all those of a block."""
        call = grammar.choice([self.call_grammar(grammar, name, schema) for name, schema in functions.items()])
        return call, f"{call} ({grammar.markup(self.separator)} {call})*" if parallel else call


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
    def reader(self) -> CallReader:
        return MarkedReader("<|tool_call") if self.numbered else MarkedReader("<｜tool▁", "<｜tool_", "<|tool▁")

    def call_id(self, name: str, number: int, given: Any = None) -> str | None:
        return f"{self.before_name}{name}:{number}" if self.numbered else None

    def write_call(self, call: Call) -> Iterator[str]:
        yield Markup(self.call_begin)
        yield from [str(call.id)] if self.numbered else [Markup(self.before_name), call.name]
        yield from (Markup(self.before_arguments), to_json(call.arguments))
        yield Markup(self.after_arguments + self.call_end)

    def call_grammar(self, grammar: Grammar, name: str, schema: Schema) -> str:
        head = grammar.markup(self.call_begin + self.before_name + name) + " /:[0-9]{1,4}/" * self.numbered
        tail = grammar.markup(self.after_arguments + self.call_end)
        return f"{head} {grammar.markup(self.before_arguments)} {grammar.json(schema)} {tail}"


class TaggedCalls(CallFormat):
    """Each call stands between tags of its own, with `gap` between neighbours."""

    begin, end = "<tool_call>", "</tool_call>"

    def __init__(self, gap: str = "\n") -> None:
        self.separator = self.end + gap + self.begin

    def without_tools(self) -> CallReader | None:
        return None  # Clients that describe tools in a message of their own look for these tags in the content.

    def grammar(self, grammar: Grammar, functions: Mapping[str, Schema], parallel: bool) -> str:
        call = self._calls_grammar(grammar, functions, parallel)[0]
        tagged = grammar.rule(f'"\\n"? {grammar.markup(self.begin)} {call} {grammar.markup(self.end)}')
        return tagged + "+" * parallel

    def free_grammar(self, grammar: Grammar, functions: Mapping[str, Schema], parallel: bool) -> str:
        return super().free_grammar(grammar, functions, parallel=False)  # The free text joins any number.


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
