"""What `nn` ops share: traits that passes ask about, and checks for their verifiers."""

from typing import Any

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import OpTrait, SSAValue
from xdsl.irdl import AttrSizedOperandSegments, result_def, traits_def
from xdsl.traits import Pure

from vyrec.dialects.nn.tensor import Shape, Tensor, format_of, shape_of, show_shape
from vyrec.dialects.syntax import Op
from vyrec.formats.catalogue import ACTIVATIONS, U32
from vyrec.formats.encoding import Format

OPTIONAL_OPERANDS = (AttrSizedOperandSegments(as_property=True),)
PAIRINGS = ("adjacent", "halves")


class RowWise(OpTrait):
    """Row `t` of the result depends only on row `t` of the operands whose first size is the result's."""


class StoresAnyFormat(OpTrait):
    """The op's kernel can round its result to any activation format as it stores it."""


class Elementwise(OpTrait):
    """Each element of the result depends only on the operands' elements at its index."""


class SumsRows(OpTrait):
    """The op adds up the rows of a token, so a producer that it is fused with must make them in one block."""


class NnOp(Op):
    """An op without side effects that gives one tensor."""

    result = result_def(Tensor)
    traits = traits_def(Pure())

    def precise_operands(self) -> tuple[SSAValue, ...]:
        """Those that no pass may round."""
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
        """Those that it can take a block at a time, from the kernel that makes them."""
        named, shape = self.named_operands().items() if self.is_elementwise else (), shape_of(self.result)
        return tuple(name for name, value in named if value is not None and shape_of(value) == shape)

    def can_store(self, format: Format) -> bool:
        """Whether its kernel can round the result to `format` as it stores it."""
        return self.has_trait(StoresAnyFormat)

    def sizes(self, name: str, *expected: Any, indices: bool = False) -> Shape:
        """Check an operand's shape, where `None` allows any size, and whether it holds indices or numbers."""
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
            allowed = self.can_store(format) and format in ACTIVATIONS.values()
            self.require(allowed, f"the result cannot be {format}")
        return shape

    def choice(self, name: str, *allowed: str) -> None:
        setting: StringAttr = getattr(self, name)
        self.require(setting.data in allowed, f"{name} is '{setting.data}', expected one of {', '.join(allowed)}")

    def together(self, *names: str) -> None:
        present = {getattr(self, name) is None for name in names}
        self.require(len(present) == 1, f"{', '.join(names)} go together")

    def positive(self, *names: str) -> None:
        for name in names:
            self.require(getattr(self, name) is None or getattr(self, name).data > 0, f"{name} must be positive")

    def verify_paging(self, tokens: Any) -> None:
        self.sizes("positions", tokens, indices=True)
        self.sizes("tables", tokens, indices=True)
        self.sizes("pages", None, indices=True)

    def verify_trail(self, tokens: Any) -> None:
        self.sizes("places", tokens, indices=True)
        self.sizes("slots", None, indices=True)
        if hasattr(self, "positions"):
            self.sizes("positions", tokens, indices=True)

    def verify_rotation(self, tokens: Any, width: int) -> None:
        for rotated in self.sizes("angles", tokens, 2, None)[2:]:
            self.require(rotated <= width, f"angles turn {rotated} values, but a head has {width}")
        self.choice("pairs", *PAIRINGS)
