"""Asks llguidance what it makes of a small schema, with a token for each byte."""

import json
from functools import cache

from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from vyrec.text.schemas.parts import Schema


class Bytes:
    tokens = [*(bytes([byte]) for byte in range(256)), b"<end>"]
    eos_token_id, bos_token_id, special_token_ids = 256, None, [256]

    def __call__(self, text: str) -> list[int]:
        return list(text.encode())


@cache
def byte_tokenizer() -> LLTokenizer:
    return LLTokenizer(TokenizerWrapper(Bytes()), slices=[])


class Probe:
    def __init__(self, schema: Schema) -> None:
        self._matcher = LLMatcher(byte_tokenizer(), json.dumps({"grammars": [{"json_schema": schema}]}), log_level=0)
        self.error = self._matcher.get_error()
        self.compiles = not self.error

    def allows(self, text: str) -> bool:
        return self.compiles and self._matcher.validate_tokens([*text.encode(), Bytes.eos_token_id]) > len(text)
