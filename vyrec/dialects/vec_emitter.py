"""Builds `vec` IR from Python expressions."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import i32, i64
from xdsl.ir import Attribute, Block

from vyrec.dialects import simt, vec
from vyrec.dialects.alu import lanes_of
from vyrec.dialects.emitter import Emitter, Value


class VecEmitter(Emitter):
    """A scalar that meets a vector is splat first."""

    def __init__(self, block: Block, lanes: int = 0, index: Attribute = i64) -> None:
        super().__init__(block)
        self.lanes, self.index = lanes, index

    @property
    def arguments(self) -> list[Value]:
        return [Value(self, argument) for argument in self.root.args]

    def like(self, type: Attribute, element: Attribute) -> Attribute:
        return vec.vector(lanes_of(type), element)

    def vector(self, element: Attribute) -> Attribute:
        return vec.vector(self.lanes, element)

    def unify(self, element: Attribute, *values: Any) -> tuple[list[Value], Attribute]:
        first = values[0]
        for value in values:
            if not isinstance(value, Value) or value.type is not first.type:
                break
        else:  # The usual case: they are of one type already.
            return [*values], vec.vector(lanes_of(first.type) and self.lanes, element)
        lanes = [lanes_of(value.type) for value in values if isinstance(value, Value)]
        type = vec.vector(self.lanes if any(lanes) else 0, element)
        operands = [value if isinstance(value, Value) else self.constant(value, type) for value in values]
        return list(map(self.splat, operands)) if any(lanes) and not all(lanes) else operands, type

    def splat(self, value: Value) -> Value:
        if lanes_of(value.type):
            return value
        type = self.vector(value.type)
        return self.pure(vec.SplatOp, type, value) if value.constant is None else self.constant(value.constant, type)

    def lane_numbers(self) -> Value:
        return self.pure(vec.LanesOp, self.vector(i32))

    def shuffle(self, lhs: Value, rhs: Value, picks: Sequence[int]) -> Value:
        return self.pure(vec.ShuffleOp, lhs.type, lhs, rhs, picks=tuple(picks))

    def swap_lanes(self, x: Value, distance: int) -> Value:
        return self.pure(vec.SwapLanesOp, x.type, x, distance=distance)

    def look_up(self, table: Sequence[int], x: Value, width: int = 32) -> Value:
        x = x if width == 32 else self.splat(x)
        return self.pure(vec.LookupOp, x.type, x, table=tuple(table), width=width)

    def permute(self, low: Value | int, high: Value | int, picks: Value | int) -> Value:
        words = (self.splat(self.scalar(word, i32)) for word in (low, high, picks))
        return self.pure(simt.PermuteOp, self.vector(i32), *words)

    def system(self, kind: str) -> Value:
        return self.emit(vec.SystemOp, self.index if kind in vec.QUESTIONS else None, kind=kind)

    def dot(self, kind: str, *operands: Value) -> Value:
        vectors = list(map(self.splat, operands))
        return self.emit(vec.DotOp, vectors[0].type, vectors, kind=kind)

    def load(self, type: Attribute, base: Value, offset: Value | int = 0, **named: Any) -> Value:
        return self.emit(vec.LoadOp, type, base, self.scalar(offset), **named)

    def store(self, value: Value, base: Value, offset: Value | int = 0, **named: Any) -> None:
        self.emit(vec.StoreOp, None, base, self.scalar(offset), value, **named)

    def atomic(self, kind: str, base: Value, offset: Value | int, *values: Value | int) -> Value:
        return self.emit(vec.AtomicOp, i64, base, self.scalar(offset), list(map(self.scalar, values)), kind=kind)

    def call(self, callee: str, *arguments: Value | int) -> Value:
        return self.emit(vec.CallOp, i64, list(map(self.scalar, arguments)), callee=callee)

    def finish(self, name: str, result: Value | int = 0, **settings: Any) -> vec.FunctionOp:
        self.emit(vec.ReturnOp, None, self.scalar(result))
        return vec.FunctionOp.of(None, sym_name=name, body=self.root, **settings)
