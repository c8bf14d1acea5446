"""Anthropic's request, as a chat's."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from vyrec.server.bodies import MOST_MESSAGES, MOST_TOOLS, ChatBody
from vyrec.server.fields import Fields, Item, Json, Parts, item_of
from vyrec.server.messages.content import BLOCKS, Block, ToolChange, ToolResult, text_of, tool_of
from vyrec.server.options import AnswerOptions, Count, Effort, Stops, TemplateOptions
from vyrec.server.turns import in_turns

BILLING = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
"""Claude Code begins the system text with such a line. It differs between sessions, so they would share no prefix."""


class Message(Item):
    role: Literal["user", "assistant", "system"]
    content: Parts

    def blocks(self, place: str) -> list[tuple[Block, str]]:
        """With their places. Results must follow their calls, so they come first."""
        placed = ((given, f"{place}.content[{n}]") for n, given in enumerate(self.content))
        blocks = [(item_of(BLOCKS[self.role], given, own_place), own_place) for given, own_place in placed]
        return sorted(blocks, key=lambda pair: not isinstance(pair[0], ToolResult))


class Thinking(Fields):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]


class ToolChoice(Fields):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool = False

    @model_validator(mode="after")
    def check_name(self) -> Self:
        if self.type == "tool" and not self.name:
            raise ValueError('the type "tool" needs a name')
        return self

    def for_chat(self) -> str | Json:
        if self.type == "tool":
            return {"type": "function", "function": {"name": self.name}}
        return "required" if self.type == "any" else self.type


class OutputFormat(Fields):
    type: Literal["json_schema"]
    definition: Json = Field(alias="schema")


class OutputConfig(Fields):
    effort: Effort | None = None
    format: OutputFormat | None = None


class CountBody(AnswerOptions):
    lacking: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        **AnswerOptions.lacking,
        **dict.fromkeys(["container", "compaction", "thread"], ()),
        "mcp_servers": ([],),
    }
    labels: ClassVar[Collection[str]] = ("model", "metadata")
    with_schemas: ClassVar[Collection[str]] = ("tools", "output_config", "output_format")

    messages: list[Message] = Field(min_length=1, max_length=MOST_MESSAGES, fail_fast=True)
    system: Parts = []
    stop: Stops = Field(default=[], alias="stop_sequences")
    tools: list[Json] = Field(default=[], max_length=MOST_TOOLS)
    tool_choice: ToolChoice = ToolChoice(type="auto")
    thinking: Thinking | None = None
    output_config: OutputConfig = OutputConfig()
    output_format: OutputFormat | None = None
    """Its place while it was in beta."""
    chat_template_kwargs: TemplateOptions = TemplateOptions()

    def as_chat(self) -> ChatBody:
        blocks = [(each.role, *pair) for n, each in enumerate(self.messages) for pair in each.blocks(f"messages[{n}]")]
        messages = [{"role": "system", "content": BILLING.sub("", text_of(self.system, "system"))}]
        messages += (message for role, block, place in blocks for message in block.messages(role, place))
        turns = in_turns(messages)
        thinks = self.thinking.type != "disabled" if self.thinking else self.chat_template_kwargs.thinks
        form = self.output_config.format or self.output_format
        return ChatBody.translated(
            self,
            messages=turns,
            continue_final_message=bool(turns) and turns[-1]["role"] == self.messages[-1].role == "assistant",
            tools=list(self._functions([(block, place) for _, block, place in blocks])),
            tool_choice=self.tool_choice.for_chat(),
            parallel_tool_calls=not self.tool_choice.disable_parallel_tool_use,
            thinking={"type": "enabled" if thinks else "disabled"},
            reasoning_effort=self.output_config.effort,
            response_format=form and {"type": "json_schema", "json_schema": {"schema": form.definition}},
            chat_template_kwargs=self.chat_template_kwargs,
        )

    def _functions(self, blocks: list[tuple[Block, str]]) -> Iterator[Json]:
        """Those that are declared, as system messages have since changed them."""
        declared = [tool_of(tool, f"tools[{n}]") for n, tool in enumerate(self.tools)]
        added, removed = {}, set[str]()
        for block, place in blocks:
            if isinstance(block, ToolChange):
                name = block.tool.name
                if block.tool.definition is not None:
                    tool = tool_of(block.tool.definition, f"{place}.tool.definition")
                    added[name := tool.name] = tool
                (removed.add if block.type == "tool_removal" else removed.discard)(name)
        tools = [*(tool for tool in declared if tool.name not in added), *added.values()]
        return (tool.as_function() for tool in tools if tool.name not in removed)


class MessageBody(CountBody):
    max_tokens: Count
