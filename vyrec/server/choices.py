"""What the choices of a chat and of a text completion have in common."""

import math
from abc import ABC, abstractmethod
from dataclasses import fields
from typing import Any, ClassVar

from vyrec.engine.requests import EngineRequest, Update
from vyrec.server.bodies import Body
from vyrec.server.failures import Refusal
from vyrec.text.completion import Completion
from vyrec.text.language_model import LanguageModel, tokenizer_of
from vyrec.text.sampling import Sampler, Sampling

Json = dict[str, Any]

OPENAI_SAMPLING = Sampling(temperature=1, top_k=0, top_p=1)


class Choice(ABC):
    """Writes a request's updates as OpenAI does: in chunks, and as a whole that is the sum of those chunks."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, request: EngineRequest) -> None:
        self.request = request

    def opening(self) -> list[Json]:
        return []

    @abstractmethod
    def push(self, update: Update) -> list[Json]: ...

    @abstractmethod
    def whole(self) -> Json: ...


def completion_for(
    model: LanguageModel, body: Body, prompt: list[int], number: int, max_tokens: int | None, *, continues: bool
) -> Completion:
    """Choice `number` of those that `n` asks for. Each has a seed of its own."""
    given = {option.name: getattr(body, option.name) for option in fields(Sampling)}
    given["top_k"] = body.top_k and max(body.top_k, 0)
    given["seed"] = None if body.seed is None else body.seed % 2**64 + (number << 64)
    sampling = tokenizer_of(model).sampling_defaults.sampling(given, OPENAI_SAMPLING)
    sampler = Sampler(sampling, prompt, bias_of(model, body))
    return Completion.to(model, prompt, sampler, max_tokens, body.stop, continues=continues)


def token_limit(model: LanguageModel) -> int:
    return min(model.vocab_size, tokenizer_of(model).vocab_size)


def bias_of(model: LanguageModel, body: Body) -> dict[int, float]:
    bias, limit = {int(token): value for token, value in body.logit_bias.items()}, token_limit(model)
    if (last := max(bias, default=0)) >= limit:
        raise Refusal(f"logit_bias names token {last}, but ids end at {limit - 1}.", "logit_bias", "invalid_value")
    if body.ignore_eos:
        bias |= {token: -math.inf for token in tokenizer_of(model).end_ids if token < limit}
    return bias
