"""Takes a model's answer apart, as it arrives, into reasoning, content and tool calls."""

import itertools
from dataclasses import dataclass, replace
from typing import Protocol

from vyrec.text.scanner import Parse, Scanner

THINK, END_THINK = "<think>", "</think>"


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
    """A piece of the JSON text of a call's arguments."""

    index: int
    text: str


Delta = Reasoning | Content | CallStart | CallArguments


class Reply:
    """Collects what a parser finds."""

    def __init__(self) -> None:
        self._found: list[tuple[Delta, str]] = []
        self.calls = 0

    def reasoning(self, text: str) -> None:
        self._found.append((Reasoning(""), text))

    def content(self, text: str) -> None:
        self._found.append((Content(""), text))

    def call(self, name: str) -> None:
        self._found.append((CallStart(self.calls, name), ""))
        self.calls += 1

    def arguments(self, text: str) -> None:
        self._found.append((CallArguments(self.calls - 1, ""), text))

    def take(self) -> list[Delta]:
        """What was found since the last time, with neighbours of one kind joined."""
        found, self._found = self._found, []
        deltas: list[Delta] = []
        for delta, run in itertools.groupby(found, lambda item: item[0]):
            if isinstance(delta, CallStart):
                deltas.append(delta)
            elif text := "".join(text for _, text in run):
                deltas.append(replace(delta, text=text))
        return deltas


class CallReader(Protocol):
    @property
    def openings(self) -> tuple[str, ...]:
        """The markers that end content and begin calls."""

    def read(self, scanner: Scanner, reply: Reply, opening: str) -> Parse[list[str]]:
        """Reads what follows `opening`, up to where content may go on. Returns the texts that were in no call."""


def thinking_after(prompt_end: str) -> bool | None:
    """Whether the answer begins in its reasoning. None if the prompt leaves that to the answer."""
    prompt_end = prompt_end.rstrip()
    return prompt_end.endswith(THINK) if prompt_end.endswith((THINK, END_THINK)) else None


class ReplyReader:
    """However an answer is split, its deltas join to the same reply. What makes no call stays text."""

    def __init__(self, prompt_end: str, calls: CallReader | None = None) -> None:
        self._scanner = Scanner()
        self._reply = Reply()
        self._calls = calls
        self.has_reasoning = thinking_after(prompt_end)
        self._parser = self._parse()

    def push(self, text: str) -> list[Delta]:
        self._scanner.feed(text)
        next(self._parser, None)
        return self._reply.take()

    def finish(self) -> list[Delta]:
        """What was held back."""
        self._scanner.end()
        return self.push("")

    def _parse(self) -> Parse[None]:
        scanner, reply = self._scanner, self._reply
        openings = self._calls.openings if self._calls else ()
        if self.has_reasoning is None:
            self.has_reasoning = yield from self._open_reasoning()
        reasoning = self.has_reasoning
        while True:
            if reasoning:
                marker = yield from scanner.until(END_THINK, *openings, into=reply.reasoning)
            else:
                marker = yield from scanner.until(*openings, into=reply.content)
            if not marker:
                return
            text = "" if marker == END_THINK else (yield from self._read_calls(marker))
            if text and reasoning:
                thought, end, text = text.partition(END_THINK)
                reply.reasoning(thought)
                reasoning = not end
            else:
                reasoning = False
            reply.content(text)

    def _read_calls(self, opening: str) -> Parse[str]:
        """Returns all that it read, if that held no call."""
        assert self._calls
        start, before = self._scanner.mark(), self._reply.calls
        strays = yield from self._calls.read(self._scanner, self._reply, opening)
        if self._reply.calls == before:
            return opening + self._scanner.since(start)
        self._reply.content("".join(text for text in strays if text.strip()))
        yield from self._scanner.spaces()
        return ""

    def _open_reasoning(self) -> Parse[bool]:
        spaces = yield from self._scanner.spaces()
        if (yield from self._scanner.peek(THINK)) == THINK:
            yield from self._scanner.until(THINK)
            return True
        for opening in self._calls.openings if self._calls else ():
            if (yield from self._scanner.peek(opening)) == opening:
                return False
        self._reply.content(spaces)
        return False
