"""Gathers the deltas of an answer into a chat's next message."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vyrec.text.replies import CallArguments, CallStart, Content, Delta, Reasoning


@dataclass
class AnswerCall:
    id: str
    name: str
    arguments: str = ""

    def whole(self) -> dict[str, Any]:
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": self.arguments}}


class AnswerMessage:
    def __init__(self, call_id: Callable[[int], str]) -> None:
        self._call_id = call_id
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self.calls: list[AnswerCall] = []

    def add(self, delta: Delta) -> None:
        match delta:
            case Content(text):
                self._content.append(text)
            case Reasoning(text):
                self._reasoning.append(text)
            case CallStart(index, name):
                self.calls.append(AnswerCall(self._call_id(index), name))
            case CallArguments(index, text):
                self.calls[index].arguments += text

    @property
    def content(self) -> str:
        return "".join(self._content)

    @property
    def reasoning(self) -> str:
        return "".join(self._reasoning)

    def whole(self) -> dict[str, Any]:
        """In OpenAI's shape, with DeepSeek's field for reasoning."""
        message: dict[str, Any] = {"role": "assistant", "content": self.content}
        if self._reasoning:
            message["reasoning_content"] = self.reasoning
        if self.calls:
            message |= {"content": self.content or None, "tool_calls": [call.whole() for call in self.calls]}
        return message
