"""Byte-level BPE for checkpoints that store tokens and merges, but only name the rule that cuts text into words."""

from collections.abc import Iterable
from dataclasses import dataclass

import tokenizers
from tokenizers import AddedToken, Regex, decoders, models, pre_tokenizers

# A byte is spelled as itself if that is a visible character; the others take the code points from 256 up.
VISIBLE_BYTES = frozenset([*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)])
STAND_INS = {byte: 256 + index for index, byte in enumerate(sorted(set(range(256)) - VISIBLE_BYTES))}


def spell(token: bytes) -> str:
    """`token` in the alphabet of byte-level vocabularies."""
    return token.decode("latin-1").translate(STAND_INS)


@dataclass(frozen=True)
class WordRule:
    """Text is cut by each of `patterns` in turn. No merge crosses a cut."""

    patterns: tuple[str, ...]
    then_gpt2: bool = False
    """Whether GPT-2's pattern cuts last."""
    whole_words: bool = False
    """Whether a word that is in the vocabulary skips the merges."""


CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
WORD_LEAD = r"[^\r\n\p{L}\p{N}]?"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
SIGNS = r" ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
NON_WORDS = r"\p{N}{1,3}|" + SIGNS
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def cased_words(ending: str, number: str, whole_words: bool = False) -> WordRule:
    """A word ends where its letters turn from lower to upper case."""
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    words = f"{WORD_LEAD}{upper}*{lower}+{ending}|{WORD_LEAD}{upper}+{lower}*{ending}"
    return WordRule((rf"{words}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}",), whole_words=whole_words)


GPT2 = WordRule((), then_gpt2=True)
SINGLE_DIGITS = WordRule((r"\p{N}",), then_gpt2=True)
LLAMA3 = WordRule((rf"{CONTRACTION}|{WORD_LEAD}\p{{L}}+|{NON_WORDS}",), whole_words=True)
GPT4 = WordRule(LLAMA3.patterns)
QWEN2 = WordRule((rf"{CONTRACTION}|{WORD_LEAD}\p{{L}}+|\p{{N}}|{SIGNS}",))
QWEN35 = WordRule(
    (rf"{CONTRACTION}|{WORD_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}",)
)
FALCON = WordRule((r"[\p{P}$+<=>^~|`]+", GPT2_WORDS, "[0-9]{3}"))
TEKKEN = cased_words("", r"\p{N}", whole_words=True)
TEKKEN_THOUSANDS = cased_words("", r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}", whole_words=True)
GPT4O = cased_words(f"{CONTRACTION}?", r"\p{N}{1,3}")
KIMI = WordRule(
    (rf"\p{{Han}}+|{WORD_LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{WORD_LEAD}{UPPER}+{LOWER}*{CONTRACTION}?|{NON_WORDS}",),
    whole_words=True,
)
DEEPSEEK_CODER = WordRule((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", r"[\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+", r"\p{N}"))
DEEPSEEK_V2 = WordRule(
    (
        r"[\r\n]",
        r"\s?[\p{Lu}\p{Ll}\p{Lt}&&[^\x{560}-\x{588}\x{10C7}-\x{10FF}\x{1C80}-\x{1C8F}\x{2D00}-\x{2D2D}"
        r"\x{A790}-\x{AB6F}\x{10570}-\x{105BC}\x{10D00}-\x{10DFF}\x{16E40}-\x{1DFFF}]]+",
        r"\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+",
        r"(?<!\s)\s+$",  # Without the look-behind, a long run of spaces takes quadratic time.
        r"[\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+",
        r"\p{N}+",
    )
)
DEEPSEEK_V3 = WordRule(
    (
        r"\p{N}{1,3}",
        r"[\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+",
        r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES,
    )
)


def byte_level_bpe(
    ids: dict[str, int], merges: list[tuple[str, str]], rule: WordRule, added: Iterable[tuple[str, bool]]
) -> tokenizers.Tokenizer:
    """`added` holds the tokens of `ids` that are matched whole, each with whether it is special."""
    backend = tokenizers.Tokenizer(models.BPE(ids, merges, ignore_merges=rule.whole_words))
    cuts = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in rule.patterns]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=rule.then_gpt2)
    backend.pre_tokenizer = pre_tokenizers.Sequence([*cuts, to_bytes])
    backend.decoder = decoders.ByteLevel()
    backend.add_tokens([AddedToken(text, special=special, normalized=False) for text, special in added])
    return backend
