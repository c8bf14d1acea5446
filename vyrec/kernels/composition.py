"""Joins the block-level bodies of the ops in one kernel.

The root's algorithm runs as it would alone, and lays out the tasks. An operand that another of its ops produces is
a `Ref` that computes each block when it is read. A result that another op consumes is a `Ref` that hands each block on
when it is stored. So an algorithm never knows whether it is fused.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from vyrec.dialects import exec, nn
from vyrec.dialects.block import broadcast
from vyrec.dialects.buffer import Buffer
from vyrec.dialects.emitter import Value
from vyrec.dialects.syntax import Op
from vyrec.errors import CompileError, Error
from vyrec.formats.catalogue import F32, U32, WIDEST_GROUP
from vyrec.kernels import BLOCKS, CONSUMERS, KERNELS, ROWS
from vyrec.kernels.language import DEPTH, At, Columns, Kernel, OperandView, Ref


class Composition:
    def __init__(self, k: Kernel, buffers: Mapping[SSAValue, Ref]) -> None:
        """`buffers` has a `Ref` for each argument of the untiled kernel."""
        self.k, self._buffers = k, buffers
        self._produced: dict[SSAValue, Ref] = {}

    def emit(self, root: Op) -> None:
        if type(root) not in KERNELS:
            raise CompileError(f"{root.name} has no kernel; decompose it first")
        results = {name: self.destination(getattr(root, name)) for name, _ in root.get_irdl_definition().results}
        KERNELS[type(root)](self.k, root, **self.operands(root), **results)

    def operands(self, op: Op, given: Mapping[SSAValue, Ref] | None = None) -> dict[str, Ref]:
        named = ((name, value) for name, value in op.named_operands().items() if value is not None)
        return {name: (given or {}).get(value) or self.source(value) for name, value in named}

    def block(self, op: Op, at: At, given: Mapping[SSAValue, Ref] | None = None) -> Value:
        """Of the result of `op`. Produced block operands are read at `at` itself, since a tile also names a matrix."""
        operands = self.operands(op, given)
        for name in op.block_operands() if isinstance(op, nn.NnOp) else ():
            if isinstance(operand := operands[name], Produced):
                operands[name] = Given(self, op.named_operands()[name], partial(operand.__getitem__, at))
        return BLOCKS[type(op)](self.k, op, at, **operands)

    def source(self, value: SSAValue) -> Ref:
        if buffer := self._buffers.get(value.owner.buffer if isinstance(value.owner, exec.ReadOp) else value):
            return buffer
        if value not in self._produced:
            self._produced[value] = Produced(self, value)
        return self._produced[value]

    def destination(self, value: SSAValue) -> Ref:
        users = {use.operation for use in value.uses}
        if len(users) != 1:
            raise CompileError(f"each result of {maker_of(value).name} must be written, or go to one op")
        (user,) = users
        return self._buffers[user.buffer] if isinstance(user, exec.WriteOp) else Consumed(self, value, user)


def hands_on_blocks(root: nn.NnOp) -> bool:
    """Whether consumers can follow it: its kernel only assigns to its one result. A plugin's kernel is tried."""
    if len(root.results) > 1 or root.in_place() or type(root) not in KERNELS:
        return False
    return type(root) in KERNELS.own or runs_with(root, result=Discarded)


def only_multiplies_input(root: nn.ProductOp) -> bool:
    """Whether a producer can stand for `x`: its kernel only takes whole rows of it into dot products."""
    return type(root) in KERNELS.own or type(root) in KERNELS and runs_with(root, x=Multiplied)


def runs_with(root: nn.NnOp, **kinds: type["Intermediate"]) -> bool:
    """Whether its kernel can be emitted with `Ref`s of those kinds for the named operands or result."""
    named = {name: value for name, value in root.named_operands().items() if value is not None}
    named["result"] = root.result
    body = Block(arg_types=[Buffer.of(nn.tensor_of(value)) for value in named.values()])
    k = Kernel(body, exec.Tiling(WIDEST_GROUP))
    refs = {name: Ref(k, buffer) for name, buffer in zip(named, body.args, strict=True)}
    refs |= {name: kind(Composition(k, {}), named[name]) for name, kind in kinds.items()}
    try:
        KERNELS[type(root)](k, root, **refs)
    except (Error, AttributeError):
        return False
    return True


def are_whole_rows(row: list[Any], depth: Any) -> bool:
    return depth is DEPTH and broadcast(index.type for index in row)[1] == 1


def maker_of(value: SSAValue) -> Op:
    assert isinstance(value.owner, Op)
    return value.owner


