"""Between text and token ids."""

import operator
import re
from collections.abc import Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import tokenizers

from vyrec.errors import ContextError, InputError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.text.answer_forms import AnswerForm, AnswerSyntax
from vyrec.text.call_formats import DSML, CallFormat, format_for
from vyrec.text.chat import Chat, ChatFormat, Messages, checked_chat
from vyrec.text.deepseek_chat import CHATS
from vyrec.text.deepseek_passages import Passages
from vyrec.text.hub_vocabulary import read_hub_vocabulary
from vyrec.text.quoting import Markers, any_of
from vyrec.text.replies import END_THINK, THINK, ReplyReader
from vyrec.text.sampling_defaults import SamplingDefaults, read_sampling_defaults
from vyrec.text.template import Template
from vyrec.text.template_chat import TemplateChat
from vyrec.text.token_bytes import token_bytes
from vyrec.text.tools import Tools
from vyrec.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from vyrec.text.constraints import Constraint, ConstraintCompiler

# DeepSeek and Kimi flag some markers of roles and tool calls as ordinary tokens, so their form counts too.
CONTROL = re.compile(rf"<[|｜].+[|｜]>|{DSML}")
TAG = re.compile(r"<.+>|\[.+\]")
PROMPT_TAIL = 32  # Tokens: enough for `</think>` and line breaks, a byte at a time.
# Encoding takes some 350 bytes of memory for each byte, so a longer text is first counted, a slice at a time.
COUNT_FIRST_BYTES, SLICE_CHARACTERS = 1 << 18, 1 << 15
SLACK_PER_SLICE = 64  # More tokens than cutting a word or a marker in two can add.
CONTEXT_CURE = "Shorten the prompt, or load the model with a larger context (--context)."


