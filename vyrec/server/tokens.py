"""`/tokenize` and `/detokenize` as vLLM has them, and the count of a chat's tokens."""

from collections.abc import Collection
from typing import ClassVar

from pydantic import AliasChoices, Field

from vyrec.errors import ContextError
from vyrec.server.bodies import ChatBody
from vyrec.server.chat import chat_of
from vyrec.server.failures import TOO_LONG, Refusal, blaming
from vyrec.server.fields import Fields, Json
from vyrec.server.forms import chat_form
from vyrec.text.language_model import LanguageModel, tokenizer_of
from vyrec.text.prompts import checked_tokens
from vyrec.text.tokenizer import Tokenizer

MOST_TOKENS = 1 << 18
"""Or twice the context: clients count in order to learn what does not fit."""
CHAT_FIELDS = ("tools", "chat_template", "chat_template_kwargs", "add_generation_prompt", "continue_final_message")


class TokenizeBody(Fields):
    labels: ClassVar[Collection[str]] = ("model", *CHAT_FIELDS)

    prompt: str | None = None
    messages: list[Json] | None = Field(default=None, fail_fast=True)
    add_special_tokens: bool | None = Field(
        default=None, validation_alias=AliasChoices("add_special_tokens", "add_special")
    )
    return_token_strs: bool = False
    # llama.cpp's.
    content: str | None = None
    parse_special: bool = True
    with_pieces: bool = False


class DetokenizeBody(Fields):
    tokens: list[int] = Field(fail_fast=True)


def tokenized(model: LanguageModel, body: TokenizeBody) -> Json:
    if sum(given is not None for given in (body.prompt, body.messages, body.content)) != 1:
        raise Refusal("Give one of prompt, messages and content.", "prompt", "missing_required_parameter")
    tokenizer = tokenizer_of(model)
    if body.messages is None:
        tokens = text_tokens(model, body)
    else:
        fields = {name: (body.model_extra or {}).get(name) for name in CHAT_FIELDS}
        (chat := ChatBody.checked(fields | {"messages": body.messages})).review("")
        tokens = chat_tokens(model, chat)
    return {
        "count": len(tokens),
        "max_model_len": model.context,
        "tokens": [{"id": token, "piece": piece_of(tokenizer, token)} for token in tokens]
        if body.with_pieces
        else tokens,
        "token_strs": list(map(tokenizer.spelling, tokens)) if body.return_token_strs else None,
    }


def detokenized(model: LanguageModel, body: DetokenizeBody) -> Json:
    """A request does not tell whether it was meant for vLLM or llama.cpp, so the text has the names of both."""
    if len(body.tokens) > most_tokens(model):
        raise too_many(model, "tokens")
    with blaming("tokens"):
        text = tokenizer_of(model).decode(checked_tokens(model, body.tokens, "tokens"))
    return {"prompt": text, "content": text}


def chat_tokens(model: LanguageModel, body: ChatBody) -> list[int]:
    """Its prompt, which need not fit the context."""
    tokenizer = tokenizer_of(model)
    form = chat_form(tokenizer, body)
    with blaming("messages", tokenizer.folder):
        try:
            return tokenizer.encode_checked(chat_of(tokenizer, body, form), most_tokens(model))
        except ContextError:
            raise too_many(model, "messages") from None


def text_tokens(model: LanguageModel, body: TokenizeBody) -> list[int]:
    """vLLM adds a BOS unless it is told not to, and llama.cpp only if it is told to."""
    tokenizer, text = tokenizer_of(model), body.prompt or body.content or ""
    try:
        tokenizer.check_length(text, most_tokens(model))
    except ContextError:
        raise too_many(model, "prompt" if body.prompt else "content") from None
    tokens = tokenizer.encode(text) if body.parse_special else tokenizer.encode_text(text)
    with_bos = body.content is None if body.add_special_tokens is None else body.add_special_tokens
    return tokenizer.with_one_bos(tokens) if with_bos else tokens


def piece_of(tokenizer: Tokenizer, token: int) -> str | list[int]:
    piece = tokenizer.token_bytes(token)
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)


def most_tokens(model: LanguageModel) -> int:
    return max(MOST_TOKENS, 2 * model.context)


def too_many(model: LanguageModel, param: str) -> Refusal:
    return Refusal(f"That is more than {most_tokens(model):,} tokens. Send it in parts.", param, TOO_LONG)
