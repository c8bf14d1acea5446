"""SentencePiece's `tokenizer.model`. Its library does not tell a model's type or rules, so the file is read here."""

import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import Regex, normalizers

from vyrec.errors import CheckpointError
from vyrec.formats.files import DOWNLOAD_AGAIN, LONGEST_TEXT, opened
from vyrec.text.vocabularies.sentence_pieces import Kind, Piece, merges_by_score, sentence_piece_bpe

# The numbers of fields in sentencepiece_model.proto.
PIECES, TRAINER, NORMALIZER = 1, 2, 3
TEXT, SCORE, KIND = 1, 2, 3
MODEL_TYPE, SPACE_IS_SUFFIX = 3, 24
CHARACTER_MAP, ADDS_PREFIX, TRIMS_SPACES = 2, 3, 4
BPE = 2
FIXED_SIZES = {1: 8, 5: 4}
"""By wire type."""


def read_sentence_pieces(path: Path, settings: Mapping[str, Any], added: Mapping[str, int]) -> tokenizers.Tokenizer:
    """`settings` are those of tokenizer_config.json, and `added` holds the ids of added_tokens.json."""
    with opened(path) as data:
        content = bytes(data[:LONGEST_TEXT])
    try:
        model = list(fields_of(content))
        trainer, rules = (dict(fields_of(dict(model)[number])) for number in (TRAINER, NORMALIZER))
        if trainer.get(MODEL_TYPE) != BPE or trainer.get(SPACE_IS_SUFFIX):
            raise CheckpointError(
                f"{path} is not BPE with spaces before words, the only SentencePiece model that vyrec reads. "
                "Save the tokenizer with transformers, which writes a tokenizer.json."
            )
        own = [piece_of(dict(fields_of(value))) for number, value in model if number == PIECES]
        pieces = dict(enumerate(own)) | {index: Piece(text, 0, Kind.USER_DEFINED) for text, index in added.items()}
        for index, token in settings.get("added_tokens_decoder", {}).items():
            pieces[int(index)] = Piece(token["content"], 0, Kind.CONTROL if token.get("special") else Kind.USER_DEFINED)
        listed = [pieces[index] for index in range(len(pieces))]
        return sentence_piece_bpe(listed, merges_by_score(listed), prefix_of(rules, settings), cleaners_of(rules))
    except CheckpointError:
        raise
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise CheckpointError(
            f"{path} and its added tokens do not make a SentencePiece model: {error!r}. {DOWNLOAD_AGAIN}"
        ) from error


def piece_of(fields: Mapping[int, Any]) -> Piece:
    score = struct.unpack("<f", fields.get(SCORE, bytes(4)))[0]
    return Piece(fields[TEXT].decode(), score, fields.get(KIND, Kind.NORMAL))


def prefix_of(rules: Mapping[int, Any], settings: Mapping[str, Any]) -> str:
    if not rules.get(ADDS_PREFIX, True) or settings.get("add_prefix_space") is False:
        return "never"
    return "first" if settings.get("legacy") is False else "always"


def cleaners_of(rules: Mapping[int, Any]) -> list[normalizers.Normalizer]:
    cleaners: list[normalizers.Normalizer] = []
    if character_map := rules.get(CHARACTER_MAP):
        cleaners.append(normalizers.Precompiled(character_map))
    if rules.get(TRIMS_SPACES, True):
        cleaners += [normalizers.Replace(Regex(" +"), " "), normalizers.Replace(Regex(r"\A | \z"), "")]
    return cleaners


def fields_of(message: bytes) -> Iterator[tuple[int, Any]]:
    """The number and the value of each field of a protocol buffer: an integer, or bytes."""
    place = 0

    def varint() -> int:
        nonlocal place
        value = 0
        for shift in range(0, 70, 7):
            value |= (message[place] & 0x7F) << shift
            place += 1
            if message[place - 1] < 0x80:
                return value
        raise ValueError("a number has no end")

    while place < len(message):
        number, wire_type = divmod(varint(), 8)
        if wire_type == 0:
            yield number, varint()
            continue
        size = varint() if wire_type == 2 else FIXED_SIZES[wire_type]
        if (place := place + size) > len(message):
            raise ValueError("it is cut short")
        yield number, message[place - size : place]
