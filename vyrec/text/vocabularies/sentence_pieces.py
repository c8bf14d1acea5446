"""SentencePiece's BPE: pieces of text that merge by their scores, with a token for each byte to fall back on."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import tokenizers
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers

SPACE = "▁"


class Kind(IntEnum):
    """Of a token, as both SentencePiece and GGUF number them."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


@dataclass(frozen=True)
class Piece:
    text: str
    score: float
    kind: int


def merges_by_score(pieces: Sequence[Piece]) -> list[tuple[str, str]]:
    """Any two neighbours that make a piece, the best first. No merge makes a control token out of text."""
    normal = [piece for piece in pieces if piece.kind == Kind.NORMAL]
    texts = {piece.text for piece in normal}
    # Runs of spaces share one score and grow from the left. Other ties are of files that lost their scores, and keep
    # the order of their ids.
    normal.sort(key=lambda piece: (-piece.score, 0 if piece.text.strip(SPACE) else 1 / len(piece.text or SPACE)))
    return [
        (piece.text[:cut], piece.text[cut:])
        for piece in normal
        for cut in range(len(piece.text) - 1, 0, -1)
        if piece.text[:cut] in texts and piece.text[cut:] in texts
    ]


def sentence_piece_bpe(
    pieces: Sequence[Piece],
    merges: list[tuple[str, str]],
    prefix: str,
    cleaners: Sequence[normalizers.Normalizer] = (),
) -> tokenizers.Tokenizer:
    """`prefix` says where a space is put: `always` at the start and after each added token, only `first`, or `never`.

    As in transformers, `first` puts none before a space. `cleaners` rewrite the text before that.
    """
    ids = {piece.text: index for index, piece in enumerate(pieces)}
    unknown = next((piece.text for piece in pieces if piece.kind == Kind.UNKNOWN), None)
    backend = tokenizers.Tokenizer(models.BPE(ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True))
    lead = [normalizers.Prepend(SPACE)] * (prefix == "always")
    backend.normalizer = normalizers.Sequence([*cleaners, *lead, normalizers.Replace(" ", SPACE)])
    if prefix == "first":
        backend.pre_tokenizer = pre_tokenizers.Metaspace(SPACE, "first", split=False)
    strip = [decoders.Strip(" ", left=1)] * (prefix != "never")
    backend.decoder = decoders.Sequence(
        [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse(), *strip]
    )
    added = (piece for piece in pieces if piece.kind in (Kind.UNKNOWN, Kind.CONTROL, Kind.USER_DEFINED))
    backend.add_tokens(
        [AddedToken(piece.text, special=piece.kind != Kind.USER_DEFINED, normalized=False) for piece in added]
    )
    return backend
