"""What a format for tool calls does: it writes them, reads them and gives their grammar.

Its reader takes calls as models really write them. A slip with one meaning is repaired; any other loses the call.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from uuid import uuid4

from vyrec.text.grammar import Grammar
from vyrec.text.quoting import Markup
from vyrec.text.replies import CallReader, Reply
from vyrec.text.scanner import Parse, Scanner
from vyrec.text.schemas.parts import Schema
from vyrec.text.tools import Call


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
