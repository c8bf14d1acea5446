"""The items of a response's input, as the parts of a chat."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from pydantic import AliasChoices, Field

from vyrec.server.bodies import MOST_TOOLS
from vyrec.server.fields import Item, Json, Parts, item_of
from vyrec.server.responses.tools import INPUT, Target
from vyrec.server.turns import call_result, left_out, past_call, past_reasoning
from vyrec.text.chats.chat import joined

ENCODED = "vyrec:"
"""Begins an `encrypted_content` of this server's. It hides nothing: some clients send only that field back."""
MEDIA = ("input_image", "input_file", "input_audio")


def encoded(reasoning: str) -> str:
    return ENCODED + base64.b64encode(reasoning.encode()).decode()


def decoded(encrypted_content: str) -> str:
    """Nothing, for another server's."""
    with suppress(ValueError):
        if encrypted_content.startswith(ENCODED):
            return base64.b64decode(encrypted_content.removeprefix(ENCODED)).decode()
    return ""


class Text(Item):
    text: str = Field(validation_alias=AliasChoices("text", "refusal"))


TEXTS = dict.fromkeys(("input_text", "output_text", "text", "refusal", "reasoning_text", "summary_text"), Text)


def text_of(parts: list[Json], place: str) -> str:
    return joined(item_of(TEXTS, part, f"{place}[{n}]").text for n, part in enumerate(parts))


class InputItem(Item):
    def messages(self, place: str) -> Iterator[Json]:
        """Each has only this item. `in_turns` joins them."""
        yield from ()


class Message(InputItem):
    role: Literal["user", "assistant", "system", "developer"]
    content: Parts

    def messages(self, place: str) -> Iterator[Json]:
        yield {"role": self.role, "content": text_of(self.content, f"{place}.content")}


class Reasoning(InputItem):
    content: Parts = []
    encrypted_content: str = ""
    summary: Parts = []

    def messages(self, place: str) -> Iterator[Json]:
        text = text_of(self.content, f"{place}.content") or decoded(self.encrypted_content)
        if text := text or text_of(self.summary, f"{place}.summary"):
            yield past_reasoning(text)


class Call(InputItem):
    call_id: str
    name: str
    namespace: str | None = None

    def calling(self, arguments: str | Json) -> Json:
        return past_call(self.call_id, Target(self.name, self.namespace).function_name, arguments)


class FunctionCall(Call):
    arguments: str

    def messages(self, place: str) -> Iterator[Json]:
        yield self.calling(self.arguments)


class CustomCall(Call):
    input: str

    def messages(self, place: str) -> Iterator[Json]:
        yield self.calling({INPUT: self.input})


class CallOutput(InputItem):
    call_id: str | None = None
    """Without one, it answers no call: a tool has spoken unasked."""
    output: Parts

    def messages(self, place: str) -> Iterator[Json]:
        parts = [
            {"type": "text", "text": left_out(part["type"])} if part.get("type") in MEDIA else part
            for part in self.output
        ]
        text = text_of(parts, f"{place}.output")
        yield {"role": "user", "content": text} if self.call_id is None else call_result(self.call_id, text)


class AdditionalTools(InputItem):
    tools: list[Json] = Field(max_length=MOST_TOOLS)


class ItemReference(Item):
    id: str


ITEMS: dict[str, type[InputItem]] = {
    "message": Message,
    "reasoning": Reasoning,
    "function_call": FunctionCall,
    "function_call_output": CallOutput,
    "custom_tool_call": CustomCall,
    "custom_tool_call_output": CallOutput,
    "additional_tools": AdditionalTools,
}


def input_item(given: Json, place: str) -> InputItem:
    return item_of(ITEMS, given, place, default="message")


def referred_id(given: Json, place: str) -> str | None:
    """None if the item is no reference. A reference needs no type."""
    is_bare = given.get("type") is None and given.keys() - {"type"} == {"id"}
    return ItemReference.checked(given, place).id if is_bare or given.get("type") == "item_reference" else None
