"""The KL divergence between two sets of logits, on an English passage and a Python one."""

import inspect
import sys
import textwrap
from pydoc_data.topics import topics

import numpy as np

import vyrec

TEXTS = [topics["execmodel"], inspect.getsource(textwrap)]
PASSAGE_TOKENS = 1024


def passages_for(model: vyrec.Model) -> list[list[int]]:
    if model.tokenizer is None:
        sys.exit("the file has no tokenizer: use a trained model")
    passages = [model.tokenizer.encode(text)[:PASSAGE_TOKENS] for text in TEXTS]
    if min(map(len, passages)) < PASSAGE_TOKENS:
        sys.exit(f"this Python's texts are shorter than {PASSAGE_TOKENS} tokens")
    return passages


def vyrec_logits(model: vyrec.Model, tokens: list[int], step: int = PASSAGE_TOKENS) -> np.ndarray:
    with model.sequence() as sequence:
        chunks = (tokens[start : start + step] for start in range(0, len(tokens), step))
        return np.concatenate([sequence.feed(chunk, all_logits=True) for chunk in chunks])


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max()  # Divergences can be smaller than float32's rounding.
    return shifted - np.log(np.exp(shifted).sum())


def mean_divergence(exact: list[np.ndarray], found: list[np.ndarray]) -> float:
    divergences = []
    for exact_rows, found_rows in zip(exact, found, strict=True):
        for p, q in zip(map(log_softmax, exact_rows), map(log_softmax, found_rows), strict=True):
            divergences.append((np.exp(p) * (p - q)).sum())
    return float(np.mean(divergences))
