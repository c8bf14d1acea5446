"""The formats in which a call is a JSON object, or a name and then one: Granite, Hermes, Llama 3 and Mistral."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from uuid import uuid4

from vyrec.text.calls.format import CallFormat, TaggedCalls
from vyrec.text.calls.json_readers import ListedReader, LlamaReader, MistralReader, with_line_breaks
from vyrec.text.grammar import ANY_TEXT, Grammar
from vyrec.text.quoting import Markup
from vyrec.text.replies import CallReader
from vyrec.text.schemas.parts import Schema
from vyrec.text.tools import Call, to_json


def open_object(grammar: Grammar, name: str, schema: Schema, key: str = "arguments") -> str:
    """A call's object, up to its closing brace."""
    head = grammar.text(f'{{"name": {to_json(name)}, "{key}": ')
    return f"{head} {grammar.json(schema)}"


class GraniteCalls(CallFormat):
    """A marker, then a JSON list of objects that have a `name` and `arguments`."""

    MARKER, PLAIN_MARKER = "<|tool_call|>", "<tool_call>"
    begin, separator, end = MARKER + "[", ", ", "]"

    @property
    def reader(self) -> CallReader:
        return ListedReader(self.MARKER, plain=(self.PLAIN_MARKER,), closers=("</tool_call>",))

    def without_tools(self) -> CallReader:
        return ListedReader(self.MARKER)

    def write_call(self, call: Call) -> Iterator[str]:
        yield to_json({"name": call.name, "arguments": call.arguments})

    def free_grammar(self, grammar: Grammar, functions: Mapping[str, Schema], parallel: bool) -> str:
        call, calls = self._calls_grammar(grammar, functions, parallel)
        block = grammar.choice([f'/[ \\n]/? "[" {calls} "]"', f"/[ \\n]/? {call}"])
        block_or_prose = grammar.choice([block, r"/[ \n]?[^\s\x00-\x1f\[{<]/"])
        blocks = {self.MARKER: block, self.PLAIN_MARKER: block_or_prose}
        return grammar.text_with(blocks, list(blocks))

    def call_grammar(self, grammar: Grammar, name: str, schema: Schema) -> str:
        return f'{open_object(grammar, name, schema)} "}}"'


class HermesCalls(TaggedCalls):
    """An object with a `name` and `arguments`, on a line between tags. Qwen2.5 and Qwen3 write these."""

    @property
    def reader(self) -> CallReader:
        return ListedReader(*with_line_breaks(self.begin), closers=(self.end,))

    def write_call(self, call: Call) -> Iterator[str]:
        yield f"\n{to_json({'name': call.name, 'arguments': call.arguments})}\n"

    def call_grammar(self, grammar: Grammar, name: str, schema: Schema) -> str:
        return f'"\\n" {open_object(grammar, name, schema)} "}}" "\\n"'


class LlamaCalls(CallFormat):
    """An object with a `name` and `parameters` is the whole answer. `<|python_tag|>` may come before it."""

    begin, separator, end = "", "; ", ""
    one_per_turn = True

    @property
    def reader(self) -> CallReader:
        return LlamaReader()

    def without_tools(self) -> CallReader:
        return LlamaReader(has_tools=False)

    def write_call(self, call: Call) -> Iterator[str]:
        yield to_json({"name": call.name, "parameters": call.arguments})

    def call_grammar(self, grammar: Grammar, name: str, schema: Schema) -> str:
        return f'{open_object(grammar, name, schema, "parameters")} "}}"'

    def grammar(self, grammar: Grammar, functions: Mapping[str, Schema], parallel: bool) -> str:
        return f"({grammar.markup(LlamaReader.TAG)})? {self._calls_grammar(grammar, functions, parallel)[1]}"

    def free_grammar(self, grammar: Grammar, functions: Mapping[str, Schema], parallel: bool) -> str:
        keys = "|".join(LlamaReader.FIRST_KEYS)
        prose = rf"{ANY_TEXT} & ~/\s*\{{\s*({keys})(?s:.*)/ & {grammar.lacking(self.openings)}"
        return grammar.choice([grammar.rule(prose, "TEXT"), self.grammar(grammar, functions, parallel)])


class MistralCalls(CallFormat):
    """A call is a marker, a name, an id in version 11, another marker and the arguments."""

    ID = "[a-zA-Z0-9]{9}"
    begin, separator, end = MistralReader.CALL, MistralReader.CALL, ""

    def __init__(self, writes_ids: bool = True) -> None:
        self._writes_ids = writes_ids

    @property
    def reader(self) -> CallReader:
        return MistralReader()

    def call_id(self, name: str, number: int, given: Any = None) -> str:
        return given if isinstance(given, str) and re.fullmatch(self.ID, given) else f"call{number:05}"

    def new_id(self, index: int) -> str:
        return uuid4().hex[:9]

    def write_call(self, call: Call) -> Iterator[str]:
        yield call.name
        if self._writes_ids:
            yield from (Markup(MistralReader.ID), str(call.id))
        yield from (Markup(MistralReader.ARGUMENTS), to_json(call.arguments))

    def call_grammar(self, grammar: Grammar, name: str, schema: Schema) -> str:
        own_id = f"({grammar.markup(MistralReader.ID)} /{self.ID}/)?" * self._writes_ids
        return f"{grammar.text(name)} {own_id} {grammar.markup(MistralReader.ARGUMENTS)} {grammar.json(schema)}"

    def free_grammar(self, grammar: Grammar, functions: Mapping[str, Schema], parallel: bool) -> str:
        """Calls end the answer. The reader would take any words after them for the remains of one."""
        calls = self._calls_grammar(grammar, functions, parallel)[1]
        return grammar.text_then(self.begin, calls, self.openings)


class ListedMistralCalls(MistralCalls):
    """Versions 3 to 7: the marker, then a JSON list. SentencePiece's have a space before the list."""

    begin, separator, end = MistralReader.CALL + "[", ", ", "]"

    def write_call(self, call: Call) -> Iterator[str]:
        yield to_json({"name": call.name, "arguments": call.arguments, "id": call.id})

    def call_grammar(self, grammar: Grammar, name: str, schema: Schema) -> str:
        return f'{open_object(grammar, name, schema)} /, "id": "{self.ID}"/? "}}"'

    def grammar(self, grammar: Grammar, functions: Mapping[str, Schema], parallel: bool) -> str:
        return f"{grammar.markup(MistralReader.CALL)} {self._list_grammar(grammar, functions, parallel)}"

    def free_grammar(self, grammar: Grammar, functions: Mapping[str, Schema], parallel: bool) -> str:
        return grammar.text_with({MistralReader.CALL: self._list_grammar(grammar, functions, parallel)}, self.openings)

    def _list_grammar(self, grammar: Grammar, functions: Mapping[str, Schema], parallel: bool) -> str:
        return f'/ ?\\[/ {self._calls_grammar(grammar, functions, parallel)[1]} "]"'


GRANITE_CALLS, HERMES_CALLS, LLAMA_CALLS = GraniteCalls(), HermesCalls(), LlamaCalls()
MISTRAL_V3_CALLS, MISTRAL_V11_CALLS = ListedMistralCalls(), MistralCalls()
MISTRAL_CALLS = MistralCalls(writes_ids=False)
