"""Checks the keywords of `generate` and `generate_batch`, and makes the engine's requests from them."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from vyrec.engine.answers import Parser
from vyrec.engine.requests import EngineRequest
from vyrec.errors import ConfigError, InputError, did_you_mean
from vyrec.text.answer_forms import AnswerForm
from vyrec.text.chats.chat import Messages
from vyrec.text.completion import Completion
from vyrec.text.language_model import LanguageModel, tokenizer_of
from vyrec.text.prompts import Prompt, TokenIds, checked_prompt, checked_tokens, predicted_tokens, token_limit
from vyrec.text.sampling import Sampler, Sampling, check_count, check_option
from vyrec.text.tools import Tools, checked_tools

CHAT_KEYWORDS = ("thinking", "reasoning_effort", "preserve_thinking", "continue_final_message", "variables")
SERVER_NAMES = {"response_format": "schema", "max_completion_tokens": "max_tokens", "chat_template_kwargs": "variables"}
"""Fields of a request to the server, and the keywords that an error suggests for them."""


@dataclass(frozen=True)
class Keywords:
    """Besides those of a chat and of `Sampling`. docs/spec/python.md has their meanings."""

    max_tokens: int | None = None
    stop: str | Iterable[str] | None = None
    stop_token_ids: Iterable[int] = ()
    suffix: str | None = None
    schema: Any = None
    strict: bool = False
    tools: Tools | None = None
    tool_choice: str | Mapping[str, Any] = "auto"
    parallel_tool_calls: bool = True
    logprobs: bool | int | None = None
    prompt_logprobs: bool = False
    logit_bias: Mapping[int, float] | None = None
    prediction: str | None = None


class RequestMaker:
    """All prompts of a batch share one, so a schema is compiled once."""

    def __init__(self, model: LanguageModel, keywords: Mapping[str, Any]) -> None:
        self._model, self._tokenizer = model, tokenizer_of(model)
        own, self._chat, sampling = split_keywords(keywords)
        self._given = given = Keywords(**own)
        if given.max_tokens is not None:
            check_count("max_tokens", given.max_tokens)
        for name in ("strict", "parallel_tool_calls", "prompt_logprobs"):
            if not isinstance(switch := getattr(given, name), bool):
                raise ConfigError(f"{name} is {switch!r:.60}, but must be True or False.")
        self._stops = checked_stops(given.stop)
        self._sampling = self._tokenizer.sampling_defaults.sampling(sampling, Sampling())
        self._ends = checked_tokens(model, given.stop_token_ids, "stop_token_ids")
        self._bias = checked_bias(model, given.logit_bias or {})
        self._alternatives = alternatives_for(given.logprobs, given.prompt_logprobs)
        self._prediction = checked_prediction(model, given.prediction)
        self._schema, self.parse = schema_and_parser(given.schema)
        declared = checked_tools(given.tools)
        offered = [] if given.tool_choice == "none" else declared
        required, tools = required_call(given.tool_choice), offered if declared else None
        self._form = AnswerForm(
            self._tokenizer.syntax, self._schema, tools, required, given.parallel_tool_calls, given.strict
        )
        self._form.warn_of_skipped()
        self._has_form = bool(declared) or self._schema is not None
        self._chat |= {"tools": offered} if declared else {}

    def prompt(self, given: str | TokenIds | Messages) -> Prompt:
        if isinstance(given, bytes) or not isinstance(given, Iterable):
            raise InputError(f"The prompt is {given!r:.60}. Give a string, a list of token ids or a list of messages.")
        prompt = checked_prompt(self._model, given, self._chat, self._given.suffix, self._schema)
        return prompt._replace(ends=prompt.ends.union(self._ends))

    def request(self, prompt: Prompt, full_prompt: list[int] | None = None) -> EngineRequest:
        """The model reads a `full_prompt`, which has earlier turns too, but the answer has the room after `prompt`."""
        tokens, given = prompt.tokens, self._given
        sampler = Sampler(self._sampling, full_prompt or tokens, self._bias)
        completion = Completion.to(
            self._model, tokens, sampler, given.max_tokens, self._stops, continues=prompt.continues, ends=prompt.ends
        )
        if self._has_form:
            completion.follow(self._form, keeps_tags=True)
        elif prompt.is_chat:
            completion.reader = self._tokenizer.syntax.reasoning_reader(tokens, keeps_tags=True)
        return EngineRequest(
            completion, self._alternatives, given.prompt_logprobs, prediction=self._prediction, full_prompt=full_prompt
        )


def split_keywords(keywords: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Those of `Keywords`, of a chat and of `Sampling`. None stands for the default."""
    groups = [[each.name for each in fields(Keywords)], CHAT_KEYWORDS, [each.name for each in fields(Sampling)]]
    known = [name for group in groups for name in group]
    if unknown := sorted(keywords.keys() - known):
        cure = did_you_mean(SERVER_NAMES.get(unknown[0], unknown[0]), known) or f" Use any of {', '.join(known)}."
        raise ConfigError(f"There is no option {unknown[0]}.{cure}")
    return [{name: keywords[name] for name in group if keywords.get(name) is not None} for group in groups]


def check_callback(name: str, given: Any, arguments: str) -> None:
    if not (given is None or callable(given)):
        raise ConfigError(f"{name} is {given!r:.60}, but must be a function of {arguments}.")


def checked_stops(stop: str | Iterable[str] | None) -> list[str]:
    if stop is None:
        return []
    stops = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop]
    if not all(isinstance(text, str) and text for text in stops):
        raise ConfigError(f"stop is {stop!r}, but must be a non-empty string or a list of them.")
    return stops


def checked_prediction(model: LanguageModel, text: str | None) -> list[int]:
    if not isinstance(text, str | None):
        raise ConfigError(f"prediction is {text!r:.60}, but must be a string.")
    return predicted_tokens(model, text or "")


def checked_bias(model: LanguageModel, bias: Mapping[int, float]) -> dict[int, float]:
    if not isinstance(bias, Mapping):
        raise ConfigError(f"logit_bias is {bias!r:.60}, but must be a dict from token ids to numbers.")
    for token, amount in bias.items():
        check_option(f"logit_bias[{token!r}]", amount, Real, lambda x: x <= 100, "at most 100; -inf rules it out")
    tokens = checked_tokens(model, bias, "logit_bias")
    if sum(amount == -math.inf for amount in bias.values()) == token_limit(model):
        raise ConfigError("logit_bias rules out every token. Leave at least one.")
    return dict(zip(tokens, bias.values(), strict=True))


def alternatives_for(logprobs: bool | int | None, of_prompt: bool) -> int | None:
    if logprobs is None or isinstance(logprobs, bool):
        return 0 if logprobs or of_prompt else None
    check_count("logprobs", logprobs)
    return logprobs


def required_call(choice: Any) -> bool | str:
    match choice:
        case "auto" | "none" | "required":
            return bool(choice == "required")
        case {"type": "function", "function": {"name": str(name)}} if name:
            return name
    example = '{"type": "function", "function": {"name": "add"}}'
    raise ConfigError(f'tool_choice is {choice!r:.60}. Use "auto", "none", "required", or one such as {example}.')


def schema_and_parser(given: Any) -> tuple[dict[str, Any] | None, Parser | None]:
    if given is None or isinstance(given, dict):
        return given, None if given is None else json.loads
    from vyrec.text.schemas.typed import typed_schema  # Only a class needs Pydantic.

    return typed_schema(given)
