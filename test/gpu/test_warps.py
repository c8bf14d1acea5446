"""However the IR divides a product on tensor cores among a workgroup's subgroups, the result is the same."""

import pytest
from support.small_programs import Suite

from vyrec.backends import choose_dots
from vyrec.dialects import nn

pytestmark = pytest.mark.thorough


def product(g):
    return g.op(nn.MatmulOp, ["n", 64], g.input("x", ["n", 128]), g.weight([64, 128], "q4_0"))


@pytest.mark.matrices
@pytest.mark.parametrize("warps", [(2, 1, 1), (1, 1, 2)])
def test_other_warps(monkeypatch, target, adapter, warps):
    def forced(gpu, subgroups, rows, columns, k):
        return min(warps[0], rows // gpu.matrix[0]), *warps[1:]

    monkeypatch.setattr(choose_dots, "usual_warps", forced)
    suite = Suite({"product": product}, precision="fast")
    with suite.load("product", target) as program:
        assert program.uses_matrices == adapter.profile.has_mma
        program.check(n=33)
