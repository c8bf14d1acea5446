"""Paged caches, and the rows that each token sees."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from vyrec.dialects.nn import PAGE
from vyrec.reference.numbers import Array


@dataclass(frozen=True)
class Paging:
    positions: Array
    tables: Array
    pages: Array

    def locate(self, table: Any, position: Any) -> tuple[Array, Array]:
        return self.pages[table + position // PAGE], position % PAGE


class Cache:
    """`[pages, heads, PAGE, width]`, grown as it is written. Unwritten rows hold NaN, so reading one shows."""

    def __init__(self) -> None:
        self.data = np.empty((0, 0, PAGE, 0))

    def write(self, rows: Array, paging: Paging) -> None:
        page, row = paging.locate(paging.tables, paging.positions)
        _, heads, width = rows.shape
        if (missing := int(page.max()) + 1 - len(self.data)) > 0:
            fresh = np.full((missing, heads, PAGE, width), np.nan)
            self.data = np.concatenate([self.data, fresh]) if len(self.data) else fresh
        self.data[page, :, row] = rows

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.data


def visible_rows(cache: Cache | Array, tokens: int, paging: Paging | None) -> Iterator[Array]:
    """For each token, the rows `[positions, heads, width]` of its sequence up to its own."""
    data = np.asarray(cache)
    for token in range(tokens):
        if paging is None:
            yield data[: len(data) - tokens + token + 1]
        else:
            page, row = paging.locate(paging.tables[token], np.arange(paging.positions[token] + 1))
            yield data[page, :, row]
