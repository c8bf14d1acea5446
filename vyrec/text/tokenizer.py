"""Between text and token ids."""

import operator
import re
from collections.abc import Iterable
from functools import cached_property

import tokenizers

from vyrec.errors import ConfigError, InputError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.text.chat import ChatFormat, ChatTemplate, Messages, checked_messages
from vyrec.text.deepseek_chat import CHATS
from vyrec.text.hub_vocabulary import read_hub_vocabulary
from vyrec.text.quoting import any_of
from vyrec.text.vocabulary import Vocabulary

# DeepSeek and Kimi flag some markers of roles and tool calls as ordinary tokens, so their form counts too.
MARKER = re.compile(r"<[|｜].+[|｜]>")


class Tokenizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._backend = vocabulary.backend
        added = self._backend.get_added_tokens_decoder()
        self._added_ids = {token.content: index for index, token in added.items()}
        self._added = any_of(self._added_ids)
        self._controls = [t.content for t in added.values() if t.special or MARKER.fullmatch(t.content)]

        self.vocab_size: int = max(self._backend.get_vocab_size(with_added_tokens=False), max(added, default=0) + 1)
        self.automatic_bos = vocabulary.automatic_bos
        self.end_ids = vocabulary.end_ids

    @property
    def has_chat_template(self) -> bool:
        return bool(self._vocabulary.template) or self._vocabulary.family in CHATS

    def encode(self, text: str) -> list[int]:
        """The ids of `text`, with nothing added. A special token that is spelled out in it gets its id."""
        return encode_with(self._backend, text)

    def encode_prompt(self, text: str) -> list[int]:
        """The ids from which the model continues `text`."""
        return self._with_one_bos(self.encode(text))

    def encode_chat(self, messages: Messages, *, thinking: bool | None = None) -> list[int]:
        """The ids from which the model answers `messages`. Only the template can write control tokens."""
        messages = checked_messages(messages)
        text, quoter = self._template.render_quoted(messages, self._controls, checked_mode(thinking))
        if quoter.unquote(text) == text:
            return self.encode_prompt(text)
        ids = []
        for piece in self._added.split(text):
            if piece in self._added_ids:
                ids.append(self._added_ids[piece])
            else:
                ids += encode_with(self._plain_backend, quoter.unquote(piece))
        return self._with_one_bos(ids)

    def render_chat(self, messages: Messages, *, thinking: bool | None = None) -> str:
        """`messages` as the chat template writes them, up to where the answer begins."""
        return self._template.render(checked_messages(messages), checked_mode(thinking))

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

    @cached_property
    def _template(self) -> ChatFormat:
        vocabulary = self._vocabulary
        if not vocabulary.template:
            if vocabulary.family in CHATS:
                return CHATS[vocabulary.family]
            raise InputError(
                f"{vocabulary.template_path} has no chat template, so this model cannot answer messages. Have it "
                "continue raw text instead: pass --raw with --prompt, or give generate() a string."
            )
        return ChatTemplate(vocabulary.template, vocabulary.template_path, vocabulary.named_tokens)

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
    return backend.encode(text, add_special_tokens=False).ids


def load_tokenizer(checkpoint: Checkpoint) -> Tokenizer | None:
    """The checkpoint's own tokenizer, or None if it has none."""
    if checkpoint.kind == "gguf":
        from vyrec.text.gguf_vocabulary import read_gguf_vocabulary  # The gguf library is slow to import.

        vocabulary = read_gguf_vocabulary(checkpoint)
    else:
        vocabulary = read_hub_vocabulary(checkpoint)
    return Tokenizer(vocabulary) if vocabulary else None
