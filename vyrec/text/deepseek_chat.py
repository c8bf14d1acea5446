"""The chat format of DeepSeek V3.2 and V4, which are published without a template."""

import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from vyrec.errors import InputError
from vyrec.text.chat import END_THINK, THINK, to_json
from vyrec.text.quoting import Quoter, any_of


class Markup(str):
    """What the format itself writes. Every other piece of a prompt comes from a message."""


BOS, EOS = Markup("<｜begin▁of▁sentence｜>"), Markup("<｜end▁of▁sentence｜>")
USER, ASSISTANT = Markup("<｜User｜>"), Markup("<｜Assistant｜>")
DSML = "｜DSML｜"
CALL_EXAMPLE = '{"function": {"name": "add", "arguments": {"a": 1}}}'


@dataclass(frozen=True)
class Call:
    id: Any
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Turn:
    role: str
    pieces: tuple[str, ...]
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    call_id: Any = None
    """Of the call whose result this is."""

    @property
    def asks(self) -> bool:
        return self.role in ("user", "developer")


class DeepSeekChat(ABC):
    calls_tag: str

    def render(self, messages: list[dict[str, Any]], thinking: bool | None = None) -> str:
        return "".join(self._write(messages, bool(thinking)))

    def render_quoted(
        self, messages: list[dict[str, Any]], controls: list[str], thinking: bool | None
    ) -> tuple[str, Quoter]:
        # Quoting the messages would miss tokens that only appear once texts are joined, or arguments decoded.
        groups = itertools.groupby(self._write(messages, bool(thinking)), lambda piece: isinstance(piece, Markup))
        runs = [(is_markup, "".join(pieces)) for is_markup, pieces in groups]
        quoter = Quoter(any_of([*controls, THINK, END_THINK, DSML]), runs)
        return "".join(text if is_markup else quoter.quote(text) for is_markup, text in runs), quoter

    @abstractmethod
    def _arrange(self, turns: list[Turn]) -> list[Turn]:
        """From a turn for each message to the turns that the model sees."""

    @abstractmethod
    def _cue(self, turn: Turn, following: Turn | None) -> Markup | None:
        """What hands the word to the assistant after `turn`, if anything does."""

    def _write(self, messages: list[dict[str, Any]], thinking: bool) -> Iterator[str]:
        turns = self._arrange([turn_of(message, f"messages[{index}]") for index, message in enumerate(messages)])
        if thinking:
            last = last_question(turns)
            turns = [turn for index, turn in enumerate(turns) if turn.role != "developer" or index == last]
        last = last_question(turns)
        yield BOS
        for index, (turn, following) in enumerate(itertools.zip_longest(turns, turns[1:])):
            reasons = thinking and index >= last
            if turn.asks:
                yield USER
            if turn.role == "assistant" and reasons:
                yield from (turn.reasoning, Markup(END_THINK))
            yield from turn.pieces
            if turn.role == "assistant":
                yield from (*self._write_calls(turn.calls), EOS)
            elif cue := self._cue(turn, following):
                yield from (cue, Markup(THINK if reasons else END_THINK))

    def _write_calls(self, calls: tuple[Call, ...]) -> Iterator[str]:
        if not calls:
            return
        yield Markup(f"\n\n<{DSML}{self.calls_tag}>\n")
        for call in calls:
            yield from (Markup(f'<{DSML}invoke name="'), call.name, Markup('">' if call.arguments else '">\n'))
            for key, value in call.arguments.items():
                is_text = isinstance(value, str)
                yield from (Markup(f'\n<{DSML}parameter name="'), key, Markup(f'" string="{to_json(is_text)}">'))
                yield from (value if is_text else to_json(value), Markup(f"</{DSML}parameter>"))
            yield Markup(f"\n</{DSML}invoke>\n")
        yield Markup(f"</{DSML}{self.calls_tag}>")


