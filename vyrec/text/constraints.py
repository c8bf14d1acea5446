"""Keeps an answer to a JSON schema or to valid tool calls, by ruling tokens out. llguidance does the matching."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from vyrec.errors import CheckpointError, InputError
from vyrec.text.calls.format import CallFormat
from vyrec.text.grammar import Grammar
from vyrec.text.replies import ThinkTags
from vyrec.text.schemas.limits import place_of
from vyrec.text.schemas.parts import Schema
from vyrec.text.unique_keys import KeyEndings, UniqueKeys

LIMITS = LLParserLimits(verbose_errors=False)
CAUSES = {
    "NoExtensionBias": "no text fits it",
    "Unable to determine if regex is empty": "a string's patterns and lengths are too hard to combine",
    "oneOf constraints": "the options of a oneOf may overlap, which only anyOf supports",
    "grammar.symbols.len()": "it is too large",
}
"""For those of llguidance's messages that speak of its insides."""


class Constraint:
    """The state of one answer."""

    def __init__(self, matcher: LLMatcher, vocab_size: int, end_ids: Collection[int], keys: UniqueKeys | None) -> None:
        self._matcher = matcher
        self._keys = keys
        self._vocab_size = vocab_size
        self._end_ids = list(end_ids)

    def copy(self) -> "Constraint":
        return Constraint(self._matcher.deep_copy(), self._vocab_size, self._end_ids, self._keys)

    def restrict(self, logits: np.ndarray) -> np.ndarray:
        """A copy of `logits`, with the tokens that cannot come next at -inf."""
        return np.where(self.allowed(len(logits)), logits, np.float32(-np.inf))

    def allowed(self, count: int) -> np.ndarray:
        """Whether each of the first `count` tokens can come next."""
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        allowed = np.zeros(max(count, self._vocab_size), bool)
        allowed[: self._vocab_size] = np.unpackbits(mask, count=self._vocab_size, bitorder="little")
        allowed[self._end_ids] = self._matcher.is_accepting()
        if self._keys:
            allowed[list(self._keys.repeating())] = False
        if not allowed[:count].any():
            raise InputError("No token of this model can continue the answer as its schema asks. Loosen the schema.")
        return allowed[:count]

    def accept(self, token: int) -> None:
        if token in self._end_ids and self._matcher.is_accepting():
            return
        self._matcher.consume_token(int(token))
        self._check()
        self._keys = self._keys and self._keys.after(token)

    def _check(self) -> None:
        if self._matcher.is_error():
            raise InputError(f"The answer cannot follow its schema: {cause_in(self._matcher.get_error())}.")


class TokenTable:
    """A vocabulary as llguidance asks for it. Text matches a token's bytes, unless that is a marker or an end."""

    bos_token_id = None

    def __init__(
        self, tokens: Sequence[bytes], special: Collection[int], end_id: int, encode: Callable[[str], list[int]]
    ) -> None:
        self.tokens = tokens
        self.special_token_ids = sorted(special)
        self.eos_token_id = end_id
        self._encode = encode
        self._letters = {token[0]: i for i, token in enumerate(tokens) if len(token) == 1 and i not in special}

    def __call__(self, text: str) -> list[int]:
        ids = self._encode(text)
        if b"".join(self.tokens[index] for index in ids) == text.encode():
            return ids
        # The tokenizer has normalised the text, or put a space before it.
        return [self._letters[byte] for byte in text.encode() if byte in self._letters]


class ConstraintCompiler:
    """Makes constraints for one vocabulary, on any thread."""

    def __init__(
        self,
        tokens: Sequence[bytes],
        markers: Mapping[str, int],
        end_ids: Collection[int],
        encode: Callable[[str], list[int]],
        think_tags: ThinkTags,
    ) -> None:
        self._markers, self._think_tags = markers, think_tags
        self._end_ids = sorted(index for index in end_ids if index < len(tokens))
        if not self._end_ids:
            raise CheckpointError("This model has no end-of-text token to end a constrained answer. Set eos_token_id.")
        table = TokenTable(tokens, {*markers.values(), *self._end_ids}, self._end_ids[0], encode)
        self._tokenizer = LLTokenizer(TokenizerWrapper(table), slices=LLTokenizer.json_slices())
        self._key_endings = KeyEndings(tokens)

    def compile(
        self,
        schema: Schema | None,
        functions: Mapping[str, Schema],
        calls: CallFormat | None,
        *,
        required: bool,
        parallel: bool,
        thinking: bool | None,
    ) -> Constraint:
        """The answer begins in its reasoning if `thinking`, and may open it if that is None.

        With no schema and no call required, the answer is free but for its calls. All schemas are `exact_schema`'s.
        """
        is_free = schema is None and not required
        grammar = Grammar(self._markers, self._think_tags)
        answers = [] if schema is None or required else [grammar.json(schema)]
        if calls and functions:
            answers.append((calls.free_grammar if is_free else calls.grammar)(grammar, functions, parallel))
        start = grammar.choice(answers)
        if thinking is not False:
            gap = "" if is_free else "/\\n{1,2}/?"
            reasoned = f"{grammar.reasoning_through(self._think_tags.end)} {gap} {start}"
            start = reasoned if thinking else f"{start} | {grammar.markup(self._think_tags.begin)} {reasoned}"
        try:
            matcher = self._matcher(grammar.source(start), place_of(None))
        except InputError:
            # Each alone, so that the error can name its place.
            for name, part in [*functions.items(), (None, schema or {})]:
                alone = Grammar({})
                self._matcher(alone.source(alone.json(part)), place_of(name))
            raise
        keys = None if schema is None else UniqueKeys(self._key_endings, bool(thinking), self._think_tags)
        return Constraint(matcher, self._tokenizer.vocab_size, self._end_ids, keys)

    def _matcher(self, source: str, place: str) -> LLMatcher:
        matcher = LLMatcher(self._tokenizer, LLMatcher.grammar_from_lark(source), log_level=0, limits=LIMITS)
        if not matcher.is_error():
            matcher.compute_bitmask()  # Some limits are only met here.
        if matcher.is_error():
            raise InputError(f"{place} cannot be enforced: {cause_in(matcher.get_error())}. Correct or simplify it.")
        return matcher


def cause_in(error: str) -> str:
    """llguidance's message, without its place in a grammar that the user never saw."""
    first = re.sub(r"^(at \d+\(\d+\): )?(failed to compile JSON schema: )?", "", error.partition("\n")[0])
    if first.endswith(":") and (detail := re.search(r"^error:( .*)", error, re.MULTILINE)):
        first += detail[1]
    return next((cause for sign, cause in CAUSES.items() if sign in first), first[:300].rstrip("."))
