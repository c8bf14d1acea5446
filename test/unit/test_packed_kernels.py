"""The loaders and dot products of INT4, INT8 and NVFP4 matrices, against the values that were packed."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.packed import Integers, Nvfp4
from support.scaled import DTYPES
from support.small_programs import Suite, tensor
from support.tensors import generator

from vyrec.dialects import nn
from vyrec.runtime import pieces

CT = "compressed-tensors"
NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


class Case:
    """A matrix of `shape` in the format `resident`, cut from a `stored` one."""

    def __init__(self, packer, resident, shape, stored=None, **cut):
        self.packer, self.resident, self.shape, self.cut, self.stored = packer, resident, shape, cut, stored or shape
        self.parts, values = packer(rng := generator(0, resident), rng.normal(0, 0.1, self.stored).astype(np.float32))
        values = values[cut.get("first_row", 0) :]
        self.values = values[: shape[1]].T if cut.get("transposed") else values[: shape[0]]

    def weight(self, g, **settings):
        for end, part in self.parts.items():
            type = SimpleNamespace(shape=part.shape, format=SimpleNamespace(name=NAMES[part.dtype]))
            g.weights[f"{g.name}.{end}"] = type, part.tobytes()
        packer, scales = self.packer, "scales" if "scales" in self.parts else "weight_scale"
        if isinstance(packer, Integers):
            quants, group = f"int{packer.bits}", packer.group if packer.group > 0 else self.stored[1]
            settings["zero_points"] = bool({"qzeros", "weight_zero_point"} & self.parts.keys())
            settings["g_idx"] = "scattered" if packer.act_order else "ascending" * ("g_idx" in self.parts)
        else:
            quants, group = "f4", 16
        settings |= {"scale_source": f"{g.name}.{scales}", "scale_format": NAMES[self.parts[scales].dtype]}
        settings |= {"source": f"{g.name}.weight", "stored": tensor(self.stored, quants), "block": (1, group)}
        return g.op(nn.WeightOp, tensor(self.shape, self.resident), packing=packer.tool, **self.cut, **settings)

    def read_back(self, g):
        return g.op(nn.EmbedOp, ["n", self.shape[1]], self.weight(g, panels=(32, 4)), g.input("tokens", ["n"], "u32"))

    def product(self, g):
        return g.op(nn.MatmulOp, ["n", self.shape[0]], g.input("x", ["n", self.shape[1]]), self.weight(g))


CASES = {
    "symmetric": Case(Integers(CT, symmetric=True, scales="bf16"), "int4_32_bf16", [37, 96]),
    "zero-points": Case(Integers(CT, group=64), "int4_32_f16_zp", [37, 96], [51, 96], first_row=13),
    "by-rows": Case(Integers(CT, 8, -1, True, scales="f32"), "int8_128_f32", [37, 256]),
    "awq": Case(Integers("awq", group=128), "int4_128_f16_zp", [69, 256], [80, 256], first_row=5),
    "awq-turned": Case(Integers("awq"), "f32", [64, 20], [48, 64], first_row=21, transposed=True),
    "gptq": Case(Integers("gptq", act_order=True), "int4_32_f16_zp", [40, 96]),
    "gptq-v2": Case(Integers("gptq_v2", 8, 16), "int8_16_f16_zp", [40, 48]),
    "modelopt": Case(Nvfp4("modelopt"), "nvfp4_64", [37, 192]),
    "nvfp4-turned": Case(Nvfp4(CT), "f32", [32, 19], [30, 32], first_row=3, transposed=True),
}
COPIES = Suite({name: case.read_back for name, case in CASES.items()})
PRODUCTS = Suite({name: case.product for name, case in CASES.items() if case.resident != "f32"}, precision="fast")


@pytest.mark.parametrize("name", CASES)
def test_loaders_keep_every_value(monkeypatch, name, target="cpu"):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1)  # A panel at a time.
    case = CASES[name]
    with COPIES.load(name, target) as program:
        found = program.check(tokens=np.arange(case.shape[0]))["y"]
    # Only a product with a float32 scale rounds.
    assert_allclose(found, case.values, rtol=3e-7 * (isinstance(case.packer, Nvfp4) or name == "by-rows"), atol=0)


@pytest.mark.parametrize("name", PRODUCTS.builders)
def test_products_take_8_bit_activations(target, name):
    with PRODUCTS.load(name, target) as program:
        for n in (1, 13):
            run = program.check(n=n, tolerance=2e-5)
            expected = run["x"] @ CASES[name].values.T
            assert 1e-4 < np.abs(run["y"] - expected).max() / np.abs(expected).max() < 2e-2
