"""Takes a model's answer apart, as it arrives, into reasoning, content and tool calls."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from vyrec.text.scanner import Parse, Scanner
from vyrec.text.schemas.parameters import parameter_types
from vyrec.text.schemas.unique_items import Place, RepeatFilter

THINK, END_THINK = "<think>", "</think>"


class ThinkTags(NamedTuple):
    """What a model writes around its reasoning."""

    begin: str = THINK
    end: str = END_THINK


USUAL_TAGS, MISTRAL_TAGS = ThinkTags(), ThinkTags("[THINK]", "[/THINK]")


@dataclass(frozen=True)
class Reasoning:
    text: str


@dataclass(frozen=True)
class Content:
    text: str


@dataclass(frozen=True)
class CallStart:
    index: int
    name: str


@dataclass(frozen=True)
class CallArguments:
    """The arguments of the call that has just started: the text of a JSON object."""

    index: int
    text: str


Delta = Reasoning | Content | CallStart | CallArguments
Functions = Mapping[str, Any]
"""The schema of each declared function's parameters, by its name."""
Sets = Mapping[str | None, Place]
"""Where repeats are dropped: in the arguments of a function, or under None in the content."""


class Reply:
    """Collects what a parser finds. It holds the last call back, since what follows may show that it was not whole."""

    def __init__(self, functions: Functions | None, parallel: bool, sets: Sets) -> None:
        self._functions, self._parallel, self._sets = functions, parallel, sets
        self._repeats = RepeatFilter(sets[None]) if None in sets else None
        self._found: list[Delta] = []
        self._held: tuple[str, str] | None = None
        self._calls = 0

    def is_declared(self, name: str) -> bool:
        return self._functions is None or name in self._functions

    def types_of(self, name: str, parameter: str) -> set[str] | None:
        return parameter_types(self.schema_of(name), parameter)

    def schema_of(self, name: str) -> Any:
        return (self._functions or {}).get(name)

    def may_be_named(self, start: str) -> bool:
        return self._functions is None or any(name.startswith(start) for name in self._functions)

    def reasoning(self, text: str) -> None:
        if text:
            self._found.append(Reasoning(text))

    def content(self, text: str) -> None:
        if text := self._repeats.push(text) if self._repeats else text:
            self.confirm()
            self._found.append(Content(text))

    def call(self, name: str, arguments: str) -> None:
        self.confirm()
        self._held = name, RepeatFilter(self._sets[name]).push(arguments) if name in self._sets else arguments

    def end_content(self) -> None:
        if repeats := self._repeats:
            self._repeats = None
            self.content(repeats.finish())

    def confirm(self) -> None:
        if self._held and self.is_declared(self._held[0]) and (self._parallel or not self._calls):
            self._found += CallStart(self._calls, self._held[0]), CallArguments(self._calls, self._held[1])
            self._calls += 1
        self._held = None

    def withdraw(self) -> None:
        self._held = None

    def take(self) -> list[Delta]:
        """What was found since the last time, with neighbouring texts of one kind joined."""
        found, self._found = self._found, []
        deltas: list[Delta] = []
        for kind, run in itertools.groupby(found, type):
            if kind is Reasoning or kind is Content:
                deltas.append(kind("".join(delta.text for delta in run if not isinstance(delta, CallStart))))
            else:
                deltas += run
        return deltas


class CallReader(ABC):
    openings: tuple[str, ...]
    """How the tags of calls begin. They end content."""

    @abstractmethod
    def read(self, scanner: Scanner, reply: Reply, opening: str) -> Parse[None]:
        """Reads what follows `opening`, up to where content may go on."""

    def read_untagged(self, scanner: Scanner, reply: Reply) -> Parse[bool]:
        """Reads the calls that begin an answer with no tag, if the format has such, and says whether there were any."""
        yield from ()
        return False


def thinking_after(prompt_end: str, tags: ThinkTags) -> bool | None:
    """Whether the answer begins in its reasoning. None if the prompt leaves that to the answer."""
    prompt_end = prompt_end.rstrip()
    return prompt_end.endswith(tags.begin) if prompt_end.endswith(tags) else None


