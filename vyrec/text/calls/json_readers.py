"""Reads calls that are JSON objects, or a name and then one. A slip with one meaning is repaired."""

import json
import re

from vyrec.text.calls.arguments import json_object, members_of
from vyrec.text.calls.prose import pass_prose
from vyrec.text.replies import CallReader, Reply
from vyrec.text.scanner import Parse, Scanner

TAG_LETTERS = re.compile(r'[\w</>{"]*')
REMAINS = re.compile(r'</?tool|<?\w*call>|\{"name"')
LONE_NAME = re.compile(r"\s*+[\w.:-]*+\s*+([<\[]/?\w*+)?")
"""All that is left of a call that ends before its arguments."""


def call_in(text: str, is_closed: bool = True) -> tuple[str, str] | None:
    """The name and the arguments in the text of an object."""
    members = members_of(json_object(text) or "{}")
    name = members.pop("name", "")
    match [(key, value) for key, value in members.items() if key not in ("id", "type")]:
        case [("arguments" | "parameters", value)]:
            arguments = json_object(value)
        case [] if is_closed and not members:
            arguments = "{}"
        case _:
            return None
    return (json.loads(name), arguments) if arguments and name.startswith('"') else None


def with_line_breaks(tag: str) -> tuple[str, ...]:
    """The line breaks before a call are no content."""
    return tag, f"\n{tag}", f"\n\n{tag}"


def skip_remains(scanner: Scanner, openings: tuple[str, ...]) -> Parse[None]:
    """After a call's closing tag: skips a next call that has lost its opening one."""
    yield from scanner.spaces()
    scanner.put_back(word := (yield from scanner.run(TAG_LETTERS)))
    if REMAINS.match(word):
        scanner.put_back((yield from scanner.until(*openings)))


class ListedReader(CallReader):
    """A marker, then a JSON list of calls, or one call. Prose may name the `plain` markers, which are not tokens."""

    BETWEEN_CALLS = re.compile(r"[\s,]*")

    def __init__(self, *markers: str, plain: tuple[str, ...] = (), closers: tuple[str, ...] = ()) -> None:
        self._plain, self._closers = plain, closers
        self.openings = (*markers, *plain, *closers)

    def read(self, scanner: Scanner, reply: Reply, opening: str) -> Parse[None]:
        spaces = yield from scanner.spaces()
        first = yield from scanner.peek("[")
        if opening in self._closers:
            return (yield from skip_remains(scanner, self.openings))
        if opening in self._plain and first not in ("[", "{", ""):
            reply.content(opening + spaces)
            return
        if again := (yield from scanner.skip(*self.openings)):
            scanner.put_back(again)
            return
        is_list = bool((yield from scanner.skip("[")))
        yield from scanner.spaces()
        while (yield from scanner.skip("{")):
            text, marker = yield from scanner.json_text_until("}", *self.openings)
            reply.confirm()
            text = text if marker == "}" else text.rstrip().removesuffix("]")
            if (marker or not scanner.is_cut) and (call := call_in(f"{{{text}}}", is_closed=marker == "}")):
                reply.call(*call)
            if marker != "}":
                scanner.put_back(marker)
                return
            yield from scanner.run(self.BETWEEN_CALLS)
        if is_list and (yield from scanner.skip("]")):
            reply.confirm()
            yield from scanner.spaces()
            if (yield from scanner.peek("]")) not in ("]", "}", ",", '"'):
                return
        yield from self._pass_rest(scanner, reply)

    def _pass_rest(self, scanner: Scanner, reply: Reply) -> Parse[None]:
        text, marker = yield from scanner.text_until(*self.openings)
        scanner.put_back(marker)
        if marker or not any(opening.startswith(text.strip()) for opening in self.openings):
            pass_prose(reply, text, marker)


