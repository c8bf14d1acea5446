"""The bodies of OpenAI's chat and text completions. The other APIs are translated into the first."""

import json
from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from vyrec.server.failures import Refusal
from vyrec.server.fields import TEXT_AS_PARTS, WORD_AS_TYPE, Fields, Json
from vyrec.server.lacking import OPENAI
from vyrec.server.options import Alternatives, AnswerOptions, Count, Effort, TemplateOptions, unset_by_minus_one

MOST_CHOICES = 128
"""Of one request: `n` for each prompt."""
MOST_MESSAGES, MOST_TOOLS = 10_000, 512
ANY_OBJECT = {"type": "object"}


def from_json_text(given: Any) -> Any:
    """vLLM also takes a schema as a string."""
    try:
        return json.loads(given) if isinstance(given, str) else given
    except RecursionError:
        raise ValueError("it nests too deeply") from None


Schema = Annotated[Json, BeforeValidator(from_json_text)]


class StreamOptions(Fields):
    include_usage: bool = False


class JsonSchema(Fields):
    labels: ClassVar[Collection[str]] = ("name", "description")

    definition: Json = Field(default={}, alias="schema")
    strict: bool = False


class ResponseFormat(Fields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None
    definition: Json | None = Field(default=None, alias="schema")
    """llama.cpp has it here."""

    @model_validator(mode="after")
    def check_schema(self) -> Self:
        if self.type == "json_schema" and self.definition is not None:
            return self
        if (self.type == "json_schema") != bool(self.json_schema):
            raise ValueError('the type "json_schema" and the field json_schema go together')
        return self

    @property
    def answer_schema(self) -> Json | None:
        if self.type == "text":
            return None
        if self.json_schema:
            return self.json_schema.definition
        return ANY_OBJECT if self.definition is None else self.definition


class StructuredOutputs(Fields):
    """vLLM's."""

    lacking: ClassVar[Mapping[str, tuple[Any, ...]]] = dict.fromkeys(
        ["choice", "grammar", "regex", "structural_tag"], ()
    )

    definition: Schema | None = Field(default=None, alias="json")
    json_object: bool = False

    @property
    def answer_schema(self) -> Json | None:
        return ANY_OBJECT if self.json_object and self.definition is None else self.definition


class AskedSchema(NamedTuple):
    definition: Json | None = None
    param: str = "response_format"
    strict: bool = False


class Body(AnswerOptions):
    """What both kinds of completion take."""

    lacking: ClassVar[Mapping[str, tuple[Any, ...]]] = {**AnswerOptions.lacking, **OPENAI}
    labels: ClassVar[Collection[str]] = ("model", "user", "metadata", "safety_identifier")
    with_schemas: ClassVar[Collection[str]] = (
        "tools",
        "response_format",
        "json_schema",
        "guided_json",
        "structured_outputs",
    )

    stream_options: StreamOptions = StreamOptions()
    n: int = Field(default=1, ge=1, le=MOST_CHOICES, validation_alias=AliasChoices("n", "n_cmpl"))
    response_format: ResponseFormat = ResponseFormat(type="text")
    json_schema: Schema | None = None
    guided_json: Schema | None = None
    structured_outputs: StructuredOutputs = StructuredOutputs()

    @property
    @abstractmethod
    def alternatives(self) -> int | None:
        """How many of the likeliest tokens each log-probability lists. None asks for no log-probabilities."""

    @property
    def asked_schema(self) -> AskedSchema:
        own = self.response_format
        spellings = (
            AskedSchema(own.answer_schema, "response_format", bool(own.json_schema and own.json_schema.strict)),
            AskedSchema(self.json_schema, "json_schema"),
            AskedSchema(self.guided_json, "guided_json"),
            AskedSchema(self.structured_outputs.answer_schema, "structured_outputs"),
        )
        first, *others = [each for each in spellings if each.definition is not None] or [AskedSchema()]
        for other in others:
            if other.definition != first.definition:
                message = f"{first.param} and {other.param} give different schemas. Leave one of them out."
                raise Refusal(message, other.param, "invalid_value")
        return first


class Thinking(Fields):
    type: Literal["enabled", "adaptive", "disabled"]


class FunctionName(Fields):
    name: str = Field(min_length=1)


class ToolName(Fields):
    type: Literal["function"]
    function: FunctionName


class AllowedTools(Fields):
    mode: Literal["auto", "required"]
    tools: list[ToolName] = Field(min_length=1, max_length=MOST_TOOLS)


class ToolChoice(Fields):
    type: Literal["none", "auto", "required", "function", "allowed_tools"]
    function: FunctionName | None = None
    allowed_tools: AllowedTools | None = None

    @model_validator(mode="after")
    def check_details(self) -> Self:
        for name in ("function", "allowed_tools"):
            if (self.type == name) != bool(getattr(self, name)):
                raise ValueError(f'the type "{name}" and the field {name} go together')
        return self

    @property
    def required(self) -> bool | str:
        mode = self.allowed_tools.mode if self.allowed_tools else self.type
        return self.function.name if self.function else mode == "required"


class TextPart(Fields):
    type: Literal["text"]
    text: str


class Prediction(Fields):
    type: Literal["content"]
    content: Annotated[list[TextPart], Field(fail_fast=True), TEXT_AS_PARTS]

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content)


class ChatBody(Body):
    messages: list[Json] = Field(min_length=1, max_length=MOST_MESSAGES)
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    n_probs: Alternatives = 0
    tools: list[Json] = Field(default=[], max_length=MOST_TOOLS)
    tool_choice: Annotated[ToolChoice, WORD_AS_TYPE] = ToolChoice(type="auto")
    parallel_tool_calls: bool = True
    # Three ways in which clients switch reasoning: OpenAI's, DeepSeek's, and that of other local servers.
    reasoning_effort: Effort | None = None
    thinking: Thinking | None = None
    chat_template_kwargs: TemplateOptions = TemplateOptions()
    documents: list[Json] | None = Field(default=None, max_length=MOST_MESSAGES)
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None
    prediction: Prediction | None = None
    modalities: list[Literal["text"]] = Field(default=[], max_length=8)

    @classmethod
    def translated(cls, options: AnswerOptions, **fields: Any) -> Self:
        """From another API's request: the `options` that all share, and the rest in a chat's terms."""
        shared = {name: getattr(options, name) for name in AnswerOptions.model_fields}
        return cls.checked(fields).model_copy(update=shared)

    @property
    def thinks(self) -> bool | None:
        return self.thinking.type != "disabled" if self.thinking else self.chat_template_kwargs.thinks

    @property
    def effort(self) -> str | int | None:
        return self.reasoning_effort or self.chat_template_kwargs.reasoning_effort

    @property
    def alternatives(self) -> int | None:
        return self.top_logprobs if self.logprobs else self.n_probs or None

    @property
    def template_variables(self) -> Json:
        documents = {} if self.documents is None else {"documents": self.documents}
        return documents | (self.chat_template_kwargs.model_extra or {})


class CompletionBody(Body):
    prompt: Any
    suffix: str = ""
    max_tokens: Annotated[Count | None, BeforeValidator(unset_by_minus_one)] = Field(
        default=16, validation_alias=AliasChoices("max_tokens", "n_predict", "max_completion_tokens")
    )
    logprobs: Alternatives | None = None
    n_probs: Alternatives = 0
    echo: bool = False
    best_of: int | None = None
    add_special_tokens: bool = True

    @property
    def alternatives(self) -> int | None:
        return (self.n_probs or None) if self.logprobs is None else self.logprobs
