"""The request for a response, as a chat's."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AliasChoices, Field, model_validator

from vyrec.server.bodies import MOST_MESSAGES, MOST_TOOLS, ChatBody, JsonSchema
from vyrec.server.failures import Refusal
from vyrec.server.fields import WORD_AS_TYPE, Fields, Json, or_string
from vyrec.server.options import Alternatives, AnswerOptions, Effort, Limit, TemplateOptions
from vyrec.server.responses.items import AdditionalTools, input_item
from vyrec.server.responses.tools import Target, functions_of
from vyrec.server.turns import in_turns
from vyrec.text.efforts import effort_name

PRESERVES_THINKING = {"all_turns": True, "current_turn": False}
CHAT_PARAMS = {"messages": "input", "response_format": "text.format"}
"""What the fields of a chat were made from."""


Input = Annotated[
    list[Json], Field(max_length=MOST_MESSAGES), or_string(lambda text: [{"role": "user", "content": text}])
]


class Reasoning(Fields):
    effort: Effort | None = None
    context: Literal["auto", "current_turn", "all_turns"] = "auto"


class TextFormat(JsonSchema):
    type: Literal["text", "json_object", "json_schema"]

    def for_chat(self) -> Json:
        if self.type != "json_schema":
            return {"type": self.type}
        if "definition" not in self.model_fields_set:
            raise Refusal("text.format.schema is missing.", "text.format.schema", "missing_required_parameter")
        return {"type": self.type, "json_schema": {"schema": self.definition, "strict": self.strict}}


class Text(Fields):
    format: TextFormat = TextFormat(type="text")


class NamedTool(Fields):
    type: Literal["function", "custom"]
    name: str
    namespace: str | None = None


class ToolChoice(Fields):
    type: Literal["none", "auto", "required", "function", "custom", "allowed_tools"]
    name: str = ""
    namespace: str | None = None
    mode: Literal["auto", "required"] = "auto"
    tools: list[NamedTool] = Field(default=[], max_length=MOST_TOOLS)

    @model_validator(mode="after")
    def check_name(self) -> Self:
        if self.type in ("function", "custom") and not self.name:
            raise ValueError(f'the type "{self.type}" needs a name')
        return self

    def for_chat(self, targets: Mapping[str, Target]) -> str | Json:
        def named(tool: NamedTool | ToolChoice) -> Json:
            """A name needs no namespace if only one has it."""
            name = Target(tool.name, tool.namespace).function_name
            alike = [other for other, target in targets.items() if target.name == name]
            return {"type": "function", "function": {"name": alike[0] if len(alike) == 1 else name}}

        if self.type == "allowed_tools":
            return {"type": self.type, self.type: {"mode": self.mode, "tools": list(map(named, self.tools))}}
        return named(self) if self.type in ("function", "custom") else self.type

    def as_given(self) -> str | Json:
        return self.type if self.type in ("none", "auto", "required") else self.model_dump(exclude_unset=True)


class ResponseBody(AnswerOptions):
    lacking: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        **AnswerOptions.lacking,
        **dict.fromkeys(["conversation", "moderation", "prompt"], ()),
        "background": (False,),
    }
    labels: ClassVar[Collection[str]] = ("model", "user", "safety_identifier", "client_metadata")
    with_schemas: ClassVar[Collection[str]] = ("tools", "text")

    input: Input = []
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    max_tokens: Limit = Field(default=None, validation_alias=AliasChoices("max_output_tokens", "max_tokens"))
    tools: list[Json] = Field(default=[], max_length=MOST_TOOLS)
    tool_choice: Annotated[ToolChoice, WORD_AS_TYPE] = ToolChoice(type="auto")
    parallel_tool_calls: bool = True
    reasoning: Reasoning = Reasoning()
    text: Text = Text()
    include: list[str] = Field(default=[], max_length=32)
    top_logprobs: Alternatives = 0
    metadata: dict[str, str] = Field(default={}, fail_fast=True)
    chat_template_kwargs: TemplateOptions = TemplateOptions()

    def as_chat(self, conversation: list[tuple[Json, str]]) -> tuple[ChatBody, dict[str, Target]]:
        """`conversation` has all items, with their places. Also gives what the client calls each function."""
        items = [(input_item(given, place), place) for given, place in conversation]
        if not items and not self.instructions:
            raise Refusal("input is missing.", "input", "missing_required_parameter")
        messages = [{"role": "system", "content": self.instructions or ""}]
        messages += (message for item, place in items for message in item.messages(place))
        functions = list(functions_of(self.tools, "tools"))
        added: dict[Target, Json] = {}
        for item, place in items:
            if isinstance(item, AdditionalTools):
                added.update(functions_of(item.tools, f"{place}.tools"))
        functions = [*(pair for pair in functions if pair[0] not in added), *added.items()]
        targets = {target.function_name: target for target, _ in functions}
        options = self.chat_template_kwargs
        if (preserves := PRESERVES_THINKING.get(self.reasoning.context)) is not None:
            options = options.model_copy(update={"preserve_thinking": preserves})
        with_logprobs = "message.output_text.logprobs" in self.include or self.top_logprobs > 0
        chat = ChatBody.translated(
            self,
            messages=in_turns(messages),
            tools=[function for _, function in functions],
            tool_choice=self.tool_choice.for_chat(targets),
            parallel_tool_calls=self.parallel_tool_calls,
            reasoning_effort=self.reasoning.effort,
            response_format=self.text.format.for_chat(),
            logprobs=with_logprobs,
            top_logprobs=self.top_logprobs,
            chat_template_kwargs=options,
        )
        return chat, targets

    def repeated(self) -> Json:
        """What a response tells of its request."""
        names = (
            "instructions",
            "metadata",
            "parallel_tool_calls",
            "previous_response_id",
            "store",
            "temperature",
            "tools",
            "top_logprobs",
            "top_p",
        )
        effort = self.reasoning.effort
        return {name: getattr(self, name) for name in names} | {
            "max_output_tokens": self.max_tokens,
            "reasoning": {"effort": effort and effort_name(effort), "summary": None},
            "text": {"format": self.text.format.model_dump(by_alias=True, exclude_unset=True)},
            "tool_choice": self.tool_choice.as_given(),
            "truncation": "disabled",
        }
