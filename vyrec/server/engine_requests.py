"""From a request's options to what the engine runs."""

import math
from collections.abc import Collection, Iterator
from dataclasses import fields

from vyrec.engine.requests import EngineRequest
from vyrec.server.bodies import Body
from vyrec.server.failures import Refusal
from vyrec.server.forms import RequestForm
from vyrec.server.settings import OPENAI_SAMPLING
from vyrec.text.completion import Completion
from vyrec.text.language_model import LanguageModel, tokenizer_of
from vyrec.text.prompts import Prompt, token_limit
from vyrec.text.sampling import Sampler, Sampling


def engine_requests(
    model: LanguageModel, body: Body, prompt: Prompt, form: RequestForm | None
) -> Iterator[EngineRequest]:
    """The `n` choices for a prompt. Each has a seed of its own."""
    check_ids(model, body.stop_token_ids, "stop_token_ids")
    given = {option.name: getattr(body, option.name) for option in fields(Sampling)}
    given["top_k"] = body.top_k and max(body.top_k, 0)
    bias, ends = bias_of(model, body, prompt), prompt.ends.union(body.stop_token_ids)
    for number in range(body.n):
        given["seed"] = None if body.seed is None else body.seed % 2**64 + (number << 64)
        sampler = Sampler(tokenizer_of(model).sampling_defaults.sampling(given, OPENAI_SAMPLING), prompt.tokens, bias)
        completion = Completion.to(
            model, prompt.tokens, sampler, body.max_tokens, body.stop, continues=prompt.continues, ends=ends
        )
        if form:
            form.constrain(completion)
        if completion.constraint and body.ignore_eos:
            raise Refusal("ignore_eos cannot go with a form that the answer must take.", "ignore_eos", "invalid_value")
        yield EngineRequest(completion, body.alternatives, reuses_prefix=body.cache_prompt)


def bias_of(model: LanguageModel, body: Body, prompt: Prompt) -> dict[int, float]:
    bias, limit = {int(token): value for token, value in body.logit_bias.items()}, token_limit(model)
    check_ids(model, bias, "logit_bias")
    if body.ignore_eos:
        bias |= {token: -math.inf for token in tokenizer_of(model).end_ids | prompt.ends if token < limit}
    if sum(value == -math.inf for value in bias.values()) == limit:
        raise Refusal("logit_bias bans every token.", "logit_bias", "invalid_value")
    return bias


def check_ids(model: LanguageModel, ids: Collection[int], param: str) -> None:
    if (last := max(ids, default=0)) >= (limit := token_limit(model)):
        raise Refusal(f"{param} names token {last!s:.60}, but ids end at {limit - 1}.", param, "invalid_value")
