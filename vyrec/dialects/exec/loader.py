"""Weights that are computed from others while a model loads."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, Data, Operation, SSAValue
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, prop_def, region_def, traits_def
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import SymbolOpInterface
from xdsl.utils.exceptions import VerifyException

from vyrec.dialects import nn
from vyrec.dialects.shortcuts import IsolatedFromAbove
from vyrec.dialects.syntax import Op, parse_literal, print_literal
from vyrec.formats.encoding import Format

PARTS = ("all", "matrix", "rows")


class InputInfo(NamedTuple):
    type: nn.Tensor
    settings: tuple[tuple[str, Attribute], ...]
    part: str


@irdl_attr_definition
class Input(Data[InputInfo]):
    """A weight that a loader reads: `#exec.input<rows {source = "w", stored = ...} : !nn.tensor<[64, 32], f32>>`.

    The settings and the type are those of `nn.weight`. A call of the loader gets `all` of it, the `matrix` of its
    stack that has the number of the one being loaded, or just those `rows` of that matrix that are being loaded.
    """

    name = "exec.input"

    @staticmethod
    def of(weight: nn.WeightOp, part: str = "all") -> "Input":
        known = weight.get_irdl_definition().properties
        stated = {name: setting for name, setting in weight.settings().items() if setting != known[name].default_value}
        cut = tuple((name, stated[name]) for name in known if name in stated and name not in ("panels", "place"))
        return Input(InputInfo(nn.tensor_of(weight.result), cut, part))

    @property
    def weight(self) -> nn.WeightOp:
        """A new op, in no program."""
        return nn.WeightOp.of(self.data.type, **dict(self.data.settings))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> InputInfo:
        def parse_setting() -> tuple[str, Any]:
            name = parser.parse_identifier()
            parser.parse_punctuation("=")
            return name, parse_literal(parser)

        with parser.in_angle_brackets():
            start, part = parser.pos, parser.parse_identifier()
            settings = dict(parser.parse_comma_separated_list(parser.Delimiter.BRACES, parse_setting))
            parser.parse_punctuation(":")
            type = parser.parse_type()
        if part not in PARTS or "loader" in settings:
            parser.raise_error(f"an input is one of {', '.join(PARTS)} of a stored weight", start)
        try:
            (weight := nn.WeightOp.of(type, **settings)).verify()
        except VerifyException as error:
            parser.raise_error(f"invalid input: {error}", start)
        return Input.of(weight, part).data

    def print_parameter(self, printer: Printer) -> None:
        def print_setting(setting: tuple[str, Attribute]) -> None:
            printer.print_string(f"{setting[0]} = ")
            print_literal(printer, setting[1])

        with printer.in_angle_brackets():
            printer.print_string(f"{self.data.part} ")
            with printer.in_braces():
                printer.print_list(self.data.settings, print_setting)
            printer.print_string(" : ")
            printer.print_attribute(self.data.type)


@irdl_op_definition
class LoaderOp(Op):
    """How a weight follows from its `inputs`, which are the arguments, in `nn` ops on whole tensors.

    `form-loaders` turns it into a program that computes and packs a few rows at a time.
    """

    name = "exec.loader"
    sym_name = prop_def(StringAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), SymbolOpInterface())

    @property
    def value(self) -> SSAValue:
        """What it computes."""
        return cast(nn.OutputOp, self.body.block.last_op).values[0]

    def verify_(self) -> None:
        *ops, end = list(self.body.block.ops) or [self]
        self.require(isinstance(end, nn.OutputOp) and len(end.operands) == 1, "the body must output one tensor")
        are_plain = all(isinstance(op, nn.NnOp) and not isinstance(op, nn.WeightOp) for op in ops)
        self.require(are_plain, "the body holds nn ops, and takes its weights as arguments")


def inputs_of(weight: nn.WeightLike) -> tuple[Input, ...]:
    inputs = weight.inputs.data if weight.inputs else ()
    weight.require(all(isinstance(each, Input) for each in inputs), "each of `inputs` must be an #exec.input")
    return inputs


def rounds_stochastically(weight: nn.WeightLike, format: Format) -> bool:
    """Whether it is an adapted weight that returns to the quantised format it was stored in.

    Its values then lie near their old quants, so rounding to nearest would undo every change of under half a step.
    """
    inputs = [each.weight for each in inputs_of(weight)]
    is_adapted = any(each.adapter for each in inputs)
    return is_adapted and format.is_quantised and any(each.stored.format is format for each in inputs)


def loader_of(weight: nn.WeightLike, symbols: Mapping[str, Operation]) -> LoaderOp:
    """Of a computed weight."""
    name = getattr(weight, "loader", None)
    loader = symbols.get(name.data) if name else None
    weight.require(isinstance(loader, LoaderOp), "with `inputs`, the `loader` must name an exec.loader")
    assert isinstance(loader, LoaderOp)
    takes = loader.body.block.arg_types == tuple(each.data.type for each in inputs_of(weight))
    gives = nn.shape_of(loader.value) == weight.stored.shape
    weight.require(takes and gives, f"@{loader.sym_name.data} must take the `inputs`, and give the shape of `stored`")
    return loader
