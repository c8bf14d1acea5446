"""Kernels that write and read quantised KV caches, against the reference and against values worked out by hand."""

from functools import partial

import gguf
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.small_programs import Suite, tensor
from unit.test_sparse_kernels import Sequences, attention, only, paging, rank, sliding_cache

from vyrec.dialects import nn
from vyrec.formats.catalogue import CACHE_FORMATS, FORMATS
from vyrec.reference.numbers import round_to, rounding_error
from vyrec.targets.cpu import NAMED_CPUS


def read_back(g, format, width):
    """Attention to a window of one position gives that row."""
    inputs = paging(g)
    recent = sliding_cache(g, "x", width, inputs, format, sliding=(1, 0))
    named = only(inputs, "positions", "places", "slots") | {"recent": recent}
    return g.op(nn.SparseAttentionOp, ["n", 1, width], g.input("query", ["n", 1, width]), **named, window=1, scale=0.0)


WIDTHS = {"kv_q8_0_32": 96, "kv_q8_0_4": 20, "kv_mxfp8_32": 32, "kv_mxfp4_64": 64, "kv_nvfp4_32": 32, "kv_nvfp4_8": 24}
ROWS = Suite(
    {format: partial(read_back, format=format, width=width) for format, width in WIDTHS.items()}, precision="exact"
)


def written(target, format, rows):
    with ROWS.load(format, target) as program:
        program.executable.grow_cache(Sequences.PAGES)
        return program.run(x=rows[:, None], **Sequences().extend((len(rows), 0)))["y"][:, 0]


def drawn_rows(width, least=-14):
    """Of many magnitudes, with a row of zeros."""
    rows = np.random.default_rng(0).normal(size=(24, width)) * 2.0 ** np.linspace(least, 13, 24)[:, None]
    return np.vstack([rows, np.zeros(width)]).astype(np.float32)


@pytest.mark.parametrize("format", WIDTHS)
def test_rows_are_rounded_as_the_reference_rounds_them(target, format):
    rows = drawn_rows(WIDTHS[format])
    assert_array_equal(written(target, format, rows), round_to(FORMATS[format], rows))


def test_q8_0_has_the_values_of_gguf():
    rows, kind = drawn_rows(128, least=-6), gguf.GGMLQuantizationType.Q8_0
    assert_array_equal(round_to(FORMATS["kv_q8_0_128"], rows), gguf.dequantize(gguf.quantize(rows, kind), kind))


@pytest.mark.parametrize(
    ("format", "given", "expected"),
    [
        ("kv_mxfp4_64", [6, 5, 3.5, 2.5, -1.75, 1.25, 0.75, 0.25], [6, 4, 4, 2, -2, 1, 1, 0]),  # Ties go to even.
        ("kv_mxfp4_64", [6.01, 1.4], [6, 1]),  # The step rounds up to 2.
        ("kv_nvfp4_32", [6.3, 1.4], [6, 1.5]),  # It rounds down to 1, and the largest value saturates.
        ("kv_nvfp4_32", [9000, -700], [6 * 448, -1.5 * 448]),
        ("kv_mxfp8_32", [448, 17, 19, 0.003], [448, 16, 20, 2**-8]),
        ("kv_mxfp8_32", [449, 0.003], [448, 2**-8]),
    ],
)
def test_v41_rounding(target, format, given, expected):
    row = np.pad(np.float32([given]), [(0, 0), (0, WIDTHS[format] - len(given))])
    assert written(target, format, row)[0, : len(given)].tolist() == expected


@pytest.mark.parametrize("format", CACHE_FORMATS.values(), ids=str)
def test_the_bound_on_rounding_holds(format):
    rows = drawn_rows(128)[:19].astype(np.float64)
    assert (np.abs(round_to(format, rows) - rows) <= rounding_error(format, rows)).all()


def grouped_query(g, heads, width, format, window=None):
    inputs, type, caches = paging(g), tensor(["cache_pages", 2, nn.PAGE, width], format), {}
    paged, sliding = only(inputs, "positions", "tables", "pages"), only(inputs, "places", "slots") if window else {}
    for name in ("keys", "values"):
        x, cache = g.input(name, ["n", 2, width]), g.op(nn.CacheOp, type, sliding=(1, window - 1) if window else ())
        caches[name] = g.op(nn.SlidingWriteOp if window else nn.CacheWriteOp, type, x, cache, **(sliding or paged))
    query = g.input("query", ["n", heads, width])
    return g.op(nn.AttentionOp, query.type, query=query, **caches, **paged, **sliding, window=window, scale=width**-0.5)


