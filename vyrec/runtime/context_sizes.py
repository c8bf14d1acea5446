"""The sizes that describe a step's KV contexts, by which a GPU chooses its form of attention."""

from collections.abc import Mapping

import numpy as np

from vyrec.runtime.abi import EXPANDED_PAGES, LEAST_CACHED, LEAST_REUSE, LONGEST_PAGES, PAGE_POSITIONS, QUERIES_A_KEY
from vyrec.targets.gpu import SMALL_BATCH

CONTEXT_SIZES = dict.fromkeys((LONGEST_PAGES, QUERIES_A_KEY, EXPANDED_PAGES), 1)
"""With the values that suit any step."""


def context_sizes(positions: np.ndarray, entries: int, bounds: Mapping[str, int]) -> Mapping[str, int]:
    """For tokens at these positions, whose block tables have so many entries in all."""
    if len(positions) <= SMALL_BATCH:  # It has one form, and no time to spare.
        return CONTEXT_SIZES
    sizes = {LONGEST_PAGES: int(positions.max()) // PAGE_POSITIONS + 1}
    cached = max(entries * PAGE_POSITIONS - len(positions), LEAST_CACHED)
    reuse = (int(positions.sum()) + len(positions)) // cached
    if reuse >= LEAST_REUSE and entries <= bounds.get(EXPANDED_PAGES, 0):
        sizes |= {QUERIES_A_KEY: reuse, EXPANDED_PAGES: entries}
    return CONTEXT_SIZES | {name: min(size, bounds.get(name, 1)) for name, size in sizes.items()}
