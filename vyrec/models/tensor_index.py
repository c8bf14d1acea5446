"""What a model asks about the tensors of its checkpoint, and the answers for a config that has none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from vyrec.dialects.nn import Shape
from vyrec.formats.catalogue import I64
from vyrec.formats.encoding import Format
from vyrec.formats.scaled import Scales
from vyrec.models.block_scales import Fp8Scheme


class TensorIndex(Protocol):
    def __contains__(self, name: str) -> bool: ...

    def has_shape(self, name: str, shape: Shape) -> bool: ...

    def claim(self, names: Sequence[str], shape: Shape, role: str) -> Format:
        """The format of the tensors that together play `role`, each of which must have `shape`."""

    def claim_indices(self, name: str, shape: Shape, role: str) -> Format:
        """The format of a table of integers."""

    def claim_scales(self, source: str, names: Sequence[str], quants: Format) -> Scales:
        """Those of the tensors of quants that `source` stands for."""


@dataclass(frozen=True)
class AssumedTensors:
    """For a config without weights: each tensor that is needed exists, and no optional one does."""

    format: Format
    fp8: Fp8Scheme | None = None

    def __contains__(self, name: str) -> bool:
        return False

    def has_shape(self, name: str, shape: Shape) -> bool:
        return False

    def claim(self, names: Sequence[str], shape: Shape, role: str) -> Format:
        return self.fp8 and self.fp8.assumed_quants(names[0], shape, role) or self.format

    def claim_scales(self, source: str, names: Sequence[str], quants: Format) -> Scales:
        return (self.fp8 or Fp8Scheme()).assumed_scales(source, quants)

    def claim_indices(self, name: str, shape: Shape, role: str) -> Format:
        return I64