class Tokenizer:
    def __init__(self, vocabulary: Vocabulary, sampling_defaults: SamplingDefaults | None = None) -> None:
        self._vocabulary = vocabulary
        self._backend = vocabulary.backend
        added = self._backend.get_added_tokens_decoder()
        self._added_ids = {token.content: index for index, token in added.items()}
        self._added = any_of(self._added_ids)
        self._controls = {t.content for t in added.values() if t.special or CONTROL.fullmatch(t.content)}
        self._added_texts = {index: token.content for index, token in added.items()}
        self.syntax = AnswerSyntax(
            self._prompt_end, self._known_calls, lambda: self._can_reason, self._constraint_compiler
        )

        self.vocab_size: int = max(self._backend.get_vocab_size(with_added_tokens=False), max(added, default=0) + 1)
        self.automatic_bos = vocabulary.automatic_bos
        self.end_ids = vocabulary.end_ids
        self.sampling_defaults = sampling_defaults or SamplingDefaults()
        self.folder = vocabulary.path.parent
        """Where the files lie that its errors name."""

    def encode(self, text: str) -> list[int]:
        """The ids of `text`, with nothing added. A special token that is spelled out in it gets its id."""
        return encode_with(self._backend, text)

    def encode_prompt(self, text: str, *, context: int | None = None) -> list[int]:
        """The ids from which the model continues `text`. One that is far over `context` is refused unencoded."""
        self._refuse_overlong([(self._backend, text)], context)
        return self._with_one_bos(self.encode(text))

    def encode_chat(self, messages: Messages, *, context: int | None = None, **options: Any) -> list[int]:
        """The ids from which the model answers `messages`. Only the chat format can write markup.

        The `options` are `tools`, `thinking`, `reasoning_effort`, `continue_final_message` and `schema`.
        """
        return self.encode_checked(self.checked_chat(messages, **options), context)

    def render_chat(self, messages: Messages, **options: Any) -> str:
        """`messages` as the chat format writes them, up to where the answer begins."""
        chat = self.checked_chat(messages, **options)
        return self._format_for(chat.tools).render(chat)

    def checked_chat(self, messages: Messages, **options: Any) -> Chat:
        return checked_chat(messages, self._format_for(options.get("tools")).part_separator, **options)

    def encode_checked(self, chat: Chat, context: int | None = None) -> list[int]:
        chat_format = self._format_for(chat.tools)
        try:
            self._refuse_overlong([(self._backend, prompt := chat_format.render(chat))], context)
            quoted, quoter = chat_format.render_quoted(chat, self._markers, prompt)
        except RecursionError as error:
            raise InputError("The messages or tools nest too deeply. Flatten them.") from error
        if self._added.findall(quoted) == self._added.findall(prompt):
            return self._with_one_bos(self.encode(prompt))
        pieces = [
            (self._backend, piece) if piece in self._added_ids else (self._plain_backend, quoter.unquote(piece))
            for piece in self._added.split(quoted)
        ]
        self._refuse_overlong(pieces, context)
        return self._with_one_bos([index for backend, text in pieces for index in encode_with(backend, text)])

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

    def _refuse_overlong(self, pieces: list[tuple[tokenizers.Tokenizer, str]], context: int | None) -> None:
        if context is None or sum(len(utf8(text)) for _, text in pieces) <= COUNT_FIRST_BYTES:
            return
        least = 0
        for backend, text in pieces:
            for start in range(0, len(text), SLICE_CHARACTERS):
                count = len(encode_with(backend, text[start : start + SLICE_CHARACTERS]))
                if (least := least + count - SLACK_PER_SLICE * bool(start)) > context:
                    raise ContextError(f"The prompt is longer than the context holds ({context:,}). {CONTEXT_CURE}")

    def _prompt_end(self, prompt_tokens: list[int]) -> str:
        """Text from which `thinking_after` tells whether the answer begins in its reasoning."""
        if not self._added_ids.keys() >= {THINK, END_THINK}:
            return self.decode(prompt_tokens[-PROMPT_TAIL:])
        # Tags that a message spells out are other tokens. A prefix may go on long after the tag that opened it.
        added = (self._added_texts.get(token, "") for token in reversed(prompt_tokens))
        last = next((text for text in added if text in (THINK, END_THINK) or text in self._controls), "")
        return last if last in (THINK, END_THINK) else ""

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
    def _markers(self) -> Markers:
        """Controls, and the ordinary added tokens that serve as tags in this model's chats."""
        vocabulary = self._vocabulary
        openings = self._calls.openings if self._calls else ()
        markup = " ".join([THINK, END_THINK, *openings, vocabulary.template or "", vocabulary.tool_template or ""])
        return Markers(self._controls | {text for text in self._added_ids if TAG.fullmatch(text) and text in markup})

    def _format_for(self, tools: Tools | None) -> ChatFormat:
        return self._tool_format if tools else self._chat_format

    @cached_property
    def _tool_format(self) -> ChatFormat:
        source = self._vocabulary.tool_template
        return self._from_template(source) if source else self._chat_format

    @cached_property
    def _chat_format(self) -> ChatFormat:
        vocabulary = self._vocabulary
        if vocabulary.template:
            return self._from_template(vocabulary.template)
        if vocabulary.family in CHATS:
            return CHATS[vocabulary.family](Passages(vocabulary))
        raise InputError(
            f"{vocabulary.template_path} has no chat template, so this model cannot answer messages. Have it "
            "continue raw text instead: pass --raw with --prompt, give generate() a string, or use /v1/completions."
        )

    def _from_template(self, source: str) -> ChatFormat:
        return TemplateChat(
            Template(source, self._vocabulary.template_path, self._vocabulary.named_tokens), self._calls
        )

    @cached_property
    def _plain_backend(self) -> tokenizers.Tokenizer:
        """The backend without its added tokens. The two share their tables."""
        plain = tokenizers.Tokenizer(self._backend.model)
        plain.normalizer = self._backend.normalizer
        plain.pre_tokenizer = self._backend.pre_tokenizer
        return plain


def utf8(text: str) -> bytes:
    if not isinstance(text, str):
        raise InputError(f"Only a string can be encoded, not {type(text).__name__}.")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"The text holds {text[error.start]!a}, which is not a character. Give it as valid UTF-8."
        ) from error


def encode_with(backend: tokenizers.Tokenizer, text: str) -> list[int]:
    utf8(text)
    # Unlike `encode`, this lets other threads run.
    return backend.encode_batch_fast([text], add_special_tokens=False)[0].ids


def load_tokenizer(checkpoint: Checkpoint) -> Tokenizer | None:
    """The checkpoint's own tokenizer, or None if it has none."""
    if checkpoint.kind == "gguf":
        from vyrec.text.gguf_vocabulary import read_gguf_vocabulary  # The gguf library is slow to import.

        vocabulary = read_gguf_vocabulary(checkpoint)
    else:
        vocabulary = read_hub_vocabulary(checkpoint)
    return Tokenizer(vocabulary, read_sampling_defaults(checkpoint)) if vocabulary else None
