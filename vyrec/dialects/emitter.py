"""Builds `alu` and `scf` IR from Python expressions, for kernels and for the passes that lower them."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from operator import attrgetter
from typing import Any

from xdsl.dialects import scf
from xdsl.dialects.builtin import i1
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from vyrec.dialects import alu
from vyrec.dialects.arithmetic import INDEX_ARITHMETIC, RIGHT_IDENTITIES
from vyrec.dialects.shortcuts import append, build, identity, type_of
from vyrec.dialects.syntax import Op, form_of

Number = int | float
ssa_of: Callable[[Value], SSAValue] = attrgetter("ssa")


def binary(kind: type[Op], reflected: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        return self.emitter.binary(kind, other, self) if reflected else self.emitter.binary(kind, self, other)

    return method


class Value:
    """A scalar or a block, whose Python operators emit ops. Plain numbers take the type of the other operand.

    It has `+`, `-`, `*`, `/`, `abs(x)`, `x.min(y)` and `x.max(y)`, and on integers `//`, `%`, `<<` and `>>`. `<`, `<=`,
    `>` and `>=` give conditions. `&`, `|` and `^` take conditions or integers. `==` emits nothing: use `equals`.
    Python's `if`, `and`, `min` and `max` refuse a `Value`.
    """

    def __init__(self, emitter: Emitter, ssa: SSAValue) -> None:
        self.emitter, self.ssa, self.type = emitter, ssa, type_of(ssa)

    @property
    def element(self) -> Attribute:
        """The type of each element. In a kernel it is `f32`, `k.index`, or `i1` for a condition."""
        return alu.element_of(self.type)

    @property
    def constant(self) -> Any:
        """The number in every element, if that is known; else None."""
        return owner.value.data if isinstance(owner := self.ssa.owner, alu.ConstantOp) else None

    __add__ = __radd__ = binary(alu.AddOp)
    __mul__ = __rmul__ = binary(alu.MulOp)
    __sub__, __rsub__ = binary(alu.SubOp), binary(alu.SubOp, reflected=True)
    __truediv__, __rtruediv__ = binary(alu.DivOp), binary(alu.DivOp, reflected=True)
    __floordiv__, __rfloordiv__ = binary(alu.DivOp), binary(alu.DivOp, reflected=True)
    __mod__, __rmod__ = binary(alu.RemOp), binary(alu.RemOp, reflected=True)
    __and__ = __rand__ = binary(alu.AndOp)
    __or__ = __ror__ = binary(alu.OrOp)
    __xor__ = __rxor__ = binary(alu.XorOp)
    __lshift__, __rlshift__ = binary(alu.ShlOp), binary(alu.ShlOp, reflected=True)
    __rshift__, __rrshift__ = binary(alu.ShrOp), binary(alu.ShrOp, reflected=True)
    min, max = binary(alu.MinOp), binary(alu.MaxOp)

    def __lt__(self, other: Any) -> Value:
        return self.emitter.compare("lt", self, other)

    def __le__(self, other: Any) -> Value:
        return self.emitter.compare("le", self, other)

    def __gt__(self, other: Any) -> Value:
        return self.emitter.compare("lt", other, self)

    def __ge__(self, other: Any) -> Value:
        return self.emitter.compare("le", other, self)

    def equals(self, other: Any) -> Value:
        """The condition `self == other`."""
        return self.emitter.compare("eq", self, other)

    def differs(self, other: Any) -> Value:
        """The condition `self != other`. It is the only one that holds for a NaN."""
        return self.emitter.compare("ne", self, other)

    def __neg__(self) -> Value:
        return self * -1

    def __abs__(self) -> Value:
        return self.apply(alu.AbsOp)

    def __bool__(self) -> bool:
        raise TypeError("an IR value is not known while compiling; use select")

    def apply(self, kind: builtins.type[Op]) -> Value:
        """An `alu` op of one operand, as in `x.apply(alu.SqrtOp)`."""
        return self.emitter.pure(kind, self.type, self)

    def fma(self, factor: Any, addend: Any) -> Value:
        """`self * factor + addend`, rounded once."""
        operands, type = self.emitter.unify(self.element, self, factor, addend)
        return self.emitter.pure(alu.FmaOp, type, *operands)

    def select(self, chosen: Any, otherwise: Any, element: Attribute | None = None) -> Value:
        """`chosen` where this condition holds, else `otherwise`. `element` is needed between two plain numbers."""
        element = element or (chosen if isinstance(chosen, Value) else otherwise).element
        operands, type = self.emitter.unify(element, self, chosen, otherwise)
        return self.emitter.pure(alu.SelectOp, type, *operands)

    def to(self, element: Attribute, signed: bool = True) -> Value:
        """The same number in another type, as in `columns.to(f32)`. Floats become integers by rounding towards zero."""
        if element == self.element:
            return self
        return self.emitter.pure(alu.ConvertOp, self.emitter.like(self.type, element), self, signed=signed)

    def bitcast(self, element: Attribute) -> Value:
        """The same bits in another type."""
        return self.emitter.pure(alu.BitcastOp, self.emitter.like(self.type, element), self)


class Variable:
    """A value that loops carry from one iteration to the next. List it in their `carry`, and assign to `value`.

    Its type never changes, so start it as a block of the shape that it will have.
    """

    def __init__(self, value: Value) -> None:
        self.value = value


class Emitter:
    """Appends ops to a block. Equal pure ops are built once, and arithmetic on known integers is folded."""

    index: Attribute
    """The type of loop counters."""

    def __init__(self, block: Block) -> None:
        self.root = self.block = block
        self.scopes: list[dict[Any, Value]] = [{}]

    def like(self, type: Attribute, element: Attribute) -> Attribute:
        """The type with the shape of `type` and other elements."""
        raise NotImplementedError

    def unify(self, element: Attribute, *values: Any) -> tuple[list[Value], Attribute]:
        """Operands that one op can take, with plain numbers as `element`, and the type of such an op's result."""
        raise NotImplementedError

    def insert(self, op: Operation) -> list[Value]:
        append(self.block, op)
        return [Value(self, result) for result in op.results]

    def insert_first(self, op: Operation) -> None:
        if self.root.first_op is None:
            self.root.add_op(op)
        else:
            self.root.insert_op_before(op, self.root.first_op)

    def emit(self, kind: type[Op], result: Attribute | None, /, *operands: Any, **named: Any) -> Any:
        op = kind.of(result, *map(unwrap, operands), **{name: unwrap(item) for name, item in named.items()})
        return next(iter(self.insert(op)), None)

    def pure(self, kind: type[Op], result: Attribute, /, *operands: Value, **settings: Any) -> Value:
        key = (kind, identity(result), *(values := [*map(ssa_of, operands)]), *settings.items())
        for scope in self.scopes:
            if (known := scope.get(key)) is not None:
                return known
        form = form_of(kind)
        if len(values) != len(form.operands):
            op = kind.of(result, values, **settings)
        elif form.is_plain and not form.definition.properties and not settings:
            op = build(kind, values, (result,), {})
        else:
            op = kind.of(result, *values, **settings)
        value = self.scopes[-1][key] = self.insert(op)[0]
        return value

    def constant(self, number: Number, type: Attribute) -> Value:
        """Constants stand at the top of the function, where every loop can share them."""
        number = float(number) if alu.is_float(type) else int(number)
        if (key := (repr(number), identity(type))) not in self.scopes[0]:
            op = alu.ConstantOp.of(type, value=number)
            self.insert_first(op)
            self.scopes[0][key] = Value(self, op.result)
        return self.scopes[0][key]

    def scalar(self, value: Value | Number, type: Attribute | None = None) -> Value:
        """A `Value` as it is, or a number as a constant of `type`, which by default is that of indices."""
        return value if isinstance(value, Value) else self.constant(value, type or self.index)

    def binary(self, kind: type[Op], lhs: Any, rhs: Any) -> Value:
        (lhs, rhs), type = self.unify((lhs if isinstance(lhs, Value) else rhs).element, lhs, rhs)
        if (right := rhs.constant) is not None:
            if right == RIGHT_IDENTITIES.get(kind) and lhs.type is type:
                return lhs
            if isinstance(right, int) and lhs.constant is not None and kind in INDEX_ARITHMETIC:
                return self.constant(INDEX_ARITHMETIC[kind](lhs.constant, right), type)
        return self.pure(kind, type, lhs, rhs)

    def compare(self, predicate: str, lhs: Any, rhs: Any) -> Value:
        operands, type = self.unify((lhs if isinstance(lhs, Value) else rhs).element, lhs, rhs)
        return self.pure(alu.CompareOp, self.like(type, i1), *operands, predicate=predicate)

    @contextmanager
    def inside(self, block: Block) -> Iterator[list[Value]]:
        outer, self.block = self.block, block
        self.scopes.append({})
        yield [Value(self, argument) for argument in block.args]
        self.scopes.pop()
        self.block = outer

    def bookmark(self) -> Callable[[], AbstractContextManager[None]]:
        """Leads back here from inside a loop that begins next, to emit what must come before that loop."""
        here = self.block, list(self.scopes)

        @contextmanager
        def revisit() -> Iterator[None]:
            inner, (self.block, self.scopes) = (self.block, self.scopes), here
            yield
            self.block, self.scopes = inner

        return revisit

    def loop(self, start: Value | int, end: Value | int, carry: Sequence[Variable] = ()) -> Iterator[Value]:
        """`for i in k.loop(0, n)` emits its body once, inside an `scf.for`. Never leave it by `break` or `return`.

        `carry` lists the `Variable`s that the body assigns to.
        """
        first, last = self.scalar(start), self.scalar(end)
        if first.constant is not None and last.constant is not None and last.constant - first.constant <= 1:
            if last.constant > first.constant:
                yield first
            return
        initial = [variable.value.ssa for variable in carry]
        body = Block(arg_types=[first.type, *(value.type for value in initial)])
        with self.inside(body) as (counter, *arguments):
            assign(carry, arguments)
            yield counter
            self.insert(scf.YieldOp(*(variable.value.ssa for variable in carry)))
        assign(carry, self.insert(scf.ForOp(first.ssa, last.ssa, self.constant(1, first.type).ssa, initial, body)))

    def repeat(self, condition: Callable[[], Value], carry: Sequence[Variable] = ()) -> Iterator[None]:
        """`for _ in emitter.repeat(condition)` emits its body once, inside an `scf.while`."""
        initial = [variable.value.ssa for variable in carry]
        types = [value.type for value in initial]
        before, after = Block(arg_types=types), Block(arg_types=types)
        with self.inside(before) as arguments:
            assign(carry, arguments)
            self.insert(scf.ConditionOp(condition().ssa, *(variable.value.ssa for variable in carry)))
        with self.inside(after) as arguments:
            assign(carry, arguments)
            yield
            self.insert(scf.YieldOp(*(variable.value.ssa for variable in carry)))
        assign(carry, self.insert(scf.WhileOp(initial, types, Region(before), Region(after))))

    @contextmanager
    def when(self, condition: Value, carry: Sequence[Variable] = ()) -> Iterator[None]:
        """Emits the body inside an `scf.if`."""
        skipped = Block([scf.YieldOp(*(variable.value.ssa for variable in carry))])
        with self.inside(taken := Block()):
            yield
            self.insert(scf.YieldOp(*(variable.value.ssa for variable in carry)))
        types = [variable.value.type for variable in carry]
        assign(carry, self.insert(scf.IfOp(condition.ssa, types, Region(taken), Region(skipped))))


def unwrap(item: Any) -> Any:
    return item.ssa if isinstance(item, Value) else list(map(unwrap, item)) if isinstance(item, list) else item


def assign(variables: Sequence[Variable], values: Sequence[Value]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.value = value
