"""Paged caches and sliding-window caches, and the rows that each token sees."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from vyrec.dialects.nn import PAGE, rows_in_page
from vyrec.reference.numbers import Array


@dataclass(frozen=True)
class Paging:
    positions: Array
    tables: Array
    pages: Array

    def locate(self, table: Any, position: Any) -> tuple[Array, Array]:
        return self.pages[table + position // PAGE], position % PAGE


@dataclass(frozen=True)
class SlotMapping:
    positions: Array
    places: Array
    slots: Array

    def latest(self, token: Any, count: int, block: int = 1) -> Array:
        """The slots of `count` positions up to the token's own, or of all that there are.

        With a `block`, they end at the last token of its block of that many.
        """
        token = min(token - token % block + block, len(self.places)) - 1
        end = int(self.places[token]) + 1
        return self.slots[np.arange(end - min(count, int(self.positions[token]) + 1), end)]


class Cache:
    """`[pages, heads, rows, width]`, grown as it is written. Unwritten rows hold NaN, so reading one shows."""

    def __init__(self) -> None:
        self.data = np.empty((0, 0, PAGE, 0))
        self.kept = dict[int, Array]()
        """A layer's own sliding-window cache, by slot. Nothing else sees it, so it needs no pages."""

    def grow(self, pages: Array, page_shape: tuple[Any, ...]) -> None:
        if (missing := int(pages.max()) + 1 - len(self.data)) > 0:
            fresh = np.full((missing, *page_shape), np.nan)
            self.data = np.concatenate([self.data, fresh]) if len(self.data) else fresh

    def write(self, rows: Array, paging: Paging, ratio: int = 1) -> None:
        page, row = paging.locate(paging.tables, paging.positions)
        self.grow(page, (rows.shape[1], rows_in_page(ratio), rows.shape[2]))
        ends_block = paging.positions % ratio == ratio - 1
        self.data[page[ends_block], :, row[ends_block] // ratio] = rows[ends_block]

    def keep(self, rows: Array, sliding: SlotMapping) -> None:
        self.kept.update(zip(sliding.slots[sliding.places].tolist(), rows, strict=True))

    def recall(self, slots: Array) -> Array:
        unwritten = np.full_like(next(iter(self.kept.values())), np.nan)
        return np.stack([self.kept.get(slot, unwritten) for slot in slots.tolist()])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.data


def rows_seen(position: Any, ratio: int) -> int:
    return (int(position) + 1) // ratio


def candidate_rows(seen: int, candidates: Array | None, token: int, block: int) -> Array:
    """The numbers of the rows among which a token's indexer chooses."""
    if candidates is None or not seen:
        return np.arange(seen)
    rows = (candidates[token].astype(np.int64)[:, None] * block + np.arange(block)).ravel()
    return np.minimum(rows[: min(seen, len(rows) - -seen % block)], seen - 1)


def visible_rows(
    cache: Cache | Array, tokens: int, paging: Paging | None, ratio: int = 1, chosen: Array | None = None, pool: int = 1
) -> Iterator[Array]:
    """For each token, the rows `[rows, heads, width]` of its sequence up to its own, or the `chosen` of them.

    With a `pool`, those are blocks of that many rows, and the rows after the last whole block count too.
    """
    data = np.asarray(cache)
    for token in range(tokens):
        if paging is None:
            yield data[: len(data) - tokens + token + 1]
        else:
            seen = rows_seen(paging.positions[token], ratio)
            blocks = np.arange(seen)
            if chosen is not None and (whole := seen // pool) > chosen.shape[1]:
                blocks = np.append(chosen[token, :, None] * pool + np.arange(pool), blocks[whole * pool :])
            page, row = paging.locate(paging.tables[token], (blocks + 1) * ratio - 1)
            yield data[page, :, row // ratio]