class Intermediate(Ref):
    """A value between two ops of a kernel. It has a shape and a format, but no buffer."""

    def __init__(self, composition: Composition, value: SSAValue) -> None:
        self.k, self._composition, self._value = composition.k, composition, value
        self.layout = Buffer.of(nn.tensor_of(value)).data
        self.format = self.layout.format

    def address(self, indices: Any) -> dict[str, Any]:
        raise self._misuse()

    def at(self, *indices: Any) -> OperandView:
        raise self._misuse()

    def _check_unrounded(self) -> None:
        if self.format not in (F32, U32):
            raise CompileError(f"the {self.format} result of {maker_of(self._value).name} must go through a buffer")

    def _misuse(self) -> CompileError:
        return CompileError(f"the result of {maker_of(self._value).name} is used in a way that needs a buffer")


class Produced(Intermediate):
    def __init__(self, composition: Composition, value: SSAValue) -> None:
        super().__init__(composition, value)
        self._op = maker_of(value)
        self._copies: dict[tuple[SSAValue, ...], Ref] = {}

    def __getitem__(self, at: At) -> Value:
        self._check_unrounded()
        return self._block(at)

    def row(self, row: At, width: int) -> Iterator[tuple[Columns, Value]]:
        self._check_unrounded()
        return self._row(row, width)

    def at(self, *indices: Any) -> OperandView:
        """A dot product reads its operand many times, so the task makes its own copy of the rows."""
        *row, depth = indices
        if not are_whole_rows(row, depth):
            raise self._misuse()
        if (key := tuple(index.ssa for index in row)) not in self._copies:
            self._copies[key] = self._copy(row)
        copy = self._copies[key]
        return copy.at(*map(self.k.rows, copy.shape[:-1]), DEPTH)

    def _copy(self, row: list[Value]) -> Ref:
        k, heights = self.k, [height for height in broadcast(index.type for index in row)[:1] if height > 1]
        copy = k.local(*heights, self.shape[-1], format=self.format)
        # No block can enter a spread but through memory.
        passed = {n: k.local(*heights, format=U32) for n, index in enumerate(row) if broadcast([index.type])[0] > 1}
        for number, local in passed.items():
            local[k.rows(*heights)] = row[number]
        with k.spread(self.shape[-1]) as width:
            rows = list(map(k.rows, heights))
            at = tuple(passed[n][*rows] if n in passed else index for n, index in enumerate(row))
            for columns, values in self._row(at, width):
                copy[*rows, columns] = values
        return copy

    def _block(self, at: At) -> Value:
        if type(self._op) not in BLOCKS:
            raise self._misuse()
        return self._composition.block(self._op, at)

    def _row(self, row: At, width: int) -> Iterator[tuple[Columns, Value]]:
        if type(self._op) in ROWS:
            return ROWS[type(self._op)](self.k, self._op, row, width, **self._composition.operands(self._op))
        return ((each, self._block((*row, each))) for each in self.k.column_blocks(self.shape[-1], width=width))


class Consumed(Intermediate):
    def __init__(self, composition: Composition, value: SSAValue, user: Operation) -> None:
        super().__init__(composition, value)
        self._check_unrounded()
        if not isinstance(user, nn.NnOp) or value not in map(user.named_operands().get, user.block_operands()):
            raise CompileError(f"{user.name} cannot take the result of {maker_of(value).name} a block at a time")
        self._op, self._result = user, composition.destination(user.result)
        self.is_summed = user.has_trait(nn.SumsRows) or self._result.is_summed

    def __setitem__(self, at: At, value: Value) -> None:
        op, composition = self._op, self._composition
        given = {self._value: Given(composition, self._value, lambda: value)}
        if op.is_elementwise:
            at = at if isinstance(at, tuple) else (at,)
            self._result[at] = composition.block(op, at, given)
        else:
            CONSUMERS[type(op)](self.k, op, at, result=self._result, **composition.operands(op, given))


class Discarded(Intermediate):
    def __setitem__(self, at: At, value: Value) -> None:
        pass


class Multiplied(Intermediate):
    """Allows only the dot products that a `Produced` row can take part in."""

    def at(self, *indices: Any) -> OperandView:
        *row, depth = indices
        if not are_whole_rows(row, depth):
            raise self._misuse()
        return self.k.local(self.shape[-1], format=self.format).at(DEPTH)


class Given(Intermediate):
    """The one block of an operand that a consumer reads."""

    def __init__(self, composition: Composition, value: SSAValue, block: Callable[[], Value]) -> None:
        super().__init__(composition, value)
        self._block = block

    def __getitem__(self, at: At) -> Value:
        return self._block()
