"""The blocks of Anthropic's messages, as the parts of a chat."""

from collections.abc import Iterator
from typing import Literal

from vyrec.server.fields import Item, Json, Parts, item_of
from vyrec.server.turns import call_result, function_tool, left_out, past_call, past_reasoning
from vyrec.text.chats.chat import joined


class Tool(Item):
    name: str
    description: str | None = None
    input_schema: Json
    strict: bool = False

    def as_function(self) -> Json:
        return function_tool(self.name, self.description, self.input_schema, self.strict)


def tool_of(given: Json, place: str) -> Tool:
    """Those that Anthropic defines come with no schema, or run on its servers."""
    return item_of({"custom": Tool}, given, place, default="custom")


class Block(Item):
    def messages(self, role: str, place: str) -> Iterator[Json]:
        """Each has only this block. `in_turns` joins them."""
        if (text := self.as_text(place)) or role == "user":
            yield {"role": role, "content": text}

    def as_text(self, place: str) -> str:
        return ""


class Text(Block):
    text: str

    def as_text(self, place: str) -> str:
        return self.text


class DocumentSource(Item):
    type: Literal["text", "content"]
    data: str = ""
    content: Parts = []


class Document(Block):
    source: DocumentSource
    title: str = ""
    context: str = ""

    def as_text(self, place: str) -> str:
        return joined(
            [self.title, self.context, self.source.data, text_of(self.source.content, f"{place}.source.content")]
        )


class SearchResult(Block):
    title: str
    source: str
    content: Parts

    def as_text(self, place: str) -> str:
        return joined([self.title, self.source, text_of(self.content, f"{place}.content")])


class ToolReference(Block):
    """The model is told of every tool, deferred or not."""

    tool_name: str

    def as_text(self, place: str) -> str:
        return f"The tool {self.tool_name} can be called."


class ToolResult(Block):
    tool_use_id: str
    content: Parts = []
    is_error: bool = False

    def messages(self, role: str, place: str) -> Iterator[Json]:
        text = joined(result_text(block, f"{place}.content[{n}]") for n, block in enumerate(self.content))
        yield call_result(self.tool_use_id, f"Error: {text}" if self.is_error else text)


class ToolUse(Block):
    id: str
    name: str
    input: Json

    def messages(self, role: str, place: str) -> Iterator[Json]:
        yield past_call(self.id, self.name, self.input)


class Thinking(Block):
    thinking: str

    def messages(self, role: str, place: str) -> Iterator[Json]:
        yield past_reasoning(self.thinking)


class ChangedTool(Item):
    type: Literal["tool_reference", "tool_definition"]
    name: str = ""
    definition: Json | None = None


class ToolChange(Block):
    type: Literal["tool_addition", "tool_removal"]
    tool: ChangedTool


TEXTS: dict[str, type[Block]] = {"text": Text, "document": Document, "search_result": SearchResult}
BLOCKS: dict[str, dict[str, type[Block]]] = {
    "user": TEXTS | {"tool_result": ToolResult},
    "assistant": {"text": Text, "thinking": Thinking, "redacted_thinking": Block, "tool_use": ToolUse},
    "system": {"text": Text, "tool_addition": ToolChange, "tool_removal": ToolChange},
}
"""By role."""


def text_of(blocks: list[Json], place: str) -> str:
    return joined(item_of({"text": Text}, block, f"{place}[{n}]").text for n, block in enumerate(blocks))


def result_text(block: Json, place: str) -> str:
    match block:
        case {"type": "image" | "browser_state" as kind} | {
            "type": "document" as kind,
            "source": {"type": "base64" | "url" | "file"},
        }:
            return left_out(kind)
    return item_of(TEXTS | {"tool_reference": ToolReference}, block, place).as_text(place)
