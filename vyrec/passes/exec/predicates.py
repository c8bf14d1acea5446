"""The predicate of a dispatch, `when`: the ranges of sizes for which it runs."""

from functools import lru_cache

from vyrec.dialects import exec
from vyrec.dialects.syntax import Items
from vyrec.targets.gpu import SMALL_BATCH

LARGEST_SIZE = 2**31 - 1
REMAINING = "remaining"
"""The size that tells how far a step is from its prompt's end. It is 1 for the last step, however large that is."""


def is_small_batch(when: Items) -> bool:
    """Whether it holds only when its first size, which counts the tokens, is small."""
    return any(most <= SMALL_BATCH and size != REMAINING for size, _, most in when.data[:1])


@lru_cache
def narrowed(when: Items, size: str, least: int, most: int) -> Items | None:
    """The condition with one more range, or None if it could then never hold."""
    ranges = {name: (low, high) for name, low, high in when.data}
    low, high = ranges.get(size, (least, most))
    low, high = ranges[size] = max(low, least), min(high, most)
    return Items(tuple((name, *limits) for name, limits in ranges.items())) if low <= high else None


def add_size(program: exec.ProgramOp, size: str, bound: int) -> None:
    """One that no buffer gives. The stages of a pipeline take the same sizes, so all get it."""
    name, module = program.sym_name.data.partition(".")[0], program.parent_block()
    for stage in module.ops if module else ():
        if isinstance(stage, exec.ProgramOp) and stage.sym_name.data.partition(".")[0] == name:
            stage.bounds = Items(tuple((stage.largest | {size: bound}).items()))
