"""Between text and token ids."""

import operator
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import tokenizers

from vyrec.errors import ConfigError, InputError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.text.answer_forms import AnswerForm, AnswerSyntax
from vyrec.text.call_formats import DSML, CallFormat, format_for
from vyrec.text.chat import ChatFormat, ChatTemplate, Messages, checked_messages
from vyrec.text.deepseek_chat import CHATS
from vyrec.text.hub_vocabulary import read_hub_vocabulary
from vyrec.text.quoting import any_of
from vyrec.text.replies import END_THINK, THINK, ReplyReader
from vyrec.text.token_bytes import token_bytes
from vyrec.text.tool_passage import read_passage
from vyrec.text.tools import Tools, checked_tools
from vyrec.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from vyrec.text.constraints import Constraint, ConstraintCompiler

# DeepSeek and Kimi flag some markers of roles and tool calls as ordinary tokens, so their form counts too.
MARKER = re.compile(rf"<[|｜].+[|｜]>|{DSML}")
PROMPT_TAIL = 32  # Tokens: enough for `</think>` and line breaks, a byte at a time.


class Tokenizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._backend = vocabulary.backend
        added = self._backend.get_added_tokens_decoder()
        self._added_ids = {token.content: index for index, token in added.items()}
        self._added = any_of(self._added_ids)
        self._controls = [t.content for t in added.values() if t.special or MARKER.fullmatch(t.content)]
        self._added_texts = {index: token.content for index, token in added.items()}
        self.syntax = AnswerSyntax(
            self._prompt_end, self._known_calls, lambda: self._can_reason, self._constraint_compiler
        )

        self.vocab_size: int = max(self._backend.get_vocab_size(with_added_tokens=False), max(added, default=0) + 1)
        self.automatic_bos = vocabulary.automatic_bos
        self.end_ids = vocabulary.end_ids
        self.folder = vocabulary.path.parent
        """Where the files lie that its errors name."""

    @property
    def has_chat_template(self) -> bool:
        return bool(self._vocabulary.template) or self._vocabulary.family in CHATS

    def encode(self, text: str) -> list[int]:
        """The ids of `text`, with nothing added. A special token that is spelled out in it gets its id."""
        return encode_with(self._backend, text)

    def encode_prompt(self, text: str) -> list[int]:
        """The ids from which the model continues `text`."""
        return self._with_one_bos(self.encode(text))

    def encode_chat(self, messages: Messages, *, thinking: bool | None = None, tools: Tools | None = None) -> list[int]:
        """The ids from which the model answers `messages`. Only the template can write control tokens."""
        messages, tools = checked_messages(messages), checked_tools(tools)
        chat = self._tool_template if tools else self._template
        try:
            text, quoter = chat.render_quoted(messages, self._controls, checked_mode(thinking), tools)
        except RecursionError as error:
            raise InputError("The messages or tools nest too deeply. Flatten them.") from error
        if quoter.unquote(text) == text:
            return self.encode_prompt(text)
        ids = []
        for piece in self._added.split(text):
            if piece in self._added_ids:
                ids.append(self._added_ids[piece])
            else:
                ids += encode_with(self._plain_backend, quoter.unquote(piece))
        return self._with_one_bos(ids)

    def render_chat(self, messages: Messages, *, thinking: bool | None = None, tools: Tools | None = None) -> str:
        """`messages` as the chat template writes them, up to where the answer begins."""
        messages, tools = checked_messages(messages), checked_tools(tools)
        return (self._tool_template if tools else self._template).render(messages, checked_mode(thinking), tools)

    def reply_reader(self, prompt_tokens: list[int], tools: Tools | None = None) -> ReplyReader:
        """Takes the answer to a prompt apart. Without `tools`, nothing in it is a call."""
        return AnswerForm(self.syntax, tools=tools).reader(prompt_tokens)

    def constraint(
        self,
        prompt_tokens: list[int],
        *,
        schema: dict[str, Any] | None = None,
        tools: Tools | None = None,
        required: bool | str = False,
        parallel: bool = True,
    ) -> "Constraint | None":
        """Keeps the answer to JSON that follows `schema`, or to calls of `tools`. None if the answer is free.

        `required` demands a call: of any tool, or of the one that it names.
        """
        return AnswerForm(self.syntax, schema, tools, required, parallel).constraint(prompt_tokens)

    def token_bytes(self, token: int) -> bytes:
        """The token's own bytes, which may be part of a character. Ids past the vocabulary have none."""
        try:
            return token_bytes(self._backend, self._added_texts, operator.index(token))
        except (TypeError, OverflowError) as error:
            raise InputError(f"token_bytes takes a token id, which is an integer from 0 up: {error}.") from error

    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`, special tokens included. Ids past the vocabulary pad a model's head and have none."""
        try:
            return self._backend.decode([operator.index(index) for index in ids], skip_special_tokens=False)
        except (TypeError, OverflowError) as error:
            raise InputError(f"decode takes a list of token ids, which are integers from 0 up: {error}.") from error

    def _with_one_bos(self, ids: list[int]) -> list[int]:
        if self.automatic_bos is None:
            return ids
        start = next((place for place, index in enumerate(ids) if index != self.automatic_bos), len(ids))
        return [self.automatic_bos, *ids[start:]]

    def _constraint_compiler(self) -> "ConstraintCompiler":
        from vyrec.text.constraints import ConstraintCompiler  # Only constrained answers need llguidance.

        tokens = [self.token_bytes(token) for token in range(self.vocab_size)]
        names = {*self._controls, THINK, END_THINK}
        markers = {text: index for text, index in self._added_ids.items() if text in names}
        return ConstraintCompiler(tokens, markers, self.end_ids, partial(encode_with, self._plain_backend))

    def _prompt_end(self, prompt_tokens: list[int]) -> str:
        """Text from which `thinking_after` tells whether the answer begins in its reasoning."""
        return self.decode(prompt_tokens[-PROMPT_TAIL:])

    def _known_calls(self) -> CallFormat:
        if not self._calls:
            raise InputError(
                f"{self._vocabulary.template_path}: this model has no format for tool calls that vyrec knows. "
                "Send no tools, or use a DeepSeek, Kimi-K2 or Granite 3 model."
            )
        return self._calls

    @cached_property
    def _calls(self) -> CallFormat | None:
        vocabulary = self._vocabulary
        template = vocabulary.tool_template or vocabulary.template
        if not template and vocabulary.family in CHATS:
            return CHATS[vocabulary.family].calls
        return format_for(template or "", self._added_ids)

    @cached_property
    def _can_reason(self) -> bool:
        return END_THINK in self._added_ids or THINK in (self._vocabulary.template or "")

    @cached_property
    def _tool_template(self) -> ChatFormat:
        vocabulary = self._vocabulary
        if not vocabulary.tool_template:
            return self._template
        return ChatTemplate(vocabulary.tool_template, vocabulary.template_path, vocabulary.named_tokens, self._calls)

    @cached_property
    def _template(self) -> ChatFormat:
        vocabulary = self._vocabulary
        if not vocabulary.template:
            if vocabulary.family in CHATS:
                return replace(CHATS[vocabulary.family], passage=cache(partial(read_passage, vocabulary)))
            raise InputError(
                f"{vocabulary.template_path} has no chat template, so this model cannot answer messages. Have it "
                "continue raw text instead: pass --raw with --prompt, give generate() a string, or use /v1/completions."
            )
        return ChatTemplate(vocabulary.template, vocabulary.template_path, vocabulary.named_tokens, self._calls)

    @cached_property
    def _plain_backend(self) -> tokenizers.Tokenizer:
        """The backend without its added tokens. The two share their tables."""
        plain = tokenizers.Tokenizer(self._backend.model)
        plain.normalizer = self._backend.normalizer
        plain.pre_tokenizer = self._backend.pre_tokenizer
        return plain


def checked_mode(thinking: bool | None) -> bool | None:
    if not isinstance(thinking, bool | None):
        raise ConfigError(f"thinking is {thinking!r:.60}, but must be True, False or None.")
    return thinking


def encode_with(backend: tokenizers.Tokenizer, text: str) -> list[int]:
    if not isinstance(text, str):
        raise InputError(f"Only a string can be encoded, not {type(text).__name__}.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"The text holds {text[error.start]!a}, which is not a character. Give it as valid UTF-8."
        ) from error
    # Unlike `encode`, this lets other threads run.
    return backend.encode_batch_fast([text], add_special_tokens=False)[0].ids


def load_tokenizer(checkpoint: Checkpoint) -> Tokenizer | None:
    """The checkpoint's own tokenizer, or None if it has none."""
    if checkpoint.kind == "gguf":
        from vyrec.text.gguf_vocabulary import read_gguf_vocabulary  # The gguf library is slow to import.

        vocabulary = read_gguf_vocabulary(checkpoint)
    else:
        vocabulary = read_hub_vocabulary(checkpoint)
    return Tokenizer(vocabulary) if vocabulary else None