class MistralReader(ListedReader):
    """Before version 11 a list follows the marker. Since then a name does, and the arguments have their own marker."""

    CALL, ID, ARGUMENTS = "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"

    def __init__(self) -> None:
        super().__init__(self.CALL, self.ID, self.ARGUMENTS)

    def read(self, scanner: Scanner, reply: Reply, opening: str) -> Parse[None]:
        name, marker = "", opening
        if opening == self.CALL:
            yield from scanner.spaces()
            if (yield from scanner.peek("[")) in ("[", "{"):
                return (yield from super().read(scanner, reply, opening))
            name, marker = yield from scanner.text_until("{", *self.openings)
        if marker == self.ID:
            marker = (yield from scanner.text_until("{", *self.openings))[1]
        if marker == self.ARGUMENTS:
            yield from scanner.spaces()
            marker = yield from scanner.skip("{")
            if not marker:
                text, marker = yield from scanner.json_text_until(*self.openings)
                if (arguments := json_object(text)) and (marker or not scanner.is_cut):
                    reply.call(name.strip(), arguments)
                return scanner.put_back(marker)
        if marker != "{":
            pass_prose(reply, "" if LONE_NAME.fullmatch(name) else name, marker)
            return scanner.put_back(marker)
        text, marker = yield from scanner.json_text_until("}", *self.openings)
        if marker != "}":
            return scanner.put_back(marker)
        if arguments := json_object(f"{{{text}}}"):
            reply.call(name.strip(), arguments)
        yield from self._pass_rest(scanner, reply)


class LlamaReader(CallReader):
    """A call is an object that follows `<|python_tag|>`, or that begins the answer and names a declared tool."""

    TAG = "<|python_tag|>"
    openings = (TAG,)
    BETWEEN_CALLS = re.compile(r"[\s;,]*")
    FIRST_KEYS = ('"name"', '"type"', '"parameters"', '"arguments"')
    HEAD = re.compile(
        r'\{\s*+(?:"type"\s*+:\s*+"function"\s*+,\s*+)?"name"\s*+:\s*+"(?P<name>[^"]*+)'
        r'(?:"\s*+,\s*+"(?:parameters|arguments)"|(?P<end>(?:"\s*+(?:,\s*+(?:"\w*+)?)?)?\Z))'
    )
    BUILT_IN = re.compile(r"\s*+([\w.-]+)\.call\((.*)\)\s*+", re.DOTALL)
    KEYWORD = re.compile(r'("(?:[^"\\]|\\.)*+")|(\w++)\s*+=')

    def __init__(self, has_tools: bool = True) -> None:
        self._has_tools = has_tools

    def read(self, scanner: Scanner, reply: Reply, opening: str) -> Parse[None]:
        yield from scanner.spaces()
        is_json = (yield from scanner.peek("{")) == "{"
        while (yield from scanner.skip("{")):
            text, is_closed = yield from self._object(scanner)
            if is_closed and (call := call_in(text)):
                reply.call(*call)
            yield from scanner.run(self.BETWEEN_CALLS)
        text, marker = yield from scanner.text_until(self.TAG)
        scanner.put_back(marker)
        if is_json:
            pass_prose(reply, text, marker)
        elif built_in := self.BUILT_IN.fullmatch(text):
            members = self.KEYWORD.sub(lambda found: found[1] or f'"{found[2]}": ', built_in[2])
            if arguments := json_object(f"{{{members}}}"):
                reply.call(built_in[1], arguments)
        elif not re.match(r"[\w.-]+\.call\(", text):
            reply.content(text)  # Code for an interpreter that the chat does not have.

    def read_untagged(self, scanner: Scanner, reply: Reply) -> Parse[bool]:
        if not self._has_tools:
            return False
        text = yield from scanner.spaces()
        if brace := (yield from scanner.skip("{")):
            text += brace + (yield from scanner.spaces())
            if key := (yield from scanner.skip(*self.FIRST_KEYS)):
                scanner.put_back(key)
                rest, is_closed = yield from self._object(scanner)
                if self._is_call(text := text + rest[1:], is_closed, reply):
                    scanner.put_back(text)
                    yield from self.read(scanner, reply, "")
                    return True
        scanner.put_back(text)
        return False

    def _object(self, scanner: Scanner) -> Parse[tuple[str, bool]]:
        """The object whose brace has been read, and whether it is closed."""
        text, marker = yield from scanner.json_text_until("}")
        return f"{{{text}{marker}", bool(marker)

    def _is_call(self, text: str, is_closed: bool, reply: Reply) -> bool:
        """Whether it is one, whole or broken. Any other JSON is an answer."""
        if is_closed and (call := call_in(text)):
            return reply.is_declared(call[0])
        if not (head := self.HEAD.match(text.lstrip())):
            return False
        return reply.may_be_named(head["name"]) if head["end"] == "" else reply.is_declared(head["name"])
