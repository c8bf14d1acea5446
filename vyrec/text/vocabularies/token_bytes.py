"""The bytes that each token stands for, which may be only part of a character."""

import re
from collections.abc import Mapping

import tokenizers

from vyrec.text.vocabularies.byte_level import STAND_INS, VISIBLE_BYTES

BYTE_OF = {chr(byte): byte for byte in VISIBLE_BYTES} | {chr(code): byte for byte, code in STAND_INS.items()}
BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


def token_bytes(backend: tokenizers.Tokenizer, added: Mapping[int, str], token: int) -> bytes:
    """The decoder is asked first, since it alone knows the vocabulary's conventions, such as `▁` for a space."""
    if token in added and not BYTE_TOKEN.fullmatch(added[token]):
        return added[token].encode()
    if (spelling := backend.id_to_token(token)) is None:
        return b""
    if backend.decoder is None:
        return str(spelling).encode()
    text: str = backend.decoder.decode(["a", spelling])[1:]  # Some decoders strip the first token's space.
    if "\N{REPLACEMENT CHARACTER}" in text:
        if found := BYTE_TOKEN.fullmatch(spelling):
            return bytes.fromhex(found[1])
        if all(letter in BYTE_OF for letter in spelling):
            return bytes(BYTE_OF[letter] for letter in spelling)
    return text.encode()
