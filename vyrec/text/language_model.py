"""What text needs of a model."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from vyrec.errors import CheckpointError
from vyrec.text.tokenizer import Tokenizer


class Candidates(Protocol):
    """The likeliest tokens after a feed, the likeliest first."""

    @property
    def tokens(self) -> np.ndarray: ...

    @property
    def logits(self) -> np.ndarray: ...

    @property
    def all_logits(self) -> Callable[[], np.ndarray]: ...


class LanguageModel(Protocol):
    @property
    def tokenizer(self) -> Tokenizer | None: ...

    @property
    def context(self) -> int: ...

    @property
    def vocab_size(self) -> int: ...

    @property
    def candidate_count(self) -> int: ...


def tokenizer_of(model: LanguageModel) -> Tokenizer:
    if model.tokenizer is None:
        raise CheckpointError(
            "This model has no tokenizer, so it cannot read or write text. Use a checkpoint with a tokenizer.json, "
            "a tiktoken.model or a GGUF vocabulary, or feed token ids to model.sequence()."
        )
    return model.tokenizer
