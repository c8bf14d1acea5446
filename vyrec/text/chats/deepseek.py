"""The chat formats of DeepSeek V3.2, V4 and V4.1, which are published without a template."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from vyrec.errors import InputError
from vyrec.text.calls.dsml import V4_CALLS, V32_CALLS, V41_CALLS, DsmlCalls
from vyrec.text.chats.chat import BLANK_LINE, Chat, Message, joined
from vyrec.text.chats.deepseek_passages import Passages, V41Passages
from vyrec.text.quoting import Markers, Markup, Quoter
from vyrec.text.replies import END_THINK, THINK
from vyrec.text.tools import Call, calls_of
from vyrec.text.vocabulary import Vocabulary

BOS, EOS = Markup("<｜begin▁of▁sentence｜>"), Markup("<｜end▁of▁sentence｜>")
USER, ASSISTANT = Markup("<｜User｜>"), Markup("<｜Assistant｜>")
SYSTEM = Markup("<｜System｜>")


@dataclass(frozen=True)
class Turn:
    role: str
    text: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    call_id: Any = None
    """Of the call whose result this is."""
    is_open: bool = False
    """Whether the answer goes on from it."""


class DeepSeekChat(ABC):
    calls: ClassVar[DsmlCalls]
    part_separator = BLANK_LINE

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._passages = Passages(vocabulary)

    def render(self, chat: Chat) -> str:
        return "".join(self._write(chat))

    def render_quoted(self, chat: Chat, markers: Markers, prompt: str) -> tuple[str, Quoter]:
        # Quoting the messages would miss markers that only appear once texts are joined, or arguments decoded.
        quoter = Quoter(markers, prompt)
        return quoter.join(self._write(chat)), quoter

    @abstractmethod
    def _write(self, chat: Chat) -> Iterator[str]: ...

    @abstractmethod
    def _describe(self, function: Mapping[str, Any]) -> str:
        """A tool's line in the passage on tools."""

    def _instructions(self, chat: Chat) -> Iterator[str]:
        """What follows the system text."""
        if chat.tools:
            passage = self._passages.tools
            lines = "\n".join(self._describe(tool["function"]) for tool in chat.tools)
            yield from (BLANK_LINE, Markup(passage.before), lines, Markup(passage.after))
        if chat.schema is not None and (form := self._passages.response_format):
            yield from (BLANK_LINE, Markup(form.before), self.calls.json(chat.schema), Markup(form.after))

    def _answer(self, turn: Turn, reasons: bool) -> Iterator[str]:
        """An assistant's turn, after its marker."""
        if reasons:
            yield from (Markup(THINK), turn.reasoning)
        if turn.text or not (reasons and turn.is_open):
            yield from (Markup(END_THINK), turn.text)
        if not turn.is_open:
            yield from (*self.calls.write(turn.calls), EOS)


class V32Chat(DeepSeekChat):
    """Each question opens an answer. Results follow their calls in a block, and the assistant goes on after it."""

    calls = V32_CALLS

    def _describe(self, function: Mapping[str, Any]) -> str:
        return self.calls.json(function)

    def _write(self, chat: Chat) -> Iterator[str]:
        system, turns = self._split(turns_of(chat))
        last_question = max((n for n, turn in enumerate(turns) if turn.role in ("user", "developer")), default=-1)
        yield from (BOS, system, *self._instructions(chat))
        for index, (previous, turn) in enumerate(itertools.pairwise([Turn("system"), *turns])):
            if previous.role == "tool" and turn.role != "tool":
                yield Markup("\n</function_results>\n\n")
            elif previous.role in ("user", "developer") or turn.role == "assistant":
                yield ASSISTANT
            if previous.role in ("user", "developer", "tool") and turn.role in ("user", "developer"):
                yield Markup(END_THINK)
            match turn.role:
                case "system":
                    yield turn.text
                case "user":
                    yield from (USER, turn.text)
                case "developer":  # The model was trained on this preface, which is from the encoder in its repository.
                    yield from (USER, "\n\n# The user's message is: ", turn.text)
                case "tool":
                    yield Markup("" if previous.role == "tool" else "\n\n<function_results>")
                    yield from (Markup("\n<result>"), turn.text, Markup("</result>"))
                case "assistant":
                    yield from self._answer(
                        turn, bool(chat.thinking and (index > last_question or chat.preserves_thinking))
                    )

    def _split(self, turns: list[Turn]) -> tuple[str, list[Turn]]:
        """The opening system text, and the other turns."""
        system, others = "", list[Turn]()
        for role, group in itertools.groupby(turns, lambda turn: turn.role):
            run = list(group)
            if role == "tool" and len(run) > (calls := len(others[-1].calls) if others else 0):
                raise InputError(
                    f"The messages hold {len(run)} tool results in a row after {calls} tool calls. "
                    "Put each result after the assistant's message that has its call in tool_calls."
                )
            if role == "system" and not others:
                system = "".join(turn.text for turn in run)
            elif role == "system" and (others[-1].role != "assistant" or others[-1].calls):
                # In its place it would be read as the start of the answer.
                system = joined([system, *(turn.text for turn in run)])
            else:
                others += run
        return system, others