class V32Chat(DeepSeekChat):
    """Results follow their calls in a block of their own, and the assistant goes on after it."""

    calls_tag = "function_calls"

    def _arrange(self, turns: list[Turn]) -> list[Turn]:
        arranged: list[Turn] = []
        for role, group in itertools.groupby(turns, lambda turn: turn.role):
            run = list(group)
            if role == "tool":
                if len(run) > (calls := len(arranged[-1].calls) if arranged else 0):
                    raise InputError(
                        f"The messages hold {len(run)} tool results in a row after {calls} tool calls. "
                        "Put each result after the assistant's message that has its call in tool_calls."
                    )
                results = (p for turn in run for p in (Markup("\n<result>"), *turn.pieces, Markup("</result>")))
                run = [Turn(role, (Markup("\n\n<function_results>"), *results, Markup("\n</function_results>")))]
            elif role == "developer":
                run = [replace(turn, pieces=("\n\n# The user's message is: ", *turn.pieces)) for turn in run]
            arranged += run
        return arranged

    def _cue(self, turn: Turn, following: Turn | None) -> Markup | None:
        if turn.role == "tool":
            return Markup("\n\n")
        return ASSISTANT if turn.asks else None


class V4Chat(DeepSeekChat):
    """Neighbouring results and user messages form one user turn."""

    calls_tag = "tool_calls"

    def _arrange(self, turns: list[Turn]) -> list[Turn]:
        arranged: list[Turn] = []
        for merges, group in itertools.groupby(turns, lambda turn: turn.role in ("user", "tool")):
            if merges:
                calls = next((turn.calls for turn in reversed(arranged) if turn.calls), ())
                arranged.append(self._merge(list(group), [call.id for call in calls]))
            else:
                arranged += group
        return arranged

    def _merge(self, run: list[Turn], call_ids: list[Any]) -> Turn:
        def place_of_call(result: Turn) -> int:
            return call_ids.index(result.call_id) if result.call_id and result.call_id in call_ids else 0

        results = iter(sorted((turn for turn in run if turn.role == "tool"), key=place_of_call))
        pieces: list[str] = []
        for turn in run:
            if turn.role == "tool":
                pieces += ["\n\n", Markup("<tool_result>"), *next(results).pieces, Markup("</tool_result>")]
            else:
                pieces += ["\n\n", *turn.pieces]
        return Turn("user", tuple(pieces[1:]))

    def _cue(self, turn: Turn, following: Turn | None) -> Markup | None:
        return ASSISTANT if turn.asks and (following is None or following.role == "assistant") else None


CHATS: dict[str, DeepSeekChat] = {
    "deepseek_v32": V32Chat(),
    "deepseek32": V32Chat(),
    "deepseek_v4": V4Chat(),
    "deepseek4": V4Chat(),
}
"""By a config's `model_type`, or a GGUF file's architecture."""


def last_question(turns: list[Turn]) -> int:
    """Reasoning before this turn is dropped."""
    return max((index for index, turn in enumerate(turns) if turn.asks), default=-1)


def turn_of(message: dict[str, Any], place: str) -> Turn:
    for key in ("tools", "response_format"):
        if message.get(key):
            raise InputError(f"{place} has {key}, which vyrec cannot declare to this model. Put it in the content.")
    if message["role"] != "assistant":
        return Turn(message["role"], (message["content"],), call_id=message.get("tool_call_id"))
    reasoning, calls = message.get("reasoning_content", ""), message.get("tool_calls", [])
    if not isinstance(reasoning, str):
        raise InputError(f"{place} has the reasoning_content {reasoning!r:.60}. Give a string.")
    if not isinstance(calls, list):
        raise InputError(f"{place} has the tool_calls {calls!r:.60}. Give a list of calls such as {CALL_EXAMPLE}.")
    return Turn("assistant", (message["content"],), reasoning, tuple(call_of(call, place) for call in calls))


def call_of(call: Any, place: str) -> Call:
    match call:
        case {"function": {"name": str(name)} as function} if isinstance(function.get("arguments"), dict | str | None):
            return Call(call.get("id"), name, arguments_of(function.get("arguments")))
    raise InputError(f"{place} has the tool call {call!r:.80}. Give one such as {CALL_EXAMPLE}.")


def arguments_of(given: dict[str, Any] | str | None) -> dict[str, Any]:
    """Text that is no JSON object, as a model may have written it, becomes one argument."""
    if not isinstance(given, str):
        return given or {}
    try:
        decoded = json.loads(given)
    except (ValueError, RecursionError):
        decoded = None
    return decoded if isinstance(decoded, dict) else {"arguments": given}
