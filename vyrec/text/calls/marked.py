"""The formats in which special tokens mark a call's name and its JSON: DeepSeek V3, R1 and V3.1, and Kimi."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from vyrec.text.calls.arguments import json_object
from vyrec.text.calls.format import CallFormat
from vyrec.text.calls.prose import pass_prose
from vyrec.text.grammar import Grammar
from vyrec.text.quoting import Markup
from vyrec.text.replies import CallReader, Reply
from vyrec.text.scanner import Parse, Scanner
from vyrec.text.schemas.parts import Schema
from vyrec.text.tools import Call, to_json


class MarkedReader(CallReader):
    """The tags of all these families have the same roles, and models mix them up."""

    TAG_LETTERS = re.compile(r"[a-z_▁]*")
    ROLES = {
        **dict.fromkeys(("calls_begin", "calls_section_begin"), "begin"),
        **dict.fromkeys(("calls_end", "calls_section_end"), "end"),
        **dict.fromkeys(("sep", "call_argument_begin"), "arguments"),
        "call_begin": "call",
        "call_end": "call_end",
    }
    HEAD = re.compile(r"\s*+(?:function\s*+\0\s*+(?=[\w.-]))?([\w.-]++(?:::[\w.-]++)?)(?::\d++)?\s*+\0?")
    """A null character stands for the tag before the arguments."""

    def __init__(self, *openings: str) -> None:
        self.openings = openings

    def read(self, scanner: Scanner, reply: Reply, opening: str) -> Parse[None]:
        role = yield from self._role(scanner, opening)
        while role in ("begin", "call", "arguments"):
            role = yield from self._read_calls(scanner, reply, role)

    def _read_calls(self, scanner: Scanner, reply: Reply, role: str) -> Parse[str]:
        """Up to the next tag that is not part of a call or its end. Returns its role."""
        while True:
            is_open, parts = role in ("call", "arguments"), [""] * (role == "arguments")
            if role == "call":
                reply.confirm()
            while True:
                read = scanner.json_text_until if is_open else scanner.text_until
                text, marker = yield from read(*self.openings)
                parts.append(text)
                if (role := (yield from self._role(scanner, marker))) != "arguments":
                    break
                is_open = True
            if is_open or role == "call_end" and text.strip():
                if not self._add(reply, "\0".join(parts), role, scanner.is_cut) and role == "end":
                    return "begin"  # The rest of the call may follow.
            else:
                pass_prose(reply, text, marker)
            if role != "call_end":
                return role

    def _add(self, reply: Reply, text: str, closer: str, is_cut: bool) -> bool:
        """Whether it was whole."""
        reply.withdraw()  # If no tag began this call, it may be the rest of the last one.
        if not (head := self.HEAD.match(text)):
            return False
        name, body = head[1].removeprefix("functions."), text[head.end() :]
        name = head[1] if reply.is_declared(head[1]) and not reply.is_declared(name) else name
        if closer == "call_end" and not re.sub("```(json)?", "", body).strip():
            reply.call(name, "{}")  # Its arguments may yet follow a tag that came too early.
        elif (arguments := json_object(body)) and (closer or not is_cut):
            reply.call(name, arguments)
            reply.confirm()
            return True
        return False

    def _role(self, scanner: Scanner, marker: str) -> Parse[str]:
        """Reads the rest of a tag. The end of the text has no role, nor has a tag that it cuts."""
        if not marker:
            return ""
        name = marker[len("<|tool_") :] + (yield from scanner.run(self.TAG_LETTERS))
        yield from scanner.skip("｜", "|")
        if not (yield from scanner.skip(">")) and not (yield from scanner.peek(" ")):
            return ""
        name = name.replace("▁", "_")
        return self.ROLES.get(name, "end" if name.startswith("output") else "begin")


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