class V4Chat(DeepSeekChat):
    """System messages come first, wherever they were given. Neighbouring results and questions form one turn."""

    calls = V4_CALLS

    def _describe(self, function: Mapping[str, Any]) -> str:
        description, parameters = function.get("description") or "", function.get("parameters") or {}
        return self.calls.json({"name": function["name"], "description": description, "parameters": parameters})

    def _write(self, chat: Chat) -> Iterator[str]:
        turns = turns_of(chat)
        yield BOS
        if chat.thinking:
            yield Markup(self._passages.effort(chat.effort))
        yield joined(turn.text for turn in turns if turn.role == "system")
        yield from self._instructions(chat)
        others = (turn for turn in turns if turn.role != "system")
        for answers, run in itertools.groupby(others, lambda turn: turn.role == "assistant"):
            if not answers:
                yield from self._question(list(run))
                continue
            for turn in run:
                turn = replace(turn, calls=tuple(sorted(turn.calls, key=lambda call: str(call.id or ""))))
                yield from (ASSISTANT, *self._answer(turn, self._reasons(chat, turn)))

    def _reasons(self, chat: Chat, turn: Turn) -> bool:
        keeps = bool(chat.tools) if chat.preserves_thinking is None else chat.preserves_thinking
        return bool(chat.thinking and (keeps or turn.is_open))

    def _question(self, run: list[Turn]) -> Iterator[str]:
        results = sorted((turn for turn in run if turn.role == "tool"), key=lambda turn: str(turn.call_id or ""))
        texts = [turn.text for turn in run if turn.role != "tool"]
        yield USER
        for index, result in enumerate(results):
            yield from (BLANK_LINE * bool(index), Markup("<tool_result>"), result.text, Markup("</tool_result>"))
        yield from (BLANK_LINE * bool(results and texts), joined(texts))


class V41Chat(V4Chat):
    """System messages stay in place, after a marker. Results are in the order of their calls."""

    calls = V41_CALLS
    _passages: V41Passages

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._passages = V41Passages(vocabulary)

    def _describe(self, function: Mapping[str, Any]) -> str:
        if function.get("namespace") is not None:
            raise InputError(f"The tool {function['name']} has a namespace field. Name it namespace::name instead.")
        return super()._describe(function)

    def _write(self, chat: Chat) -> Iterator[str]:
        turns = [turn for turn in turns_of(chat) if turn.role != "system" or turn.text]
        effort = Markup(self._passages.effort(chat.effort) if chat.thinking else "")
        opening = [effort, turns.pop(0).text if turns[0].role == "system" else "", *self._instructions(chat)]
        yield from (BOS, SYSTEM, *opening) if any(opening) else (BOS,)
        asked = [index for index, turn in enumerate(turns) if turn.role not in ("assistant", "tool")]
        calls: tuple[Call, ...] = ()
        for role, group in itertools.groupby(enumerate(turns), lambda pair: SPEAKERS.get(pair[1].role, "user")):
            if role == "user":
                yield from self._results_and_texts([turn for _, turn in group], calls)
                continue
            for index, turn in group:
                if role == "system":
                    yield from (SYSTEM, turn.text)
                    continue
                is_current = index > max(asked[-1:], default=-1) and self._passages.reasons_across_results
                yield from (
                    ASSISTANT,
                    *self._answer(turn, self._reasons(chat, turn) or bool(chat.thinking and is_current)),
                )
                calls = turn.calls or calls

    def _results_and_texts(self, run: list[Turn], calls: tuple[Call, ...]) -> Iterator[str]:
        places = {str(call.id): place for place, call in enumerate(calls)}
        results = iter(
            sorted((turn for turn in run if turn.role == "tool"), key=lambda turn: places.get(str(turn.call_id), 0))
        )
        for index, turn in enumerate(run):
            yield BLANK_LINE if index else USER
            if turn.role == "tool":
                yield from (Markup("<tool_result>"), next(results).text, Markup("</tool_result>"))
            else:
                yield turn.text


SPEAKERS = {"system": "system", "assistant": "assistant"}
CHATS: dict[str, type[DeepSeekChat]] = {
    "deepseek_v32": V32Chat,
    "deepseek32": V32Chat,
    "deepseek_v4": V4Chat,
    "deepseek4": V4Chat,
    "deepseek_v41": V41Chat,
    "deepseek_v41_text": V41Chat,
    "deepseek41": V41Chat,
}
"""By a config's `model_type`, or a GGUF file's architecture."""


def turns_of(chat: Chat) -> list[Turn]:
    """A turn for each message. The last is the answer's."""
    turns = [turn_of(message, f"messages[{index}]") for index, message in enumerate(chat.messages)]
    answer = turns.pop() if chat.continues else Turn("assistant")
    return [*turns, replace(answer, is_open=True)]


def turn_of(message: Message, place: str) -> Turn:
    for key in ("tools", "response_format"):
        if message.get(key):
            raise InputError(f"{place} has {key}, which vyrec cannot declare there. Give it beside the messages.")
    if message["role"] != "assistant":
        return Turn(message["role"], message["content"], call_id=message.get("tool_call_id"))
    return Turn("assistant", message["content"] or "", message.get("reasoning_content", ""), calls_of(message, place))
