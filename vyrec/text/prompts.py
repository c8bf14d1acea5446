"""From a text or a chat to tokens that fit a model."""

from typing import Any

from vyrec.errors import CheckpointError, ConfigError, ContextError, InputError
from vyrec.text.chat import Chat, Messages
from vyrec.text.codec import CONTEXT_CURE
from vyrec.text.language_model import LanguageModel, tokenizer_of


def checked_prompt(model: LanguageModel, prompt: str | Messages, mode: dict[str, Any]) -> tuple[list[int], bool]:
    """Its tokens, and whether the answer continues its text. `mode` has the options that only a chat takes."""
    if not isinstance(prompt, str):
        chat = tokenizer_of(model).checked_chat(prompt, **mode)
        return chat_prompt(model, chat), chat.continues
    if mode:
        raise ConfigError(f"{min(mode)} is an option of a chat, but the prompt is a string. Give a list of messages.")
    return text_prompt(model, prompt), True


def text_prompt(model: LanguageModel, text: str) -> list[int]:
    return fitting_prompt(model, tokenizer_of(model).encode_prompt(text, context=model.context) if text else [])


def chat_prompt(model: LanguageModel, chat: Chat) -> list[int]:
    return fitting_prompt(model, tokenizer_of(model).encode_checked(chat, model.context))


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
