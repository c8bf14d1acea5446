"""What the kernel language promises a kernel's author, checked by running small kernels."""

import numpy as np
import pytest
from support.small_programs import Suite

from vyrec.dialects import nn
from vyrec.dialects.emitter import Variable
from vyrec.kernels import KERNELS
from vyrec.kernels.rows import each_block

ROWS = np.arange(64, dtype=np.float32)[:, None]


def run_on_integers(monkeypatch, function, integers):
    """`function(k, n)` for each integer, as the row that it picks from a table of row numbers."""

    def kernel(k, op, table, tokens, result):
        for token, columns in each_block(k, result):
            result[token, columns] = table[function(k, tokens[token]), columns]

    def program(g):
        return g.op(nn.EmbedOp, ["n", 1], g.input("table", ROWS.shape), g.input("tokens", ["n"], "u32"))

    monkeypatch.setitem(KERNELS.own, nn.EmbedOp, kernel)
    with Suite({"rows": program}).load("rows", "cpu") as loaded:
        return loaded.run(table=ROWS, tokens=np.array(integers))["y"].ravel().tolist()


def test_a_division_runs_only_under_its_guard(monkeypatch):
    def guarded(k, n):
        row, dividend = Variable(k.scalar(63)), k.scalar(14)
        for _ in k.only_if(n > 0, [row]):
            row.value = dividend // n * 4 + dividend % n
        return row.value

    assert run_on_integers(monkeypatch, guarded, [0, 1, 4, 0]) == [63, 56, 14, 63]


@pytest.mark.parametrize(
    "formula", [lambda n: 50 // n + 7 % n, lambda n: (1 << n) + (24 >> n), lambda n: (6 & n) + (9 ^ n) + (8 | n)]
)
def test_a_number_may_stand_on_the_left_of_an_operator(monkeypatch, formula):
    integers = [1, 2, 3, 5]
    assert run_on_integers(monkeypatch, lambda k, n: formula(n), integers) == list(map(formula, integers))
