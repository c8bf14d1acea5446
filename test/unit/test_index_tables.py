"""Tables of integers as weights."""

from functools import partial

import numpy as np
import pytest
from support.small_programs import Suite, tensor

from vyrec.dialects import nn
from vyrec.errors import CheckpointError
from vyrec.formats.indices import INDEX_DTYPES, INDEX_FORMATS
from vyrec.tools.random_values import made_up_indices

ROWS = np.arange(37) * 5 % 19


def looked_up(g, format, rows=ROWS):
    """The rows of `x` that a table of indices names."""
    stored, source = tensor([len(rows)], format), f"{g.name}.table"
    g.weights[source] = stored, np.asarray(rows, INDEX_DTYPES[stored.format]).tobytes()
    table = g.op(nn.WeightOp, tensor([len(rows)], "u32"), source=source, stored=stored, below=19)
    return g.op(nn.TakeRowsOp, [len(rows), 5], g.input("x", [19, 5]), table)


WRONG = {"large": ("i32", 19), "negative": ("i32", -1), "high-word": ("i64", 2**32 + 1)}
TABLES = Suite(
    {format: partial(looked_up, format=format) for format in ("i32", "i64")}
    | {name: partial(looked_up, format=format, rows=[0, value, 3]) for name, (format, value) in WRONG.items()},
    weights="q8_0",
)


@pytest.mark.parametrize("format", ["i32", "i64"])
def test_indices_arrive_unchanged(target, format):
    with TABLES.load(format, target) as program:
        arguments = program.check()
    np.testing.assert_array_equal(arguments["y"], arguments["x"][ROWS])


@pytest.mark.parametrize("name", WRONG)
def test_an_index_out_of_range_is_refused(name):
    with pytest.raises(CheckpointError, match=rf"{name}\.table holds {WRONG[name][1]}, .* from 0 to 18"):
        TABLES.load(name, "cpu")


def test_made_up_rows_are_in_range_and_repeat_nothing():
    table = made_up_indices(7, INDEX_FORMATS["i64"], 13, range(200), 6).view(np.int64).reshape(200, 6)
    assert set(table.ravel()) == set(range(13))
    assert all(len(set(row)) == 6 for row in table)
