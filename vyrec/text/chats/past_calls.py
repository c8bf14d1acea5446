"""Brings the calls of a chat, which any model or client may have made, into the shape that this model knows."""

import itertools

from vyrec.text.calls.format import CallFormat
from vyrec.text.chats.chat import Message
from vyrec.text.tools import calls_of


def with_own_ids(messages: list[Message], form: CallFormat | None) -> list[Message]:
    """Kimi reads a function's name from the call's id, and Mistral takes only ids of 9 letters and digits."""
    numbers, ids, renamed = itertools.count(), {}, []
    for index, message in enumerate(messages):
        calls = calls_of(message, f"messages[{index}]")
        if calls and form and form.call_id("", 0):
            own = [form.call_id(call.name, next(numbers), call.id) for call in calls]
            ids.update({str(call.id): new for call, new in zip(calls, own, strict=True)})
            entries = [entry | {"id": new} for entry, new in zip(message["tool_calls"], own, strict=True)]
            message = message | {"tool_calls": entries}
        elif message["role"] == "tool" and str(message.get("tool_call_id")) in ids:
            message = message | {"tool_call_id": ids[str(message.get("tool_call_id"))]}
        renamed.append(message)
    return renamed


def with_results_answered(messages: list[Message]) -> list[Message]:
    """The assistant speaks between a tool's result and a user's message. Agents send their reminders there."""
    answered: list[Message] = []
    for message in messages:
        if message["role"] == "user" and answered and answered[-1]["role"] == "tool":
            answered.append({"role": "assistant", "content": "OK."})
        answered.append(message)
    return answered


def one_call_per_turn(messages: list[Message]) -> list[Message]:
    """Each call of a message gets a turn of its own, which its result follows."""
    turns: list[list[Message]] = []
    by_id: dict[str, list[list[Message]]] = {}
    for index, message in enumerate(messages):
        if len(calls := calls_of(message, f"messages[{index}]")) > 1:
            by_id, rest = {}, message
            for call, entry in zip(calls, message["tool_calls"], strict=True):
                turns.append([rest | {"tool_calls": [entry]}])
                by_id.setdefault(str(call.id), []).append(turns[-1])
                rest = {"role": "assistant", "content": None}
        elif message["role"] == "tool" and (waiting := by_id.get(str(message.get("tool_call_id")))):
            waiting.pop(0).append(message)
        else:
            by_id = by_id if message["role"] == "tool" else {}
            turns.append([message])
    return [message for turn in turns for message in turn]
