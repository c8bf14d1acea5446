"""Finds out quickly that a module is valid. It has tens of thousands of ops, but only some hundreds that differ."""

from collections.abc import Collection, Hashable

from xdsl.ir import Block, Operation, SSAValue

from vyrec.dialects.shortcuts import identity, operands_of, ops_of, successors_of, type_of


class Verifier:
    """Runs the verifier of each op, unless an op with the same types and attributes has passed.

    That holds for ops without regions of the `self_contained` kinds, whose verifiers look at nothing else.
    """

    def __init__(self, self_contained: Collection[type[Operation]]) -> None:
        self.self_contained = self_contained
        self.passed: dict[Hashable, object] = {}
        """A key is made of identities, so its entry holds on to the objects."""

    def accepts(self, op: Operation) -> bool:
        """False leaves the verdict, and the message, to a full check."""
        try:
            return self.accepts_op(op, set())
        except Exception:
            return False

    def accepts_op(self, op: Operation, defined: set[SSAValue]) -> bool:
        for region in op.regions:
            for block in region.blocks:
                if block.parent is not region or not self.accepts_block(block, defined):
                    return False
        op.verify(verify_nested_ops=False)
        return True

    def accepts_block(self, block: Block, defined: set[SSAValue]) -> bool:
        ops, last, own = ops_of(block), block.last_op, list[SSAValue](block.args)
        if not ops:
            block.verify()
        defined.update(own)
        for op in ops:
            if op.parent is not block or not defined.issuperset(operands := operands_of(op)):
                return False
            if op is last or op.regions or successors_of(op) or type(op) not in self.self_contained:
                if not self.accepts_op(op, defined):
                    return False
            else:
                parts = (*map(type_of, operands), None, *map(type_of, op.results), *op.properties.values())
                if (key := (type(op), *op.properties, *map(identity, parts))) not in self.passed:
                    op.verify()
                    self.passed[key] = parts
            defined.update(op.results)
            own += op.results
        defined.difference_update(own)
        return True
