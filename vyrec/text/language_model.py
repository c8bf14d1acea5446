"""What text needs of a model."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from vyrec.errors import CheckpointError
from vyrec.text.tokenizer import Tokenizer

Progress = Callable[[int], Any]


class TokenSequence(Protocol):
    @property
    def tokens(self) -> Sequence[int]: ...

    def feed(self, tokens: list[int], *, progress: Progress | None = None) -> np.ndarray: ...

    def truncate(self, length: int, /) -> None: ...

    def close(self) -> None: ...


class LanguageModel(Protocol):
    @property
    def tokenizer(self) -> Tokenizer | None: ...

    @property
    def context(self) -> int: ...

    @property
    def vocab_size(self) -> int: ...

    def sequence(self) -> TokenSequence: ...


def tokenizer_of(model: LanguageModel) -> Tokenizer:
    if model.tokenizer is None:
        raise CheckpointError(
            "This model has no tokenizer, so it cannot read or write text. Use a checkpoint with a tokenizer.json, "
            "a tiktoken.model or a GGUF vocabulary, or feed token ids to model.sequence()."
        )
    return model.tokenizer


def prefill(sequence: TokenSequence, prompt: list[int], progress: Progress | None) -> np.ndarray:
    """Make `sequence` hold `prompt`, feeding only what it lacks, and return the logits that follow."""
    shared = 0
    for held, wanted in zip(sequence.tokens, prompt[:-1], strict=False):  # The last token is fed for its logits.
        if held != wanted:
            break
        shared += 1
    sequence.truncate(shared)
    if progress and shared:
        progress(shared)
    return sequence.feed(prompt[shared:], progress=progress)
