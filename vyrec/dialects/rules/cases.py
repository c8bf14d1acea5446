"""The sets of a program's dispatches that can run in one call, as their predicates decide."""

from typing import NamedTuple

from vyrec.dialects import exec
from vyrec.dialects.buffer import Buffer
from vyrec.dialects.exec.sizes import Predicate, dispatches_of, divided, holds, predicate_edges
from vyrec.dialects.shortcuts import ops_of
from vyrec.dialects.violation import Violation

MOST_CASES = 1024
"""A model has some tens."""


class Case(NamedTuple):
    """Predicates that hold together, and the largest sizes of buffers at which they do."""

    predicates: frozenset[Predicate]
    sizes: dict[str, int]

    def lies_within(self, other: "Case") -> bool:
        """Then any hazard of this case is one of the other too."""
        return self.predicates < other.predicates and all(n <= other.sizes[name] for name, n in self.sizes.items())


def sizes_of_buffers(program: exec.ProgramOp) -> set[str]:
    values = (*program.body.block.args, *(result for op in ops_of(program.body.block) for result in op.results))
    types = {value.type for value in values if isinstance(value.type, Buffer)}
    return {size for type in types for size in type.data.shape if isinstance(size, str)}


def maximal_cases(program: exec.ProgramOp) -> list[Case]:
    """One size after another divides the cases, so that the combinations of all sizes are never listed."""
    edges, of_buffers = predicate_edges(program), sizes_of_buffers(program)
    cases = [Case(frozenset(op.when.data for op in dispatches_of(program)), {})]
    for name, bound in program.largest.items():
        largest = dict[frozenset[Predicate], dict[str, int]]()
        for case in cases:
            for values in divided(bound, edges.get(name, ())):
                holding = frozenset(when for when in case.predicates if holds(when, {name: values[-1]}))
                sizes = case.sizes | ({name: values[-1]} if name in of_buffers else {})
                known = largest.get(holding, sizes)
                largest[holding] = {size: max(value, known[size]) for size, value in sizes.items()}
        if len(largest) > MOST_CASES:
            raise Violation(program, f"its predicates combine in over {MOST_CASES:,} ways, too many to verify")
        found = [Case(*item) for item in largest.items()]
        cases = [case for case in found if not any(map(case.lies_within, found))]
    return cases
