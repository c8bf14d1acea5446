"""The loaders and dot products of FP8 and FP4 matrices, against ml_dtypes."""

from functools import partial

import gguf
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.scaled import E2M1, E4M3, in_nibbles, quantised, spread
from support.small_programs import Suite, tensor
from support.tensors import generator

from vyrec.dialects import nn
from vyrec.runtime import pieces


class Case:
    """A matrix of `shape` in the format `resident`, cut from a `stored` one."""

    def __init__(self, resident, shape, block, scales="f32", stored=None, codes=E4M3, **cut):
        self.resident, self.shape, self.block, self.scale_format, self.cut = resident, shape, block, scales, cut
        values = (rng := generator(0, resident)).normal(0, 0.1, stored or shape)
        self.codes, self.scales, _ = quantised(rng, values, block, scales, codes)

    @property
    def values(self):
        rows = self.codes.astype(np.float32) * spread(self.scales, self.block, self.codes.shape)
        rows = rows.reshape(-1, rows.shape[-1])[self.cut.get("first_row", 0) :]
        return rows[: self.shape[1]].T if self.cut.get("transposed") else rows[: self.shape[0]]

    def weight(self, g, **settings):
        is_fp4, source = self.codes.dtype == E2M1, f"{g.name}.weight"
        stored = tensor(self.codes.shape, "f4" if is_fp4 else "f8_e4m3")
        g.weights[source] = stored, (in_nibbles(self.codes) if is_fp4 else self.codes).tobytes()
        g.weights[f"{source}.scale"] = tensor(self.scales.shape, self.scale_format), self.scales.tobytes()
        settings |= {"scale_source": f"{source}.scale", "scale_format": self.scale_format, "block": self.block}
        type = tensor(self.shape, self.resident)
        return g.op(nn.WeightOp, type, source=source, stored=stored, **self.cut, **settings)

    def read_back(self, g, panels=(32, 4)):
        return g.op(nn.EmbedOp, ["n", self.shape[1]], self.weight(g, panels=panels), g.input("tokens", ["n"], "u32"))

    def product(self, g):
        return g.op(nn.MatmulOp, ["n", self.shape[0]], g.input("x", ["n", self.shape[1]]), self.weight(g))


def every_code():
    """Row 0 has them all, row 1 only the smallest, row 2 only zeros, and the last row a NaN."""
    case = Case("fp8_128", [37, 256], (128, 128))
    bits = case.codes.view(np.uint8)
    bits[0], bits[1], bits[2] = np.arange(256), np.arange(256) & 0x83, 0
    bits[0, [0x7F, 0xFF]], bits[36, 200] = 0, 0xFF
    return case


CODES = every_code()
CASES = {
    "partial-blocks": Case("fp8_64", [192, 320], (128, 128)),
    "cut": Case("fp8_32", [37, 96], (5, 32), "bf16", stored=[2, 51, 96], first_row=58),
    "turned": Case("fp8_32", [45, 64], (96, 7), "f8_e8m0", stored=[130, 45], first_row=64, transposed=True),
    "unfit": Case("f32", [45, 13], (5, 7), stored=[30, 45], first_row=11, transposed=True),
    "fp4": Case("mxfp4", [37, 96], (1, 32), "f8_e8m0", codes=E2M1),
    "fp4-unfit": Case("f32", [37, 46], (1, 32), "f8_e8m0", codes=E2M1),
}
COPIES = Suite(
    {name: case.read_back for name, case in CASES.items()}
    | {"codes": CODES.read_back, "without-panels": partial(CASES["cut"].read_back, panels=())}
)
PRODUCTS = {
    precision: Suite({"codes": CODES.product, "cut": CASES["cut"].product}, precision=precision)
    for precision in ("exact", "fast")
}
CONVERSIONS = {
    format: Suite({name: CASES[name].read_back}, weights=format) for format, name in (("q8_0", "cut"), ("q4_0", "fp4"))
}


def loaded(suite, name, target, rows):
    with suite.load(name, target) as program:
        return program.run(tokens=np.arange(rows))["y"]


@pytest.mark.parametrize("name", [*CASES, "without-panels"])
def test_loading_keeps_every_value(target, name, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1)  # So pieces start inside blocks.
    case = CASES.get(name, CASES["cut"])
    with COPIES.load(name, target) as program:
        assert_array_equal(program.check(tokens=np.arange(case.shape[0]))["y"], case.values)


def test_every_code_is_exact_and_a_nan_stays(target):
    found = loaded(COPIES, "codes", target, 37)
    assert_array_equal(found[:36], CODES.values[:36])
    assert np.isnan(found[36, 200])


@pytest.mark.parametrize("precision", PRODUCTS)
def test_products_see_every_code_and_a_nan(target, precision):
    """In `fast`, a weight may be off by a small part of the largest in its run, however small that is."""
    with PRODUCTS[precision].load("codes", target) as program:
        for x in (np.eye(256), np.eye(256)[5::50]):
            found, expected = program.run(x=x)["y"], x @ CODES.values[:36].T
            share = 0 if precision == "exact" else 2**-9 if program.uses_matrices else 2**-14
            assert (np.abs(found[:, :36] - expected) <= share * np.abs(CODES.values[:36]).max(1)).all()
            assert np.isnan(found[:, 36]).all()


@pytest.mark.parametrize("precision", PRODUCTS)
def test_products_of_any_height(target, precision):
    with PRODUCTS[precision].load("cut", target) as program:
        for n in (1, 5, 17, 65):
            program.check(n=n, tolerance=3e-6 if precision == "exact" else 1e-4)


@pytest.mark.parametrize("format", CONVERSIONS)
def test_conversions_round_as_gguf_does(target, format):
    (name,), kind = CONVERSIONS[format].builders, gguf.GGMLQuantizationType[format.upper()]
    expected = gguf.dequantize(gguf.quantize(np.ascontiguousarray(CASES[name].values), kind), kind)
    assert_allclose(loaded(CONVERSIONS[format], name, target, 37), expected, rtol=2**-10 * (target == "vulkan"))
