"""A model that also reads and writes text."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from vyrec.runtime.artifact import Artifact
from vyrec.runtime.garbage import without_collection
from vyrec.runtime.model import TokenModel
from vyrec.runtime.weights import StoredWeights, WeightSource

if TYPE_CHECKING:
    from vyrec.driver.options import Options
    from vyrec.driver.sources.kinds import Source
    from vyrec.engine.answers import Answer
    from vyrec.engine.generation import Generation
    from vyrec.speculation.speculator import Speculator
    from vyrec.text.chats.chat import Messages
    from vyrec.text.prompts import TokenIds
    from vyrec.text.tokenizer import Tokenizer


class Model(TokenModel):
    """What `vyrec.load` returns. Closing or dropping it frees its threads and memory."""

    def __init__(self, artifact: Artifact, weights: WeightSource, *arguments: Any, **options: Any) -> None:
        super().__init__(artifact, weights, *arguments, **options)
        self.checkpoint = weights.checkpoint if isinstance(weights, StoredWeights) else None
        """Where the weights came from; None for random ones."""
        self.speculator: Speculator | None = None
        """Its drafters. With None, it does not speculate."""
        self.compiled_from: tuple[Source, Options] | None = None
        """With the options that placement has added."""

    @cached_property
    def tokenizer(self) -> "Tokenizer | None":
        """Read on first use, so that a model whose tokenizer is unsupported can still be fed."""
        with without_collection():  # A vocabulary is many small objects too.
            from vyrec.text.tokenizer import load_tokenizer

            if not self.checkpoint:
                return None
            tokenizer = load_tokenizer(self.checkpoint)
        self.checkpoint.check_companions()
        return tokenizer

    def generate(self, prompt: "str | TokenIds | Messages", **options: Any) -> "Generation":
        """Continue a string or token ids, or answer messages, piece by piece. docs/spec/python.md has the options."""
        from vyrec.engine.generation import generate

        self._check_open()
        return generate(self, prompt, **options)

    def generate_batch(self, prompts: "Iterable[str | TokenIds | Messages]", **options: Any) -> "list[Answer]":
        """The finished answers to `prompts`, in their order, by continuous batching."""
        from vyrec.engine.batch import generate_batch

        self._check_open()
        return generate_batch(self, prompts, **options)

    def close(self) -> None:
        super().close()
        if speculator := self.speculator:
            self.speculator = None
            speculator.close()
