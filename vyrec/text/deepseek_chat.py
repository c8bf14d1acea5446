"""The chat format of DeepSeek V3.2 and V4, which are published without a template."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from vyrec.errors import InputError
from vyrec.text.call_formats import DSML, V4_CALLS, V32_CALLS, CallFormat
from vyrec.text.quoting import Markup, Quoter, any_of
from vyrec.text.replies import END_THINK, THINK
from vyrec.text.tool_passage import Passage
from vyrec.text.tools import Call, Tools, calls_of, to_json

BOS, EOS = Markup("<｜begin▁of▁sentence｜>"), Markup("<｜end▁of▁sentence｜>")
USER, ASSISTANT = Markup("<｜User｜>"), Markup("<｜Assistant｜>")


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


@dataclass(frozen=True)
class DeepSeekChat(ABC):
    calls: ClassVar[CallFormat]
    tools_keep_reasoning: ClassVar[bool] = False

    passage: Callable[[], Passage] | None = None
    """Reads the checkpoint's passage on tools, when a chat first declares some."""

    def render(self, messages: list[dict[str, Any]], thinking: bool | None = None, tools: Tools = ()) -> str:
        return "".join(self._write(messages, bool(thinking), tools))

    def render_quoted(
        self, messages: list[dict[str, Any]], controls: list[str], thinking: bool | None, tools: Tools = ()
    ) -> tuple[str, Quoter]:
        # Quoting the messages would miss tokens that only appear once texts are joined, or arguments decoded.
        pieces = list(self._write(messages, bool(thinking), tools))
        quoter = Quoter(any_of([*controls, THINK, END_THINK, DSML]), pieces)
        return quoter.join(pieces), quoter

    @abstractmethod
    def _arrange(self, turns: list[Turn]) -> list[Turn]:
        """From a turn for each message to the turns that the model sees."""

    @abstractmethod
    def _cue(self, turn: Turn, following: Turn | None) -> Markup | None:
        """What hands the word to the assistant after `turn`, if anything does."""

    def _write(self, messages: list[dict[str, Any]], thinking: bool, tools: Tools) -> Iterator[str]:
        turns = self._arrange([turn_of(message, f"messages[{index}]") for index, message in enumerate(messages)])
        if tools:
            system = turns.pop(0).pieces if turns[0].role == "system" else ()
            turns.insert(0, Turn("system", (*system, "\n\n", *self._declare(tools))))
        keeps_reasoning = bool(tools) and self.tools_keep_reasoning
        if thinking and not keeps_reasoning:
            last = last_question(turns)
            turns = [turn for index, turn in enumerate(turns) if turn.role != "developer" or index == last]
        last = last_question(turns)
        yield BOS
        for index, (turn, following) in enumerate(itertools.zip_longest(turns, turns[1:])):
            reasons = thinking and (keeps_reasoning or index >= last)
            if turn.asks:
                yield USER
            if turn.role == "assistant" and reasons:
                yield from (turn.reasoning, Markup(END_THINK))
            yield from turn.pieces
            if turn.role == "assistant":
                yield from (*self.calls.write(turn.calls), EOS)
            elif cue := self._cue(turn, following):
                yield from (cue, Markup(THINK if reasons else END_THINK))

    def _declare(self, tools: Tools) -> tuple[str, ...]:
        if not self.passage:
            raise InputError("Tools need the checkpoint's passage on them. Declare them through its tokenizer.")
        passage = self.passage()
        return Markup(passage.before), "\n".join(to_json(tool["function"]) for tool in tools), Markup(passage.after)


class V32Chat(DeepSeekChat):
    """Results follow their calls in a block of their own, and the assistant goes on after it."""

    calls = V32_CALLS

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

    calls = V4_CALLS
    tools_keep_reasoning = True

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
            raise InputError(f"{place} has {key}, which vyrec cannot declare there. Give it beside the messages.")
    if message["role"] != "assistant":
        return Turn(message["role"], (message["content"],), call_id=message.get("tool_call_id"))
    reasoning = message.get("reasoning_content", "")
    if not isinstance(reasoning, str):
        raise InputError(f"{place} has the reasoning_content {reasoning!r:.60}. Give a string.")
    return Turn("assistant", (message["content"],), reasoning, calls_of(message, place))
