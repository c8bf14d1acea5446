"""Perplexity by the method of llama.cpp's `llama-perplexity`, so that the two programs' figures compare."""

import math
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

from vyrec.errors import Error, InputError
from vyrec.runtime.device import Progress
from vyrec.text.codec import Codec
from vyrec.text.language_model import tokenizer_of
from vyrec.text.logprobs import score
from vyrec.text.vocabularies.gguf_metadata import read_gguf_vocabulary

if TYPE_CHECKING:
    from vyrec.driver.loading.model import Model

CONTEXT = 512
LEAST_CONTEXT = 8
ROWS = 128
"""Of logits at a time. A row may take a megabyte."""
SLICE = 1 << 18
WORD_START = re.compile(r"(?<=\w)(?= [^\W\d])|(?<=\S\n)(?=\w)")
"""No token spans it."""


@dataclass(frozen=True)
class Perplexity:
    perplexity: float
    standard_error: float
    chunks: int
    context: int
    scored_tokens: int


def codec_for(model: "Model") -> Codec:
    """A GGUF file's text is cut as llama.cpp cuts it. A few other tokens would shift all later chunks."""
    file = model.checkpoint
    vocabulary = read_gguf_vocabulary(file, as_labelled=True) if file and file.kind == "gguf" else None
    return Codec(vocabulary) if vocabulary else tokenizer_of(model)


def chunks_of(codec: Codec, text: str, size: int, most: int | None, place: str) -> list[list[int]]:
    """A BOS takes the place of each one's first token. What is left after the last whole one is dropped."""
    bos = [] if codec.automatic_bos is None else [codec.automatic_bos]
    tokens = list(islice(chain(bos, tokens_of(codec, text)), most and most * size))
    if len(tokens) < size:
        cure = "Give a longer text, or a smaller --context."
        raise InputError(f"{place} has {len(tokens):,} tokens, but a chunk takes {size:,}. {cure}")
    return [bos + tokens[start + len(bos) : start + size] for start in range(0, len(tokens) - size + 1, size)]


def tokens_of(codec: Codec, text: str) -> Iterator[int]:
    """A slice at a time, since encoding takes hundreds of times a text's size in memory."""
    text, start = text.removesuffix("\n"), 0
    while start < len(text):
        end = found.start() if (found := WORD_START.search(text, start + SLICE)) else len(text)
        yield from codec.encode_text(text[start:end], begins=not start)
        start = end


def measure_perplexity(model: "Model", chunks: list[list[int]], progress: Progress) -> Perplexity:
    losses: list[float] = []
    for chunk in chunks:
        losses += losses_in(model, chunk)
        progress(1)
    if not (mean := float(np.mean(losses))) < math.log(np.finfo(float).max):
        raise Error(f"The mean loss is {mean}, so there is no perplexity. The model's weights may be damaged.")
    error = float(np.std(losses, ddof=1)) / math.sqrt(len(losses))
    return Perplexity(math.exp(mean), math.exp(mean) * error, len(chunks), len(chunks[0]), len(losses))


def losses_in(model: "Model", chunk: list[int]) -> Iterator[float]:
    """The first half is only context, so that every token that counts has some."""
    half = len(chunk) // 2
    with closing(model.sequence()) as sequence:
        sequence.feed(chunk[:half])
        for start in range(half, len(chunk) - 1, ROWS):
            tokens = chunk[start : start + ROWS + 1]
            for logits, token in zip(sequence.feed(tokens[:-1], all_logits=True), tokens[1:], strict=True):
                yield -score(logits, token, 0).logprob
