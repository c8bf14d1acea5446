"""What `nn` ops share: traits and interfaces that passes and tools ask about, and checks for their verifiers."""

import math
from collections.abc import Sequence
from itertools import count, takewhile
from typing import Any, Self

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, OpTrait, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure

from vyrec.dialects.nn.access import Access, AllRows, Gathered, SameRow
from vyrec.dialects.nn.domains import (
    BlockTable,
    BlockTableOffsets,
    Domain,
    Index,
    Normal,
    Positions,
    SlotIndex,
    SlotMapping,
    narrowest,
)
from vyrec.dialects.nn.tensor import Shape, Tensor, format_of, shape_of, show_shape
from vyrec.dialects.syntax import Op, Real
from vyrec.formats.catalogue import A8_FORMATS, U32
from vyrec.formats.encoding import Format

OPTIONAL_OPERANDS = (AttrSizedOperandSegments(as_property=True),)
PAIRINGS = ("adjacent", "halves")
ONE = Real(1.0)
SILU = StringAttr("silu")


class RowWise(OpTrait):
    """Row `t` of the result depends only on row `t` of the operands whose first size is the result's.

    It is short for an `accesses` that gives `SameRow` for each of those.
    """


class StoresAnyFormat(OpTrait):
    """The op's kernel can round its result to any activation format as it stores it."""


class Elementwise(OpTrait):
    """Each element of the result depends only on the operands' elements at its index."""


class SumsRows(OpTrait):
    """The op adds up the rows of a token, so a producer that it is fused with must make them in one block."""


