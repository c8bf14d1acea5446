"""All use of the private fields of the pinned xDSL.

Most are quicker ways to build, read and walk ops. `test_shortcuts.py` compares each with what it stands for.
"""

from abc import ABCMeta
from collections.abc import Callable, Iterable, Sequence
from functools import cache, wraps
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import Any, TypeVar

from xdsl import traits
from xdsl.context import Context
from xdsl.dialects.builtin import UNKNOWN_LOC, DenseArrayBase, i32
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue, SSAValues, Use
from xdsl.irdl import operations as irdl
from xdsl.parser import Parser, ParserState
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken

AnyOp = TypeVar("AnyOp", bound=Operation)
Answer = TypeVar("Answer")
SEGMENTS = "operandSegmentSizes"
SEGMENT_SIZES: dict[tuple[int, ...], Attribute] = {}
SPANS: dict[int, list[tuple[int, int]]] = {}
"""Where each group of operands starts and ends, by the identity of one of `SEGMENT_SIZES`."""
MOST_REMEMBERED = 4096

operands_of: Callable[[Operation], tuple[SSAValue, ...]] = attrgetter("_operands")
successors_of: Callable[[Operation], tuple[Block, ...]] = attrgetter("_successors")
type_of: Callable[[SSAValue], Attribute] = attrgetter("_type")
item = tuple.__getitem__  # SSAValues has its own, in Python.
identity: Callable[[object], int] = object.__hash__
"""Like `id`, which raises an audit event, and so takes ten times as long once a plugin's imports are watched."""


def ops_of(block: Block) -> list[Operation]:
    ops, op = [], block._first_op
    while op is not None:
        ops.append(op)
        op = op._next_op
    return ops


def ops_inside(outer: Operation) -> list[Operation]:
    """In the order of `walk`, but without `outer` itself."""
    found = []
    for region in outer.regions:
        for block in region.blocks:
            for op in ops_of(block):
                found.append(op)
                if op.regions:
                    found += ops_inside(op)
    return found


def append(block: Block, op: Operation) -> None:
    """`add_op`, whose checks a new op without regions cannot fail."""
    if (last := block._last_op) is None or op.regions or op.parent is not None:
        block.add_op(op)
    else:
        op.parent, op._prev_op = block, last
        last._next_op = block._last_op = op


class Result(OpResult):
    """Values are keys of many tables, and xDSL hashes them and reads their types in Python."""

    __hash__ = object.__hash__
    type, owner = property(type_of), property(attrgetter("op"))

    def __init__(self, type: Attribute, op: Operation, index: int) -> None:
        self.first_use = self._name = None
        self._type, self.op, self.index = type, op, index


def build(
    kind: type[AnyOp], operands: Iterable[SSAValue], results: Sequence[Attribute], properties: dict[str, Attribute]
) -> AnyOp:
    """`create`, for an op without regions whose `properties` are complete and its own."""
    op = object.__new__(kind)
    uses: list[Use] = []
    op._operands = values = SSAValues(operands)
    for value in values:
        uses.append(use := Use(op, len(uses), None, first := value.first_use))
        value.first_use = use
        if first is not None:
            first._prev_use = use
    op._operand_uses = tuple(uses)
    if len(results) == 1:
        op.results = SSAValues((Result(results[0], op, 0),))
    else:
        op.results = SSAValues([Result(type, op, index) for index, type in enumerate(results)])
    op.properties, op.attributes, op.location, op.regions = properties, {}, UNKNOWN_LOC, ()
    op.parent = op._next_op = op._prev_op = None
    return op


def clone_of(block: Block, values: dict[SSAValue, SSAValue] | None = None) -> Block:
    """`Region.clone`, for ops without successors and regions of one block. `values` maps those from outside."""
    values, clone = {} if values is None else values, Block(arg_types=block.arg_types)
    for old, new in zip(block.args, clone.args, strict=True):
        values[old], new._name = new, old._name
    for op in ops_of(block):
        operands = [values.get(value, value) for value in op._operands]
        twin = build(type(op), operands, list(map(type_of, op.results)), op.properties.copy())
        twin.attributes, twin.location = op.attributes.copy(), op.location
        for region in op.regions:
            twin.add_region(Region(clone_of(region.block, values)))
        for result, new_result in zip(op.results, twin.results, strict=True):
            values[result], new_result._name = new_result, result._name
        append(clone, twin)
    return clone