def rotation(g, width, size):
    x, angles = g.input("x", ["n", 3, width]), g.input("angles", ["n", 2, 18])
    return g.op(nn.RopeOp, x.type, x, angles, pairs="halves", leading=True, hadamard=size)


READERS = Suite(
    {
        "grouped": partial(grouped_query, heads=6, width=64, format="kv_q8_0_64"),
        "odd-window": partial(grouped_query, heads=2, width=40, format="kv_q8_0_8", window=70),
        "latents": partial(attention, heads=3, width=128, ratio=1, format="kv_q8_0_64", chosen=70, rope=64),
        "fp4-rows": partial(attention, heads=3, width=64, ratio=2, format="kv_nvfp4_64", window=5),
        "fp8-window": partial(attention, heads=3, width=128, ratio=0, format="kv_mxfp8_128", window=70),
    },
)
OTHERS = Suite(
    {"rank": partial(rank, heads=5, width=128, ratio=2, format="kv_mxfp4_128")}
    | {"hadamard-32": partial(rotation, width=96, size=32), "hadamard-4": partial(rotation, width=20, size=4)},
)
STEPS = ((1, 2), (66, 1), (3, 0), (70, 17), (1, 1))


@pytest.mark.parametrize("name", READERS.builders)
def test_attention(target, name):
    """Beside quantised queries, a CPU rounds the softmax's weights to 15 bits."""
    in_integers = target in NAMED_CPUS and name in ("grouped", "latents", "fp4-rows")
    with READERS.load(name, target) as program:
        program.executable.grow_cache(Sequences.PAGES)
        for inputs in map(Sequences().extend, STEPS):
            program.check(**inputs, tolerance=3e-3 if program.uses_matrices else 2**-12 if in_integers else 3e-6)


EXACT_READERS = Suite({name: READERS.builders[name] for name in ("grouped", "fp4-rows")}, precision="exact")


@pytest.mark.parametrize("name", EXACT_READERS.builders)
def test_exact_attention_rounds_only_the_cache(target, name):
    with EXACT_READERS.load(name, target) as program:
        program.executable.grow_cache(Sequences.PAGES)
        for inputs in map(Sequences().extend, STEPS):
            program.check(**inputs)


@pytest.mark.parametrize("stale", [np.nan, 1e4])
def test_rows_past_the_last_change_no_bit(target, stale):
    with READERS.load("grouped", target) as program:
        program.executable.grow_cache(Sequences.PAGES)
        expected = program.run(**Sequences().extend((67, 0)))["y"]
        rows = np.full((2 * nn.PAGE, 2, 64), stale)
        program.run(keys=rows, values=rows, **Sequences().extend((len(rows), 0)))
        assert_array_equal(program.run(**Sequences().extend((67, 0)))["y"], expected)


def test_ranks(target):
    with OTHERS.load("rank", target) as program:
        program.executable.grow_cache(Sequences.PAGES)
        for inputs in map(Sequences().extend, STEPS):
            arguments = program.run(**inputs)
            found, seen = arguments.pop("y"), (arguments["positions"][:, None] + 1) // 2
            ranked, expected = (np.arange(400) < seen) & (seen > 5), program.interpreter(**arguments)["y"]
            assert_allclose(found[ranked], expected[ranked], atol=0.1 if program.uses_matrices else 1e-4)


@pytest.mark.parametrize("size", [32, 4])
def test_the_hadamard_rotation_keeps_products_and_spreads_an_outlier(target, size):
    with OTHERS.load(f"hadamard-{size}", target) as program:
        x = program.check(n=5)["x"]
        x[0, 0] = np.arange(x.shape[-1]) == 1
        y = program.run(x=x, angles=np.broadcast_to([[1], [0]], (5, 2, 18)))["y"]
    assert_allclose(y @ y.swapaxes(1, 2), x @ x.swapaxes(1, 2), atol=1e-4)
    assert_allclose(y[0, 0, :size], size**-0.5 * (-1.0) ** np.arange(size), rtol=1e-6)
