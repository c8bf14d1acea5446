"""`vec.load_words` on a CPU: a short load for each lane, and a transposition within each 128 bits."""

from vyrec.backends.cpu.llvm.builder import CpuBuilder
from vyrec.dialects import alu, vec
from vyrec.errors import CompileError


def load_words(f: CpuBuilder, op: vec.LoadWordsOp) -> None:
    lanes = alu.lanes_of(op.words[0].type)
    if len(op.words) != 4 or not lanes or lanes % 4:
        raise CompileError("on a CPU, vec.load_words gives four vectors")
    start = f.address(op)

    def offset(lane: int) -> str:
        """Without a spread, the runs lie end to end."""
        if op.spread is None:
            return f"i32 {16 * lane}"
        return f"{alu.element_of(op.spread.type)} {f.let(f'extractelement {f.typed(op.spread)}, i32 {lane}')}"

    def shuffle(width: int, left: str, right: str, picks: list[int]) -> str:
        type, listed = f"<{width} x i32>", ", ".join(f"i32 {pick}" for pick in picks)
        return f.let(f"shufflevector {type} {left}, {type} {right}, <{len(picks)} x i32> <{listed}>")

    def joined(numbers: range) -> str:
        """The runs of these lanes, end to end."""
        if (half := len(numbers) // 2) == 0:
            address = f.let(f"getelementptr i8, ptr {start}, {offset(numbers[0])}")
            return f.let(f"load <4 x i32>, ptr {address}, align 1")
        return shuffle(4 * half, joined(numbers[:half]), joined(numbers[half:]), list(range(8 * half)))

    def zipped(left: str, right: str, *picks: int) -> str:
        """`picks` count through four words of `left` and then of `right`, in each 128 bits."""
        return shuffle(lanes, left, right, [at + p % 4 + p // 4 * lanes for at in range(0, lanes, 4) for p in picks])

    a, b, c, d = (joined(range(first, lanes, 4)) for first in range(4))
    for first in (0, 2):
        ab, cd = (zipped(*pair, first, first + 4, first + 1, first + 5) for pair in ((a, b), (c, d)))
        f.names[op.words[first]], f.names[op.words[first + 1]] = zipped(ab, cd, 0, 1, 4, 5), zipped(ab, cd, 2, 3, 6, 7)
