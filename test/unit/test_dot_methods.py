"""Whichever method the IR names for a dot product, of those that suit it, the result is the same."""

from functools import partial

import pytest
from support.small_programs import Suite
from support.targets import RUNNABLE
from unit.test_in_place_kernels import CASES, EXPERTS
from unit.test_kernels import choices, sort_by_expert

from vyrec.backends import choose_dots
from vyrec.dialects import nn
from vyrec.passes.vec.vectorise.dots.methods import suitable


def routed(g, case, **settings):
    count, outputs, depth = case.shape
    x, stack = g.input("x", ["n", depth]), case.weight(g, row_step=outputs, **settings)
    return g.op(nn.MatmulOp, ["n", 3, outputs], x, stack, **sort_by_expert(g, count))


@pytest.mark.parametrize(
    ("format", "settings", "rank"),
    [
        ("q4_0", {}, -1),
        ("bf16", {}, -1),
        ("fp8", {}, -2),
        ("fp8", {}, -1),
        ("q4_0", {"place": "mapped"}, -2),
        ("q4_0", {"place": "mapped"}, -1),
        ("fp8", {"place": "mapped"}, -1),
        ("bf16", {"place": "mapped"}, -1),
    ],
)
def test_a_slower_method(monkeypatch, format, settings, rank):
    monkeypatch.setattr(choose_dots, "suitable", lambda problem: iter(list(suitable(problem))[rank:]))
    suite = Suite({format: partial(routed, case=CASES[format], **settings)}, without=["unpack-once"], precision="fast")
    with suite.load(format, RUNNABLE[-1]) as program:
        for experts in choices(7, EXPERTS):
            program.check(experts=experts, tolerance=1e-5)
