"""The ops inside another op, or after it. Each function gives a list, so a caller may rewrite them as it goes."""

from typing import TypeVar

from xdsl.ir import Operation

from vyrec.dialects.shortcuts import ops_inside, ops_of

Kind = TypeVar("Kind", bound=Operation)


def children(parent: Operation, kind: type[Kind]) -> list[Kind]:
    """Those in its own body, as MLIR's `getOps` gives them."""
    return [op for op in ops_of(parent.regions[0].block) if isinstance(op, kind)]


def descendants(parent: Operation, kind: type[Kind]) -> list[Kind]:
    """Those at any depth, in the order of a walk."""
    return [op for op in ops_inside(parent) if isinstance(op, kind)]


def following(op: Operation) -> list[Operation]:
    """The rest of its block."""
    found = []
    while (later := op.next_op) is not None:
        found.append(op := later)
    return found
