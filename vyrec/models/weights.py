"""Gives each role in a model its `nn.weight`."""

from dataclasses import dataclass, replace
from typing import Any, Self

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.dialects.graph import Graph
from vyrec.errors import ConfigError
from vyrec.formats.catalogue import F32, NVFP4, U32
from vyrec.formats.scaled import QUANT_FORMATS
from vyrec.models.block_scales import gguf_scale_name
from vyrec.models.tensor_index import TensorIndex
from vyrec.models.tensor_names import Names


@dataclass(frozen=True)
class Weights:
    """Finds tensors by their roles, which `Config.tensor_names` maps to the checkpoint's names.

    Each call adds an `nn.weight` to the program. It refuses a tensor that is missing or has another shape.
    """

    graph: Graph
    names: Names
    index: TensorIndex
    prefix: str = ""
    file: str | None = None
    """The checkpoint that `index` describes, if that is not the model's own."""
    renumbering: int = 0
    """What the checkpoint adds to the number of a layer."""

    def of_layer(self, layer: int) -> Self:
        """The weights of the layer of that number."""
        return replace(self, prefix=f"{self.names['layer'][0]}{layer + self.renumbering}.")

    def stored_name(self, role: str) -> str | None:
        """The first of the role's names that the checkpoint has, if any."""
        names = (self.prefix + name for name in self.names.get(role, ()))
        return next((name for name in names if name.format(0) in self.index), None)

    def source(self, role: str) -> str:
        """The name under which the role is read. `{}` in it stands for an expert's number."""
        if not self.names.get(role):
            raise ConfigError(f"no tensor has the role '{role}'. Add its name to the family's tensor_names.")
        return self.stored_name(role) or self.prefix + self.names[role][0]

    def has(self, role: str) -> bool:
        """Whether the checkpoint has an optional tensor. A config without weights has none."""
        return self.stored_name(role) is not None

    def joins(self, whole: str, part: str) -> bool:
        """Whether `part` lies among the rows of `whole`, not in a tensor of its own."""
        return self.has(whole) or not self.names.get(part)

    def __call__(self, role: str, *shape: int) -> SSAValue:
        """A whole vector, matrix or stack of matrices, as `weights("query", outputs, inputs)`."""
        if "{}" in self.source(role):
            return self.cut(role, shape[1:], shape)
        return self.cut(role, shape, shape, row_step=shape[1] if len(shape) == 3 else 0)

    def stack(self, role: str, count: int, rows: int, width: int) -> SSAValue:
        """A stack of matrices, which may be stored as one tall matrix."""
        shape = (count, rows, width)
        stored = shape if self.index.has_shape(self.source(role), shape) else (count * rows, width)
        return self.cut(role, stored, shape, row_step=rows)

    def indices(self, role: str, *shape: int, below: int) -> SSAValue:
        """A table of integers from 0 to `below - 1`, as `u32`."""
        source = self.source(role)
        stored = nn.Tensor.of(shape, self.index.claim_indices(source, shape, role))
        weight = self.graph.add(
            nn.WeightOp, nn.Tensor.of(shape, U32), source=source, stored=stored, below=below, file=self.file
        )
        weight.name_hint = role
        return weight

    def cut(self, role: str, stored: nn.Shape, shape: nn.Shape, **where: Any) -> SSAValue:
        """The part of a tensor of shape `stored` that `where` selects, in the attributes of `nn.weight`."""
        source = self.source(role)
        names = [source.format(expert) for expert in range(shape[0])] if "{}" in source else [source]
        format = self.index.claim(names, stored, role)
        # Blocks run along the rows of a matrix; a vector or a transposed matrix cannot keep them.
        decoded = format.name in QUANT_FORMATS or format.is_quantised and (len(shape) == 1 or where.get("transposed"))
        result, where = nn.Tensor.of(shape, F32 if decoded else format), where | {"file": self.file}
        if format.name in QUANT_FORMATS or (format is NVFP4 and gguf_scale_name(source) in self.index):
            where |= self.index.claim_scales(source, names, format).settings
            draft = nn.WeightOp.of(result, source=source, stored=nn.Tensor.of(stored, format), **where)
            result = result.stored_as(draft.lossless_formats(shape)[0])
        weight = self.graph.add(nn.WeightOp, result, source=source, stored=nn.Tensor.of(stored, format), **where)
        weight.name_hint = role
        return weight