class ReplyReader:
    """However an answer is split, its deltas join to the same reply. A call comes whole, or not at all.

    Calls must name one of `functions`, if those are given. Content that `is_json` is passed on untouched, and so
    is all content if there are neither `calls` nor `functions`. With `keeps_tags`, reasoning includes its tags.
    """

    def __init__(
        self,
        prompt_end: str,
        calls: CallReader | None = None,
        functions: Functions | None = None,
        *,
        sets: Sets | None = None,
        parallel: bool = True,
        is_json: bool = False,
        keeps_tags: bool = False,
        tags: ThinkTags = USUAL_TAGS,
    ) -> None:
        self._scanner = Scanner()
        self._reply = Reply(functions, parallel, sets or {})
        self._calls, self._functions, self._is_json = calls, functions, is_json
        self._openings, self._keeps_tags = calls.openings if calls else (), keeps_tags
        self._tags, self.has_reasoning = tags, thinking_after(prompt_end, tags)
        self._parser = self._parse()

    def push(self, text: str) -> list[Delta]:
        self._scanner.feed(text)
        next(self._parser, None)
        return self._reply.take()

    def finish(self, *, cut: bool = False) -> list[Delta]:
        """What was held back. The answer was `cut` if a limit or a stop string ended it."""
        self._scanner.end(cut)
        return self.push("")

    def _parse(self) -> Parse[None]:
        scanner, reply = self._scanner, self._reply
        hides_tags, spaces = self._calls is not None or self._functions is not None, ""
        can_reason = self.has_reasoning is not None
        if not can_reason or (hides_tags and not self.has_reasoning):
            spaces = yield from scanner.spaces()
            self.has_reasoning = bool((yield from scanner.skip(self._tags.begin)))
            reply.reasoning(spaces + self._tags.begin if self.has_reasoning and self._keeps_tags else "")
        think_tags = self._tags if hides_tags and (can_reason or self.has_reasoning) else ()
        if self.has_reasoning:
            yield from self._read_reasoning()
            spaces = ""
        if self._is_json:
            spaces += yield from scanner.spaces()
        if self._calls and (yield from self._calls.read_untagged(scanner, reply)):
            reply.confirm()
        elif opening := (yield from scanner.skip(*sorted(self._openings, key=len, reverse=True))):
            yield from self._read_calls(opening)
        else:
            reply.content(spaces)
            if self._is_json:
                yield from scanner.until(into=reply.content)
                reply.end_content()
        while marker := (yield from scanner.until(*self._openings, *think_tags, into=reply.content)):
            if marker not in think_tags:
                yield from self._read_calls(marker)

    def _read_calls(self, opening: str) -> Parse[None]:
        assert self._calls
        yield from self._calls.read(self._scanner, self._reply, opening)
        self._reply.confirm()
        yield from self._scanner.spaces()

    def _read_reasoning(self) -> Parse[None]:
        """From the first tag of a call on, it is held: only its end tells a quoted call from a real one."""
        marker = yield from self._scanner.until(self._tags.end, *self._openings, into=self._reply.reasoning)
        if marker == self._tags.end and self._keeps_tags:
            self._reply.reasoning(marker)
        elif marker in self._openings:
            text, end = yield from self._scanner.text_until(self._tags.end)
            if end:
                self._reply.reasoning(marker + text + end * self._keeps_tags)
            else:
                self._read_unclosed(marker + text)

    def _read_unclosed(self, text: str) -> None:
        """A model may call without closing its reasoning. Those calls count that are the last thing it chose to say."""
        reader, calls = ReplyReader("", self._calls, self._functions, tags=self._tags), list[tuple[str, str]]()
        for delta in reader.push(text) + reader.finish(cut=self._scanner.is_cut):
            match delta:
                case Content(prose):
                    self._reply.reasoning(prose)
                    calls.clear()
                case CallStart(_, name):
                    pass
                case CallArguments(_, arguments) if not self._scanner.is_cut:
                    calls.append((name, arguments))
        for call in calls:
            self._reply.call(*call)
        self._reply.confirm()


def text_in(deltas: Iterable[Delta], *kinds: type[Reasoning | Content]) -> str:
    return "".join(delta.text for delta in deltas if isinstance(delta, kinds))
