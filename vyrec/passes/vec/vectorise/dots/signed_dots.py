"""Operands for Arm's dot products of signed bytes, which take activations a whole vector at a time."""

from xdsl.dialects.builtin import i32

from vyrec.dialects.emitter import Value
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.dots.product import Product, moved
from vyrec.passes.vec.vectorise.memory import Position, Reader

VECTOR_BYTES = 16
HALVES = (0, 1, 4, 5), (2, 3, 6, 7)
"""The low halves of two vectors, and their high halves."""
INTERLEAVED = (0, 4, 1, 5), (2, 6, 3, 7)
"""The same, with the words of the two alternating."""


def run_of_codes(a: Reader, at: Position) -> Value:
    return a.load(a.memory.cells("codes", at)[0].address + Index(a.e, {}, stride=4), i32)


def quad_from_run(a: Reader, group: Position, step: int) -> Value:
    """Four codes, from `step` into a group, in every lane. The instruction picks a lane, so four share a load."""
    run = run_of_codes(a, moved(group, -1, step - step % VECTOR_BYTES))
    return a.e.shuffle(run, run, [step % VECTOR_BYTES // 4] * a.e.lanes)


def by_mmla(p: Product, first: Index, a: Reader, b: Reader, flipped: int) -> list[list[Value]]:
    """What `by_dot4` gives, for as many rows as make pairs. Each instruction fills two rows by two columns."""
    e, pairs = p.e, range(0, len(p.rows) - 1, 2)

    def column_pairs(k: Index) -> list[Value]:
        low, high = ([b.quad(at) ^ flipped * 0x01010101 for at in p.b_at(k + step)] for step in (0, 4))
        return [e.shuffle(*quads, picks) for quads in zip(low, high, strict=True) for picks in INTERLEAVED]

    squares = {row: [e.constant(0, e.vector(i32))] * (2 * len(p.vectors)) for row in pairs}
    for step in range(0, p.b.layout.format.group, VECTOR_BYTES):
        runs = [run_of_codes(a, at) for at in p.a_at(first + step)[: 2 * len(pairs)]]
        for half, picks in enumerate(HALVES):
            columns = column_pairs(first + step + 8 * half)
            for row, sums in squares.items():
                rows = e.shuffle(runs[row], runs[row + 1], picks)
                sums[:] = [e.dot("mmla", total, rows, two) for total, two in zip(sums, columns, strict=True)]
    return [
        [e.shuffle(left, right, picks) for left, right in zip(sums[::2], sums[1::2], strict=True)]
        for sums in squares.values()
        for picks in HALVES
    ]
