"""The options that every request for an answer takes, in any API, under llama.cpp's and vLLM's names too."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import AliasChoices, BeforeValidator, Field, PlainValidator, ValidatorFunctionWrapHandler, WrapValidator

from vyrec.server.fields import Fields, Json, or_string
from vyrec.server.lacking import LLAMA_CPP, VLLM
from vyrec.server.settings import Settings
from vyrec.text.efforts import EFFORT_CHOICES, is_effort

MOST_ALTERNATIVES = 20


def unset_by_minus_one(value: Any) -> Any:
    """As in llama.cpp."""
    return None if value == -1 else value


def known_effort(value: Any) -> Any:
    if not is_effort(value):
        raise ValueError(f"use {EFFORT_CHOICES}")
    return value


def from_pairs(given: Any) -> Any:
    """llama.cpp lists each token with its bias."""
    if isinstance(given, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in given):
        if any(type(token) is not int for token, _ in given):
            raise ValueError("give each token as its id")
        return {str(token): bias for token, bias in given}
    return given


def banned_by_false(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
    return -math.inf if value is False else check(value)


Count = Annotated[int, Field(ge=0)]
Limit = Annotated[Annotated[int, Field(ge=1)] | None, BeforeValidator(unset_by_minus_one)]
Alternatives = Annotated[int, Field(ge=0, le=MOST_ALTERNATIVES)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Stop = Annotated[str, Field(min_length=1, max_length=256)]
Stops = Annotated[list[Stop], Field(max_length=32), or_string(lambda stop: [stop])]
Effort = Annotated[str | int, PlainValidator(known_effort)]
Amount = Annotated[float, Field(ge=-100, le=100), WrapValidator(banned_by_false)]
Bias = Annotated[dict[Annotated[str, Field(pattern="^[0-9]{1,9}$")], Amount], Field(fail_fast=True)]


class AnswerOptions(Fields):
    lacking: ClassVar[Mapping[str, tuple[Any, ...]]] = LLAMA_CPP | VLLM

    stream: bool = False
    max_tokens: Limit = Field(
        default=None, validation_alias=AliasChoices("max_completion_tokens", "max_tokens", "n_predict")
    )
    stop: Stops = []
    stop_token_ids: list[Count] = Field(default=[], max_length=1024)
    seed: Annotated[int | None, BeforeValidator(unset_by_minus_one)] = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: Fraction | None = None
    top_k: int | None = Field(default=None, ge=-1)
    min_p: Fraction | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: float | None = Field(
        None, ge=0.01, le=100, validation_alias=AliasChoices("repetition_penalty", "repeat_penalty")
    )
    logit_bias: Annotated[Bias, BeforeValidator(from_pairs)] = {}
    ignore_eos: bool = False
    cache_prompt: bool = True

    def under(self, settings: Settings) -> Self:
        """With the operator's defaults and cap."""
        changes: Json = {name: value for name, value in settings.sampling.items() if getattr(self, name) is None}
        limits = [limit for limit in (self.max_tokens, settings.max_tokens) if limit is not None]
        return self.model_copy(update=changes | {"max_tokens": min(limits, default=None)})


class TemplateOptions(Fields):
    """Those that are not declared are variables of the template."""

    thinking: bool | None = None
    enable_thinking: bool | None = None
    reasoning_effort: Effort | None = None
    # Qwen's and Kimi's name for one choice, and GLM's and DeepSeek's for its opposite.
    preserve_thinking: bool | None = None
    clear_thinking: bool | None = Field(default=None, validation_alias=AliasChoices("clear_thinking", "drop_thinking"))

    @property
    def thinks(self) -> bool | None:
        return self.enable_thinking if self.thinking is None else self.thinking

    @property
    def preserves_thinking(self) -> bool | None:
        return self.preserve_thinking if self.clear_thinking is None else not self.clear_thinking

    def review(self, prefix: str) -> None:
        """Only the template can tell which it ignores."""
