"""Between text and token ids."""

import operator
import re
from collections.abc import Collection, Iterable
from functools import cached_property

import tokenizers

from vyrec.errors import ContextError, InputError
from vyrec.text.calls.dsml import DSML
from vyrec.text.quoting import Quoter, any_of
from vyrec.text.vocabularies.token_bytes import token_bytes
from vyrec.text.vocabulary import Vocabulary

# DeepSeek and Kimi flag some markers of roles and tool calls as ordinary tokens, so their form counts too.
CONTROL = re.compile(rf"<[|｜].+[|｜]>|{DSML}")
PADDING = re.compile(r"\[PAD\d+\]")
"""A GGUF file has such a token for each row that pads the head."""
# Encoding takes some 350 bytes of memory for each byte, so a longer text is first counted, a slice at a time.
COUNT_FIRST_BYTES, SLICE_CHARACTERS = 1 << 18, 1 << 15
SLACK_PER_SLICE = 64  # More tokens than cutting a word or a marker in two can add.
SPACE_PREFIXES = (
    ('"prepend_scheme":"first"', '"prepend_scheme":"never"'),
    ('"prepend_scheme":"always"', '"prepend_scheme":"never"'),
    ('"prepend":"▁"', '"prepend":""'),
)
"""The rules by which a tokenizer puts a space before a text, and the same rules turned off."""
CONTEXT_CURE = "Shorten the prompt, or load the model with a larger context (--context)."


