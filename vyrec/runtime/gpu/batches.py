"""Cuts weights into batches, each of which reaches a GPU in one piece and is packed there."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from vyrec.runtime.gpu.memory import OVERREAD, Place, aligned
from vyrec.runtime.manifest import Weight
from vyrec.runtime.pieces import Piece, pieces
from vyrec.runtime.weights import WeightSource, copy_inputs

Fill = Callable[[np.ndarray], object]
"""Writes from the start of some staging memory."""


class Twin(NamedTuple):
    """A weight as the host holds it."""

    weight: Weight
    memory: np.ndarray
    pinned: Place | None


class Part(NamedTuple):
    """Rows of a weight, and where the inputs of their loader come from."""

    weight: Weight
    offset: int
    """Of their packed bytes in the weight."""
    packed_bytes: int
    sizes: Mapping[str, int]
    starts: list[int]
    """Of each input, from the start of the first."""
    staged_bytes: int
    source: Fill | Place
    """A place is in pinned memory."""
    can_grow: bool
    """Whether the rows after them can join them, as if in one tall matrix."""


def from_checkpoint(piece: Piece, source: WeightSource) -> Part:
    weight, sizes = piece.weight, piece.input_bytes
    starts = list(accumulate((aligned(size + OVERREAD) for size in sizes[:-1]), initial=0))

    def fill(staging: np.ndarray) -> None:
        copy_inputs(piece, source, [staging[start:][:size] for start, size in zip(starts, sizes, strict=True)])

    is_plain = weight.inputs is None and not (weight.scales or weight.transposed or weight.below)
    can_grow = is_plain and piece.rows % weight.panel_rows == 0
    offset = piece.offset - weight.offset
    return Part(weight, offset, piece.packed_bytes, piece.sizes, starts, starts[-1] + sizes[-1], fill, can_grow)


def copy_into(content: np.ndarray, staging: np.ndarray) -> None:
    staging[: len(content)] = content


def from_twin(piece: Piece, twin: Twin, unit: int) -> Part:
    """It starts at a multiple of `unit` rows, which are whole panels in both layouts."""
    weight, theirs = piece.weight, Piece(twin.weight, piece.matrix, piece.start, piece.rows)
    start, size, sizes = theirs.offset, theirs.packed_bytes, {"rows": piece.rows, "width": weight.width}
    source = twin.pinned.plus(start) if twin.pinned else partial(copy_into, twin.memory[start:][:size])
    return Part(
        weight, piece.offset - weight.offset, piece.packed_bytes, sizes, [0], size, source, piece.rows % unit == 0
    )


def parts_of(
    weight: Weight, matrices: Container[int], twins: Mapping[str, Twin], source: WeightSource, most_bytes: int
) -> Iterator[Part]:
    if not weight.from_twin:
        yield from (from_checkpoint(each, source) for each in pieces(weight, most_bytes) if each.matrix in matrices)
        return
    twin = twins[weight.twin]
    unit = math.lcm(weight.panel_rows, twin.weight.panel_rows)
    height = max(most_bytes // (unit // twin.weight.panel_rows * twin.weight.panel_bytes), 1) * unit
    for matrix in (matrix for matrix in weight.held_matrices if matrix in matrices):
        for start in range(0, weight.rows, height):
            yield from_twin(Piece(weight, matrix, start, min(height, weight.rows - start)), twin, unit)


@dataclass
class Batch:
    """All offsets are in its staged bytes. It has `fills` or `copies`, never both."""

    size: int = 0
    parts: list[tuple[int, Part]] = field(default_factory=list)
    """One for each call of a loader."""
    fills: list[tuple[int, Fill]] = field(default_factory=list)
    copies: list[tuple[int, Place, int]] = field(default_factory=list)

    def takes(self, part: Part, capacity: int) -> bool:
        return (
            isinstance(part.source, Place) == bool(self.copies) and self._start_of(part) + part.staged_bytes <= capacity
        )

    def add(self, part: Part) -> None:
        start = self._start_of(part)
        if self._continues(part):
            first, last = self.parts.pop()
            sizes = {**last.sizes, "rows": last.sizes["rows"] + part.sizes["rows"]}
            packed, staged = last.packed_bytes + part.packed_bytes, last.staged_bytes + part.staged_bytes
            self.parts.append(
                (first, part._replace(offset=last.offset, packed_bytes=packed, sizes=sizes, staged_bytes=staged))
            )
        else:
            self.parts.append((start, part))
        if not isinstance(part.source, Place):
            self.fills.append((start, part.source))
        elif self.copies and start == self.size and part.source == self.copies[-1][1].plus(self.copies[-1][2]):
            first, source, size = self.copies.pop()
            self.copies.append((first, source, size + part.staged_bytes))
        else:
            self.copies.append((start, part.source, part.staged_bytes))
        self.size = start + part.staged_bytes

    def _continues(self, part: Part) -> bool:
        last = self.parts[-1][1] if self.parts else None
        return bool(
            last and last.can_grow and last.weight is part.weight and last.offset + last.packed_bytes == part.offset
        )

    def _start_of(self, part: Part) -> int:
        return self.size if self._continues(part) or not self.size else aligned(self.size + OVERREAD)


def batches(parts: Iterable[Part], capacity: int) -> list[Batch]:
    """Only a batch of one part may exceed `capacity`."""
    found: list[Batch] = []
    for part in parts:
        if not (found and found[-1].takes(part, capacity)):
            found.append(Batch())
        found[-1].add(part)
    return found
