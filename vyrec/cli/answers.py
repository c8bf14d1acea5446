"""Writes an answer to standard output as it comes."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from typing import NamedTuple, TextIO

import click

from vyrec.cli.interrupts import Interrupts
from vyrec.driver.terminal import notify, progress_bar
from vyrec.engine.generation import Generation
from vyrec.text.language_model import LanguageModel, tokenizer_of
from vyrec.text.replies import Content, Delta, Reasoning, ThinkTags, text_in

VISIBLE: dict[int, str] = {code: chr(0x2400 + code) for code in range(0x20) if chr(code) not in "\t\n"}
"""Unicode's pictures of the control characters, by which a model could drive a terminal."""
VISIBLE |= {ord("\r"): "", 0x7F: "\N{SYMBOL FOR DELETE}"} | dict.fromkeys(range(0x80, 0xA0), "\ufffd")


class Written(NamedTuple):
    answer: Generation
    waited: float
    """The seconds until its first token."""
    speed: float | None
    """Of the later ones, in tokens a second."""


def can_dim(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("NO_COLOR")


class Printer:
    """A pipe or a file gets the text as the model wrote it. A terminal gets reasoning as a dimmed paragraph."""

    def __init__(self, tags: ThinkTags) -> None:
        self._tags, self._visible, self._dims = tags, VISIBLE if sys.stdout.isatty() else {}, can_dim(sys.stdout)
        self._is_reasoning = self._has_words = False
        self._spaces = ""
        """Those that end the reasoning so far. They show only if it goes on."""

    def write(self, deltas: list[Delta]) -> None:
        reasoning, content = (text_in(deltas, kind).translate(self._visible) for kind in (Reasoning, Content))
        if self._dims and reasoning:
            reasoning = self._dimmed(reasoning.replace(self._tags.begin, "").replace(self._tags.end, ""))
        if self._is_reasoning and (content := content.lstrip("\n")):
            content, self._is_reasoning = "\n\n" * self._has_words + content, False
        print(reasoning + content, end="", flush=True)

    def _dimmed(self, text: str) -> str:
        text = self._spaces + text if self._has_words else text.lstrip()
        words = text.rstrip()
        self._is_reasoning, self._has_words, self._spaces = True, self._has_words or bool(words), text[len(words) :]
        return words and click.style(words, dim=True)


def write_answer(model: LanguageModel, ask: Callable[..., Generation], interrupts: Interrupts | None = None) -> Written:
    """With `interrupts`, Ctrl-C ends only the answer, which then has no `finish_reason`."""
    printer, times = Printer(tokenizer_of(model).syntax.formats.think_tags), [time.perf_counter()]
    with progress_bar("reading the prompt", unit=" tokens") as bar, closing(ask(progress=bar.update)) as answer:
        bar.total = len(answer.prompt_tokens)
        with interrupts.ending(answer.updates()) if interrupts else nullcontext(answer.updates()) as updates:
            for update in updates:
                times.append(time.perf_counter())
                bar.close()
                printer.write(update.deltas)
    print(flush=True)
    began, first, *later = times if times[1:] else [*times, time.perf_counter()]
    return Written(answer, first - began, len(later) / (later[-1] - first) if later else None)


def remark_on_drafts(answer: Generation) -> None:
    if answer.drafted:
        notify(
            f"{answer.accepted:,} of the answer's {len(answer.tokens):,} tokens came from drafts, "
            f"of {answer.drafted:,} that were verified."
        )


def remark_on_context(model: LanguageModel, answer: Generation, forgotten: int = 0) -> None:
    """Only after the answer, so as not to break into it."""
    if len(answer.prompt_tokens) + len(answer.tokens) == model.context:
        notify(f"the answer ends here because the context of {model.context:,} tokens is full (--context).")
    if forgotten:
        turns = "turn is" if forgotten == 1 else f"{forgotten} turns are"
        notify(f"the context was full, so the oldest {turns} forgotten.")
