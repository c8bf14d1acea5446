"""The predicate of a dispatch, `when`: the ranges of sizes for which it runs."""

from functools import lru_cache

from vyrec.dialects import exec
from vyrec.dialects.syntax import Items
from vyrec.dialects.traversal import children
from vyrec.passes.exec.sharing import stage_of
from vyrec.targets.gpu import SMALL_BATCH

REMAINING = "remaining"
"""The size that tells how far a step is from its prompt's end. It is 1 for the last step, however large that is."""
WANTS = "wants_"
"""Before an output's name, it names the size that is 1 in calls that want this output, and otherwise 0."""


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
    module = program.parent_op()
    assert module
    for stage in children(module, exec.ProgramOp):
        if stage_of(stage)[0] == stage_of(program)[0]:
            stage.bounds = Items(tuple((stage.largest | {size: bound}).items()))
