"""The work of each dispatch, from which rooflines and placements follow."""

from typing import Literal, NamedTuple

import numpy as np

from vyrec.runtime.manifest.launches import Condition
from vyrec.runtime.manifest.record import Record

Arithmetic = Literal["int8", "matrices", "bf16", "f32"]
LARGE = 2**30


class WeightUse(NamedTuple):
    size: int
    fraction: float
    """Of it that one row reads: less than 1 for experts and embeddings."""


class KvRead(NamedTuple):
    """The KV cache rows that a token reads: one for each `ratio` positions, but no more than `most`."""

    row_bytes: int
    ratio: int
    most: int | None
    slides: bool
    """Whether those `most` are the latest."""
    operations: int
    """On each."""
    every: int = 1
    """Only the last token of so many reads them."""
    beyond: int = 0
    """Only a token that sees more rows reads them."""

    def rows_at(self, lengths: np.ndarray) -> np.ndarray:
        """How many the last token reads, in sequences of these lengths."""
        seen = lengths // self.ratio
        return np.minimum(seen, self.most or seen) * ((lengths % self.every == 0) & (seen > self.beyond))


class Cost(NamedTuple):
    """The work of a dispatch in a step of any size."""

    condition: Condition
    rows: str
    """The named size that counts its rows, or empty."""
    row_bytes: int
    """Of activations."""
    row_operations: int
    """On weights."""
    arithmetic: Arithmetic
    weights: tuple[WeightUse, ...]
    kv_reads: tuple[KvRead, ...]
    row_parameters: int
    """That one row reads."""
    state_bytes: int = 0
    """Of recurrent state, that each request segment reads and writes."""

    @property
    def weight_bits(self) -> float:
        """The mean size of a weight, scales included."""
        return 8 * self.weight_bytes(1) / max(self.row_parameters, 1)

    def weight_bytes(self, rows: float) -> float:
        """Of experts, those that `rows` rows are expected to touch, if each chooses evenly."""
        return sum(use.size * (1 - (1 - use.fraction) ** rows) for use in self.weights)


class Dispatch(Record):
    kernel: str
    layer: str
    """As `layers.3.moe`, or empty."""
    cost: Cost
    on_host: bool = False
    """Whether it is a call of one of the host's programs."""

    @property
    def weight_bytes(self) -> int:
        """That a decoded token reads."""
        return round(sum(use.size * use.fraction for use in self.cost.weights)) if self._runs() else 0

    @property
    def state_bytes(self) -> int:
        """That a decoded token reads and writes."""
        return self.cost.state_bytes if self._runs() else 0

    @property
    def parameters(self) -> int:
        """In those bytes."""
        return self.cost.row_parameters if self._runs() else 0

    @property
    def operations(self) -> int:
        """That a prefilled token spends on weights, on the step's own device. The head sees only a prompt's last."""
        prefills = self._runs(tokens=LARGE) and self.layer != "head" and not self.on_host
        return self.cost.row_operations if prefills else 0

    @property
    def cache_reads(self) -> tuple[KvRead, ...]:
        """Of a decoded token in a long sequence. A block that only its last token reads counts as one row a token."""
        kv_reads = self.cost.kv_reads if self._runs(page_entries=LARGE) else ()
        return tuple(read._replace(most=1) if read.every > 1 else read for read in kv_reads)

    def _runs(self, **sizes: int) -> bool:
        """In a step whose other sizes are 1."""
        return self.cost.condition.holds({name: 1 for name, _, _ in self.cost.condition.when} | sizes)