class Codec:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._backend = vocabulary.backend
        added = self._backend.get_added_tokens_decoder()
        self.added_ids = {token.content: index for index, token in added.items()}
        self.added_texts = {index: token.content for index, token in added.items()}
        self._added = any_of(self.added_ids)
        self.controls = {t.content for t in added.values() if t.special or CONTROL.fullmatch(t.content)}
        self.vocab_size: int = max(self._backend.get_vocab_size(with_added_tokens=False), max(added, default=0) + 1)
        self.automatic_bos = vocabulary.automatic_bos
        self.end_ids = vocabulary.end_ids

    def encode(self, text: str) -> list[int]:
        """The ids of `text`, with nothing added. A special token that is spelled out in it gets its id."""
        return encode_with(self._backend, text)

    def encode_prompt(self, text: str, *, context: int | None = None) -> list[int]:
        """The ids from which the model continues `text`. One that is far over `context` is refused unencoded."""
        self.check_length(text, context)
        return self.with_one_bos(self.encode(text))

    def encode_plain(self, text: str) -> list[int]:
        """As it would be amid other text, with added tokens as text."""
        return encode_with(self._plain_backends[-1], text)

    def encode_text(self, text: str, markers: Collection[str] | None = None, *, begins: bool = True) -> list[int]:
        """The `markers` that it spells, by default the special tokens, stay text. Other added tokens get their ids.

        SentencePiece puts a space before a text that `begins`, and none before one that goes on from another.
        """
        utf8(text)
        first, later, amid = self._plain_backends
        ordinary, ids = self.added_ids.keys() - (self.controls if markers is None else markers), []
        for place, piece in enumerate(any_of(ordinary).split(text)):
            backend = later if place else first if begins else amid
            ids += [self.added_ids[piece]] if place % 2 else encode_with(backend, piece)
        return ids

    def encode_quoted(self, quoted: str, quoter: Quoter, context: int | None) -> list[int]:
        """The ids of a prompt, in which the markers that are quoted stay text."""
        if self._added.findall(quoted) == self._added.findall(prompt := quoter.unquote(quoted)):
            return self.with_one_bos(self.encode(prompt))
        first, later, _ = self._plain_backends
        pieces = [
            (self._backend, piece) if piece in self.added_ids else (later if place else first, quoter.unquote(piece))
            for place, piece in enumerate(self._added.split(quoted))
        ]
        self._refuse_overlong(pieces, context)
        return self.with_one_bos([index for backend, text in pieces for index in encode_with(backend, text)])

    def check_length(self, text: str, context: int | None) -> None:
        """Refuses a text that is far over `context`, in little memory."""
        self._refuse_overlong([(self._backend, text)], context)

    def token_bytes(self, token: int) -> bytes:
        """The token's own bytes, which may be part of a character. Ids past the vocabulary have none."""
        try:
            return token_bytes(self._backend, self.added_texts, operator.index(token))
        except (TypeError, OverflowError) as error:
            raise InputError(f"token_bytes takes a token id, which is an integer from 0 up: {error}.") from error

    def spelling(self, token: int) -> str:
        """The vocabulary's own entry, such as `Ġthe`."""
        return self._backend.id_to_token(token) or ""

    def first_difference(self, other: "Codec") -> int | None:
        """The first id that is another token there. Markers may differ, as they do between a model's fine-tunes."""
        for token in range(max(self.vocab_size, other.vocab_size)):
            if self._backend.id_to_token(token) != other._backend.id_to_token(token):
                is_text = self._is_text(token) or other._is_text(token)
                if is_text and self.token_bytes(token) != other.token_bytes(token):
                    return token
        return None

    def _is_text(self, token: int) -> bool:
        spelling = self._backend.id_to_token(token)
        return spelling is not None and token not in self.added_texts and not PADDING.fullmatch(spelling)

    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`, special tokens included. Ids past the vocabulary pad a model's head and have none."""
        try:
            ids = [operator.index(index) for index in ids]
            text: str = self._backend.decode(ids, skip_special_tokens=False)
        except (TypeError, OverflowError) as error:
            raise InputError(f"decode takes a list of token ids, which are integers from 0 up: {error}.") from error
        if "\N{REPLACEMENT CHARACTER}" not in text or not getattr(self._backend.model, "byte_fallback", False):
            return text
        # The library gives up a whole run of byte tokens for one bad byte, with the line breaks and characters in it.
        whole = b"".join(map(self.token_bytes, ids)).decode(errors="replace")
        return whole.removeprefix(" ") if self._backend.decoder.decode(["▁a"]) == "a" else whole

    def with_one_bos(self, ids: list[int]) -> list[int]:
        if self.automatic_bos is None:
            return ids
        start = next((place for place, index in enumerate(ids) if index != self.automatic_bos), len(ids))
        return [self.automatic_bos, *ids[start:]]

    def _refuse_overlong(self, pieces: list[tuple[tokenizers.Tokenizer, str]], context: int | None) -> None:
        if context is None or sum(len(utf8(text)) for _, text in pieces) <= COUNT_FIRST_BYTES:
            return
        least = 0
        for backend, text in pieces:
            for start in range(0, len(text), SLICE_CHARACTERS):
                count = len(encode_with(backend, text[start : start + SLICE_CHARACTERS]))
                if (least := least + count - SLACK_PER_SLICE * bool(start)) > context:
                    raise ContextError(f"The prompt is longer than the context holds ({context:,}). {CONTEXT_CURE}")

    @cached_property
    def _plain_backends(self) -> list[tokenizers.Tokenizer]:
        """Without added tokens: for text at the start, after an added token, and after other text."""
        return [plain_backend(self._backend, SPACE_PREFIXES[:count]) for count in (0, 1, len(SPACE_PREFIXES))]


def plain_backend(backend: tokenizers.Tokenizer, changes: Iterable[tuple[str, str]]) -> tokenizers.Tokenizer:
    """`backend` without its added tokens, and with `changes` to the JSON of its rules. The two share their tables."""
    rules = tokenizers.Tokenizer(tokenizers.models.BPE())
    rules.normalizer, rules.pre_tokenizer = backend.normalizer, backend.pre_tokenizer
    source = rules.to_str()
    for old, new in changes:
        source = source.replace(old, new)
    plain = tokenizers.Tokenizer.from_str(source)
    plain.model = backend.model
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
