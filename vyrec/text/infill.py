"""Fill-in-the-middle: the prompt from which a model writes the text between a prefix and a suffix."""

from typing import NamedTuple

from vyrec.errors import InputError
from vyrec.text.codec import Codec
from vyrec.text.vocabulary import Vocabulary


class InfillTokens(NamedTuple):
    prefix: str
    suffix: str
    middle: str | None
    """None if the suffix comes first, and the answer goes on from the prefix."""


KNOWN = (
    InfillTokens("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),  # DeepSeek
    InfillTokens("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen, Granite 4
    InfillTokens("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # Granite 3
    InfillTokens("<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"),  # GLM
    InfillTokens("▁<PRE>", "▁<SUF>", "▁<MID>"),  # Code Llama
    InfillTokens("[PREFIX]", "[SUFFIX]", None),  # Mistral
)
ENDS = ("▁<EOT>", "<fim_pad>", "<file_sep>")
"""Not every vocabulary flags these as special."""


class Infill:
    def __init__(self, vocabulary: Vocabulary, codec: Codec) -> None:
        self._codec, id_of = codec, vocabulary.backend.token_to_id
        # Spellings come first, since some converters gave every code model the ids of Code Llama's markers.
        stated = [InfillTokens(*vocabulary.infill_tokens)] if vocabulary.infill_tokens else []
        found = [tokens for tokens in (*KNOWN, *stated) if None not in map(id_of, filter(None, tokens))]
        if not found:
            raise InputError(
                f"{vocabulary.path} has no tokens for fill-in-the-middle, so this model cannot use a suffix. "
                "Leave the suffix out, or use a model for code by DeepSeek, GLM, Granite, Mistral or Qwen."
            )
        self._tokens = found[0]
        markers = (*codec.controls, *ENDS, *filter(None, self._tokens))
        self._ids = {text: index for text in markers if (index := id_of(text)) is not None}
        self.end_ids = frozenset(self._ids.values())
        """A model may end the middle by opening the next file, or with any other special token."""

    def encode(self, prefix: str, suffix: str, context: int | None = None) -> list[int]:
        codec, tokens, ids = self._codec, self._tokens, self._ids
        for text in (prefix, suffix):
            codec.check_length(text, context)
        before = [ids[tokens.prefix], *codec.encode_text(prefix, ids)]
        after = [ids[tokens.suffix], *codec.encode_text(suffix, ids, begins=False)]
        return codec.with_one_bos([*before, *after, ids[tokens.middle]] if tokens.middle else [*after, *before])
