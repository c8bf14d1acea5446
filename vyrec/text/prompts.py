"""From a text, token ids or a chat to tokens that fit a model."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple, cast

import numpy as np

from vyrec.errors import CheckpointError, ConfigError, ContextError, InputError
from vyrec.text.chats.chat import Chat, Messages
from vyrec.text.codec import CONTEXT_CURE
from vyrec.text.language_model import LanguageModel, tokenizer_of
from vyrec.text.schemas.parts import Schema

TokenIds = Sequence[int] | np.ndarray


class Prompt(NamedTuple):
    tokens: list[int]
    continues: bool
    """Whether the answer goes on from its text."""
    ends: frozenset[int] = frozenset()
    """Tokens that end this answer, besides those that end any."""
    is_chat: bool = False


def checked_prompt(
    model: LanguageModel,
    prompt: str | TokenIds | Messages,
    mode: Mapping[str, Any] = {},
    suffix: str | None = None,
    schema: Schema | None = None,
) -> Prompt:
    """`mode` has the options that only a chat takes. With a `suffix`, the answer fills the gap before that.

    Some chat formats show the answer's `schema` to the model.
    """
    if not isinstance(suffix, str | None):
        raise InputError(f"suffix is {suffix!r:.60}. Give the text that follows the gap, as a string.")
    if suffix and not isinstance(prompt, str):
        raise InputError("suffix needs a prompt that is a string: the text before the gap.")
    if is_chat(prompt):
        chat = tokenizer_of(model).checked_chat(cast(Messages, prompt), schema=schema, **mode)
        return Prompt(chat_prompt(model, chat), chat.continues, is_chat=True)
    if mode:
        raise ConfigError(f"{min(mode)} is an option of a chat, but the prompt is not one. Give a list of messages.")
    if not isinstance(prompt, str):
        return Prompt(fitting_prompt(model, checked_tokens(model, prompt, "tokens")), True)
    if not suffix:
        return Prompt(text_prompt(model, prompt), True)
    infill = tokenizer_of(model).infill
    return Prompt(fitting_prompt(model, infill.encode(prompt, suffix, model.context)), True, infill.end_ids)


def is_chat(prompt: Any) -> bool:
    """Whatever is neither text nor token ids is taken for one, and refused as one."""
    match prompt:
        case str() | np.ndarray() | [Number(), *_] | []:
            return False
    return True


def token_limit(model: LanguageModel) -> int:
    return min(model.vocab_size, tokenizer_of(model).vocab_size)


def checked_tokens(model: LanguageModel, ids: Any, name: str) -> list[int]:
    given, limit = ids.tolist() if isinstance(ids, np.ndarray) else ids, token_limit(model)
    if not isinstance(given, Iterable):
        raise InputError(f"{name} is {ids!r:.60}. Give a list of token ids.")
    for place, token in enumerate(tokens := list(given)):
        if isinstance(token, bool) or not isinstance(token, int | np.integer) or not 0 <= token < limit:
            raise InputError(
                f"{name}[{place}] is {token!r:.60}, outside the vocabulary. Use ids from 0 to {limit - 1}."
            )
    return list(map(int, tokens))


def text_prompt(model: LanguageModel, text: str) -> list[int]:
    return fitting_prompt(model, tokenizer_of(model).encode_prompt(text, context=model.context) if text else [])


def chat_prompt(model: LanguageModel, chat: Chat) -> list[int]:
    check_start(chat)
    return fitting_prompt(model, tokenizer_of(model).encode_checked(chat, model.context))


def check_start(chat: Chat) -> None:
    if chat.continues and chat.messages[-1]["content"] and chat.schema is not None:
        fault = "A schema holds a whole completion to its form, so the last message cannot begin that completion."
        raise InputError(f"{fault} Leave one of them out.")


def predicted_tokens(model: LanguageModel, text: str) -> list[int]:
    """Of a text that an answer is expected to resemble."""
    try:
        (tokenizer := tokenizer_of(model)).check_length(text, model.context)
    except ContextError:
        raise ContextError(
            f"The prediction is longer than the context of {model.context:,} tokens. Shorten it."
        ) from None
    return tokenizer.encode(text) if text else []


def fitting_prompt(model: LanguageModel, tokens: list[int]) -> list[int]:
    if not tokens:
        raise InputError("The prompt is empty. Give some text to continue.")
    if len(tokens) > model.context:
        raise ContextError(
            f"The prompt has {len(tokens):,} tokens, but the context holds {model.context:,}. {CONTEXT_CURE}"
        )
    if max(tokens) >= model.vocab_size:
        raise CheckpointError(
            f"The prompt holds token {max(tokens)}, but the model has only {model.vocab_size} tokens. "
            "Use the tokenizer that came with these weights."
        )
    return tokens
