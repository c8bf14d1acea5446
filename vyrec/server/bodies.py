"""The bodies of requests. Every field is honoured, known to change nothing here, or refused by name."""

import codecs
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    field_validator,
    model_validator,
)

from vyrec.server.failures import Refusal
from vyrec.server.long_numbers import check_none_rounded
from vyrec.text.efforts import EFFORT_CHOICES, is_effort

MOST_CHOICES = 128
"""Of one request: `n` for each prompt."""
MOST_ALTERNATIVES = 20


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def known_effort(value: Any) -> Any:
    if not is_effort(value):
        raise ValueError(f"use {EFFORT_CHOICES}")
    return value


Count = Annotated[int, Field(ge=0)]
Alternatives = Annotated[int, Field(ge=0, le=MOST_ALTERNATIVES)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Stops = Annotated[list[Annotated[str, Field(min_length=1, max_length=256)]], Field(max_length=32)]
Effort = Annotated[str | int, PlainValidator(known_effort)]
Bias = dict[Annotated[str, Field(pattern="^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]]


class Fields(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def drop_nulls(cls, given: Any) -> Any:
        """And all unknown fields but the first, since each would get an error of a kilobyte."""
        if not isinstance(given, dict):
            return given
        known = {field.alias or name for name, field in cls.model_fields.items()}
        known |= {next((key for key, value in given.items() if key not in known and value is not None), "")}
        return {key: value for key, value in given.items() if key in known and value is not None}


class StreamOptions(Fields):
    include_usage: bool = False
    include_obfuscation: bool = False


class JsonSchema(Fields):
    name: str = ""
    description: str = ""
    definition: dict[str, Any] = Field({}, alias="schema")
    strict: bool = True


class ResponseFormat(Fields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def check_schema(self) -> Self:
        if (self.type == "json_schema") != bool(self.json_schema):
            raise ValueError('the type "json_schema" and the field json_schema go together')
        return self

    @property
    def definition(self) -> dict[str, Any] | None:
        if self.json_schema:
            return self.json_schema.definition
        return {"type": "object"} if self.type == "json_object" else None


class Body(Fields):
    """What both kinds of completion take. Sampling options that are left out are the checkpoint's."""

    model: str = ""
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = Field(1, ge=1, le=MOST_CHOICES)
    stop: Annotated[Stops, BeforeValidator(listed)] = []
    seed: int | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: Fraction | None = None
    top_k: int | None = Field(None, ge=-1)
    min_p: Fraction | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    logit_bias: Bias = Field({}, fail_fast=True)
    ignore_eos: bool = False
    response_format: ResponseFormat = ResponseFormat(type="text")
    user: str = ""

    @classmethod
    def parsed(cls, content: bytes) -> Self:
        try:
            body = cls.model_validate_json(content.removeprefix(codecs.BOM_UTF8))
        except ValidationError as errors:
            error = errors.errors()[0]
        else:
            if body.model_fields_set & {"tools", "response_format"}:
                check_none_rounded(content)
            return body
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part:.60}" for part in error["loc"])
        param, problem = place.removeprefix(".").removesuffix(".[key]"), error["msg"].removeprefix("Value error, ")
        if error["type"] == "extra_forbidden":
            hints = [f" Did you mean {name}?" for name in get_close_matches(param, cls.model_fields, 1, 0.8)]
            raise Refusal(f"{param} is not supported.{''.join(hints)}", param, "unsupported_parameter")
        if not param:
            raise Refusal(f"The body must be a JSON object. {problem}.", code="invalid_json")
        if error["type"] == "missing":
            raise Refusal(f"{param} is missing.", param, "missing_required_parameter")
        raise Refusal(f"{param} is {error['input']!r:.60}: {problem}.", param, "invalid_value")


class Thinking(Fields):
    type: Literal["enabled", "disabled"]


class TemplateOptions(Fields):
    thinking: bool | None = None
    enable_thinking: bool | None = None
    reasoning_effort: Effort | None = None
    # Qwen's and Kimi's name for one choice, and GLM's for its opposite.
    preserve_thinking: bool | None = None
    clear_thinking: bool | None = None

    @property
    def preserves_thinking(self) -> bool | None:
        return self.preserve_thinking if self.clear_thinking is None else not self.clear_thinking


class FunctionName(Fields):
    name: str = Field(min_length=1)


class ToolName(Fields):
    type: Literal["function"]
    function: FunctionName


class AllowedTools(Fields):
    mode: Literal["auto", "required"]
    tools: list[ToolName] = Field(min_length=1, max_length=512)


class ToolChoice(Fields):
    type: Literal["none", "auto", "required", "function", "allowed_tools"]
    function: FunctionName | None = None
    allowed_tools: AllowedTools | None = None

    @model_validator(mode="before")
    @classmethod
    def from_word(cls, given: Any) -> Any:
        return {"type": given} if isinstance(given, str) else given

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
    content: list[TextPart] = Field(fail_fast=True)

    @field_validator("content", mode="before")
    @classmethod
    def from_text(cls, given: Any) -> Any:
        return [{"type": "text", "text": given}] if isinstance(given, str) else given

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content)


class ChatBody(Body):
    messages: list[dict[str, Any]] = Field(min_length=1, max_length=10_000)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    tools: list[dict[str, Any]] = Field([], max_length=512)
    tool_choice: ToolChoice = ToolChoice(type="auto")
    parallel_tool_calls: bool = True
    # Three ways in which clients switch reasoning: OpenAI's, DeepSeek's, and that of other local servers.
    reasoning_effort: Effort | None = None
    thinking: Thinking | None = None
    chat_template_kwargs: TemplateOptions = TemplateOptions()
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None
    # These change no answer.
    prediction: Prediction | None = None
    store: bool = False
    verbosity: Literal["medium"] = "medium"
    modalities: list[Literal["text"]] = Field([], max_length=8)
    metadata: dict[str, str] = Field({}, fail_fast=True)
    service_tier: str = ""
    safety_identifier: str = ""
    prompt_cache_key: str = ""
    prompt_cache_retention: str = ""
    prompt_cache_options: dict[str, Any] = {}

    @property
    def thinks(self) -> bool | None:
        options = self.chat_template_kwargs
        switch = None if self.thinking is None else self.thinking.type == "enabled"
        return next((on for on in (switch, options.thinking, options.enable_thinking) if on is not None), None)

    @property
    def effort(self) -> str | int | None:
        return self.reasoning_effort or self.chat_template_kwargs.reasoning_effort


class CompletionBody(Body):
    prompt: Any
    max_tokens: Count = 16
    logprobs: Alternatives | None = None
    echo: bool = False
    best_of: int | None = None
    suffix: Literal[""] = ""
