"""Cuts the outputs of a feed or a call apart by sequence."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from vyrec.runtime.abi import BEST_LOGITS, BEST_TOKENS, LOGITS
from vyrec.runtime.candidates import Candidates
from vyrec.runtime.sequence import Sequence
from vyrec.runtime.step import Arrays, Segment, Step

Logits = dict[Sequence, np.ndarray]
Outputs = dict[Sequence, Arrays]


class Fed(NamedTuple):
    """What `submit` gives for one sequence."""

    rows: list[np.ndarray] | list[Candidates]
    """The logits after its last token, or after each. There are none while tokens of its prompt remain."""
    outputs: Arrays


def by_sequence(results: Arrays, segments: Mapping[Sequence, Segment], step: Step, all_rows: bool) -> Outputs:
    """The rows of each. Without `all_rows`, the one row of an output like the logits loses its first axis.

    A sequence with tokens remaining gets only the outputs that have a row for each token.
    """
    parts: Outputs = {sequence: {} for sequence in segments}
    for name, values in results.items():
        if all_rows or step.rows[name].per_token:
            end = 0
            for sequence, segment in segments.items():
                start, end = end, end + len(segment.tokens)
                parts[sequence][name] = values[start:end]
        else:
            for row, sequence in enumerate([each for each, segment in segments.items() if not segment.remaining]):
                parts[sequence][name] = values[row, ...]
    return parts


def logits_of(outputs: Outputs) -> Logits:
    return {sequence: arrays[LOGITS] for sequence, arrays in outputs.items() if LOGITS in arrays}


def fed_from(arrays: Arrays, all_rows: bool, fetches: Iterator[Callable[[], np.ndarray]]) -> Fed:
    """`fetches` has one for each row of candidates, of this sequence and the later ones."""
    if BEST_TOKENS in arrays:
        tokens, logits = (np.atleast_2d(arrays.pop(name)) for name in (BEST_TOKENS, BEST_LOGITS))
        return Fed(list(map(Candidates, tokens, logits, fetches)), arrays)
    if LOGITS not in arrays:
        return Fed([], arrays)
    return Fed(list(arrays.pop(LOGITS)) if all_rows else [arrays.pop(LOGITS)], arrays)