@cache
def segment_sizes(sizes: tuple[int, ...]) -> Attribute:
    attribute = SEGMENT_SIZES.setdefault(sizes, DenseArrayBase.from_list(i32, sizes))  # Threads must agree on one.
    SPANS[identity(attribute)] = list(pairwise(accumulate(sizes, initial=0)))
    return attribute


def reader(accessor: Any) -> Callable[[Any], Any] | None:
    """What an accessor of an operand or a result gives, for the usual kinds."""
    kind, index = type(accessor), accessor.idx
    if kind is irdl.BeforeVariadicSingleAccessor and accessor.construct is irdl.VarIRConstruct.RESULT:
        return lambda op: item(op.results, index)
    if accessor.construct is not irdl.VarIRConstruct.OPERAND:
        return None
    if kind is irdl.BeforeVariadicSingleAccessor:
        return lambda op: item(op._operands, index)

    is_variadic, is_single = kind is irdl.VariadicAttrAccessor, kind is irdl.SingleAttrAccessor

    def from_segments(op: Operation) -> Any:
        if (spans := SPANS.get(identity(op.properties.get(SEGMENTS)))) is None:
            return accessor.__get__(op)
        start, end = spans[index]
        if is_variadic:
            return SSAValues(item(op._operands, slice(start, end)))
        return item(op._operands, start) if start < end or is_single else None

    return from_segments if isinstance(accessor, irdl.BaseAttrAccessor) and accessor.option.as_property else None


def is_op_field(member: object) -> bool:
    """Whether a member of an op's class defines an operand, a result, a property or a region."""
    return isinstance(member, irdl._OpDefField)


class OpClass(ABCMeta):
    """The class of op classes. No op has virtual subclasses, so `isinstance` need not look for them."""

    __instancecheck__ = type.__instancecheck__

    def __setattr__(cls, name: str, value: Any) -> None:
        """This is how `irdl_op_definition` adds accessors."""
        if isinstance(value, irdl.BaseAccessor | irdl.BaseAttrAccessor) and (read := reader(value)):
            value = property(read, value.__set__)
        super().__setattr__(name, value)


class IsolatedFromAbove(traits.IsolatedFromAbove):
    """The op's body uses no value from outside it."""

    def verify(self, op: Operation) -> None:
        used, defined = set[SSAValue](), set[SSAValue]()
        for inner in (ops := ops_inside(op)):
            used.update(inner._operands)
            defined.update(inner.results)
        for region in (region for holder in (op, *ops) for region in holder.regions):
            defined.update(*(block.args for block in region.blocks))
        if not used <= defined:
            super().verify(op)


class OpenLexer(MLIRLexer):
    """Gives subclasses a public method to override."""

    def lex_string(self, start_pos: int) -> MLIRToken:
        return super()._lex_string_literal(start_pos)

    def _lex_string_literal(self, start_pos: int) -> MLIRToken:
        return self.lex_string(start_pos)


class OpenParser(Parser):
    """Reads from any lexer, and gives subclasses public methods to override."""

    def __init__(self, context: Context, lexer: MLIRLexer) -> None:
        super().__init__(context, "", lexer.input.name)
        self._parser_state = ParserState(lexer)

    def op_named(self, name: str) -> type[Operation]:
        return super()._get_op_by_name(name)

    def skip_to(self, position: int) -> None:
        self._resume_from(position)

    def parse_alias(self) -> None:
        super()._parse_alias_def()

    def _get_op_by_name(self, name: str) -> type[Operation]:
        return self.op_named(name)

    def _parse_alias_def(self) -> None:
        self.parse_alias()


def cached_by_identity(function: Callable[[Any], Answer]) -> Callable[[Any], Answer]:
    """For questions about a type. Hashing one takes longer than most answers do."""
    known: dict[int, tuple[Answer, Any]] = {}

    @wraps(function)
    def answer(argument: Any) -> Answer:
        if (entry := known.get(identity(argument))) is None:
            if len(known) > MOST_REMEMBERED:
                known.clear()
            entry = known[identity(argument)] = function(argument), argument  # Held, so that no other takes its place.
        return entry[0]

    return answer