class NnOp(Op):
    """An op without side effects that gives one tensor.

    It describes itself to passes and tools by `accesses`, `operations`, `kv_operations` and `domains`. Their defaults
    suit an op that works on each row of its inputs with some weights.
    """

    result = result_def(Tensor)
    traits = traits_def(Pure())

    def accesses(self) -> dict[str, Access]:
        """Which rows of each operand one row of the result reads. Costs follow from it, and passes that move rows.

        The default is `AllRows`, but `SameRow` for the inputs of a `RowWise` or `Elementwise` op. To change some:

            return super().accesses() | {"table": nn.Gathered(by="ids"), "ids": nn.SameRow()}
        """
        is_row_wise = self.has_trait(RowWise) or self.has_trait(Elementwise)
        operands = self._tensors().items()
        return {name: SameRow() if is_row_wise and self._has_rows(x) else AllRows() for name, x in operands}

    def operations(self) -> int:
        """The arithmetic for one row of the result, where a multiply-add counts 2. Rooflines and profiles use it.

        The default is a multiply-add for each value that the row reads of operands that all rows share: the weights.
        """
        accesses, values = self.accesses(), 0.0
        for name, x in self._tensors().items():
            access, shape = accesses.get(name, AllRows()), shape_of(x)
            if isinstance(access, AllRows | Gathered) and self._is_shared(x) and not format_of(x).is_integer:
                values += access.fraction(shape[0]) * math.prod(shape)
        return round(2 * values)

    def kv_operations(self) -> int:
        """The arithmetic for each row that a token reads by `KvRows` or `KvWindow`, in all its caches together."""
        return 0

    def domains(self) -> dict[str, Domain]:
        """The valid contents of each operand, from which `vyrec check` and `vyrec kernel` draw sample inputs.

        By default numbers are `Normal`, and the indices of a `Gathered` operand are an `Index` below its number of
        rows. Other indices are 0 until the op says more:

            return super().domains() | {"buckets": nn.Index(below=16), "divisor": nn.Positive()}
        """
        operands, domains = self._tensors(), dict[str, Domain]()
        for name, x in operands.items():
            is_matrix = len(shape_of(x)) > 1 and self._is_shared(x)
            domains[name] = Normal(shape_of(x)[-1] if is_matrix else 1)
        for name, access in self.accesses().items():
            if isinstance(access, Gathered) and name in operands and access.by in operands:
                index = Index(shape_of(operands[name])[0], distinct=access.count > 1)
                domains[access.by] = narrowest([domains[access.by], index])
        return domains

    @property
    def writes_rows_partly(self) -> bool:
        """Whether a row of its results has room for the longest context, so that its bytes are not counted."""
        return False

    @property
    def fills_shared_cache(self) -> bool:
        """Whether it writes what other programs read, so that it must run even if nothing uses its result."""
        return False

    def paged_domains(self, cache: SSAValue | None = None, ratio: int = 1) -> dict[str, Domain]:
        """Of the `positions`, `tables` and `pages` of a paged KV cache."""
        pages = BlockTable(shape_of(cache)[0] if cache else 0)
        return {"positions": Positions(ratio), "tables": BlockTableOffsets(), "pages": pages}

    def window_domains(self, cache: SSAValue | None = None) -> dict[str, Domain]:
        """Of the `places` and `slots` of a sliding-window cache."""
        slots = SlotMapping(shape_of(cache)[0], shape_of(cache)[2]) if cache else SlotMapping()
        return {"places": SlotIndex(), "slots": slots}

    def _tensors(self) -> dict[str, SSAValue]:
        return {name: value for name, value in self.named_operands().items() if isinstance(value, SSAValue)}

    def _is_shared(self, operand: SSAValue) -> bool:
        """Whether it is the same in a step of any size, as a weight is."""
        return all(isinstance(size, int) for size in shape_of(operand)) and not self._has_rows(operand)

    def _has_rows(self, operand: SSAValue) -> bool:
        """Whether it has a row for each of the result's. A weight may have a fixed first size that is the same."""
        own, result = shape_of(operand), shape_of(self.result)
        return own[0] == result[0] and (isinstance(own[0], str) or len(own) == len(result))

    def in_place(self) -> dict[SSAValue, SSAValue]:
        """Each result that is an operand, changed in place, with that operand."""
        return {}

    def precise_operands(self) -> tuple[SSAValue, ...]:
        """The operands that no pass may round."""
        return ()

    @property
    def is_elementwise(self) -> bool:
        """Whether any block of the result can be made from the same block of the operands."""
        return self.has_trait(Elementwise)

    @property
    def reads_neighbours(self) -> bool:
        """Whether such a block must start at an even column, since its elements meet in pairs."""
        return False

    @property
    def read_by_rows(self) -> str | None:
        """The operand that its kernel reads only through `Ref.row`."""
        return None

    def block_operands(self) -> tuple[str, ...]:
        """The names of the operands that it can take a block at a time, from the kernel that makes them."""
        named, shape = self.named_operands().items() if self.is_elementwise else (), shape_of(self.result)
        return tuple(name for name, value in named if value is not None and shape_of(value) == shape)

    def can_store(self, format: Format) -> bool:
        """Whether its kernel can round the result to `format` as it stores it."""
        return self.has_trait(StoresAnyFormat)

    def sizes(self, name: str, *expected: Any, indices: bool = False) -> Shape:
        """Check an operand's shape, where `None` allows any size, and whether it holds indices or numbers.

        It gives the shape. The name "result" checks the result.
        """
        return self.check_sizes(name, getattr(self, name), *expected, indices=indices)

    def check_sizes(self, name: str, value: SSAValue | None, *expected: Any, indices: bool = False) -> Shape:
        if value is None:
            return ()
        shape, format = shape_of(value), format_of(value)
        fits = len(shape) == len(expected) and all(
            want in (None, got) for want, got in zip(expected, shape, strict=True)
        )
        if not fits:
            wanted = tuple("any" if size is None else size for size in expected)
            self.require(False, f"{name} has shape {show_shape(shape)}, expected {show_shape(wanted)}")
        self.require((format is U32) == indices, f"{name} is {format}, expected {'u32' if indices else 'numbers'}")
        self.require(all(isinstance(size, int) for size in shape[1:]), f"only the first size of {name} may be named")
        if name == "result" and format.is_quantised:
            allowed = self.can_store(format) and format in A8_FORMATS
            self.require(allowed, f"the result cannot be {format}")
        return shape

    def choice(self, name: str, *allowed: str) -> None:
        """Check that a string attribute has one of the `allowed` values."""
        given: StringAttr = getattr(self, name)
        self.require(given.data in allowed, f"{name} is '{given.data}', expected one of {', '.join(allowed)}")

    def together(self, *names: str) -> None:
        """Check that these optional operands or attributes are all present or all absent."""
        present = {getattr(self, name) is None for name in names}
        self.require(len(present) == 1, f"{', '.join(names)} go together")

    def positive(self, *names: str) -> None:
        """Check that these attributes are above 0, where they are present."""
        for name in names:
            self.require(getattr(self, name) is None or getattr(self, name).data > 0, f"{name} must be positive")

    def verify_paging(self, tokens: Any) -> None:
        """Check the `positions`, `tables` and `pages` of a paged KV cache, for a step of `tokens` rows."""
        self.sizes("positions", tokens, indices=True)
        self.sizes("tables", tokens, indices=True)
        self.sizes("pages", None, indices=True)

    def verify_slots(self, tokens: Any) -> None:
        self.sizes("places", tokens, indices=True)
        self.sizes("slots", None, indices=True)
        if hasattr(self, "positions"):
            self.sizes("positions", tokens, indices=True)

    def verify_rotation(self, tokens: Any, width: int) -> None:
        for rotated in self.sizes("angles", tokens, 2, None)[2:]:
            self.require(rotated <= width, f"angles rotate {rotated} values, but a head has {width}")
        self.choice("pairs", *PAIRINGS)


class VariadicOp(NnOp):
    """It takes any number of `inputs`, which Python names `x0`, `x1` and so on."""

    inputs = var_operand_def(Tensor)

    @classmethod
    def of(cls, result: Attribute | Sequence[Attribute] | None, /, *operands: Any, **named: Any) -> Self:
        if "x0" in named:
            operands = (list(map(named.pop, takewhile(named.__contains__, map("x{}".format, count())))),)
        return super().of(result, *operands, **named)

    def named_operands(self) -> dict[str, Any]:
        return {f"x{place}": value for place, value in enumerate(self.inputs)}
