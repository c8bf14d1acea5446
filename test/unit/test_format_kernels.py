"""Kernels on the formats that test_kernels.py leaves out: those with offsets, codebooks, signs and narrow scales."""

from functools import partial

import gguf
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.small_programs import Suite, encoded, random_weight
from support.targets import RUNNABLE
from unit.test_kernels import (
    COMMON_FORMATS,
    choices,
    decoded,
    dense,
    extreme_codes,
    loaded_values,
    read_back,
    rng,
    sort_by_expert,
)

from vyrec.dialects import nn
from vyrec.dialects.buffer import Layout, Panels
from vyrec.dialects.module import configure
from vyrec.driver.compiler import compile_module
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.formats.catalogue import FORMATS, QUANTISED, WEIGHT_FORMATS, strips
from vyrec.formats.encoding import Field, Format, table
from vyrec.targets.cpu import NAMED_CPUS

OTHERS = [format.name for format in QUANTISED if format.name not in COMMON_FORMATS]
TIGHT = [32, 4, 1]
NARROWEST_AND_WIDEST = dict.fromkeys((RUNNABLE[0], RUNNABLE[-1]))


@pytest.fixture
def target():
    return RUNNABLE[-1]


@pytest.mark.parametrize("format", QUANTISED, ids=str)
def test_panels_take_no_more_room_than_a_file_but_for_digits_in_base_three(format):
    alike = FORMATS["tq2_0"] if format.name == "tq1_0" else format
    assert Layout((64, 512), format, panels=Panels(*TIGHT)).size({}) == 64 * alike.row_bytes(512)


def test_panels_without_a_grain_keep_scales_in_whole_bytes():
    assert Layout((32, 256), FORMATS["q4_k"], panels=Panels(32, 4)).size({}) == 32 * 148


PRODUCTS = Suite(
    {format: partial(dense, format=format) for format in OTHERS}
    | {f"extreme-{format}": partial(dense, format=format, data=extreme_codes(format)) for format in OTHERS},
    precision="fast",
)


@pytest.mark.parametrize("format", OTHERS)
@pytest.mark.parametrize("cpu", NARROWEST_AND_WIDEST)
def test_integer_products_give_the_same_bits_for_any_count_of_rows(cpu, format):
    """One row reads the panels, where more may read an unpacked copy."""
    with PRODUCTS.load(format, cpu) as program:
        rows = program.check(n=21)
        for n in (1, 2, 3, 7):
            assert_array_equal(program.run(x=rows["x"][:n])["y"], rows["y"][:n])
    with PRODUCTS.load(f"extreme-{format}", cpu) as program:
        program.check(x=[np.resize(signs, rows["x"].shape[1]) for signs in ([1], [-1], [1, 1, -1, -1])])


@pytest.mark.parametrize("outputs", [531, 1043], ids=["two streams", "four"])
def test_one_row_reads_several_panels_with_the_same_bits(outputs):
    suite = Suite({"wide": partial(dense, format="q8_0", depth=544, outputs=outputs)}, precision="fast")
    with suite.load("wide", RUNNABLE[0]) as program:
        rows = program.check(n=8)
        for n in (1, 5):
            assert_array_equal(program.run(x=rows["x"][:n])["y"], rows["y"][:n])


def gated_experts(g):
    order, runs = sort_by_expert(g, 7).values()
    x, weights = g.input("x", ["n", 256]), (g.weight([7, 37, 256], format) for format in ("iq2_xxs", "iq2_xxs", "q3_k"))
    products = (g.op(nn.MatmulOp, ["n", 3, 37], x, weight, order=order, runs=runs) for weight in weights)
    return g.map(lambda up, gate, other: up * gate + other, ["n", 3, 37], *products)


def test_each_expert_is_unpacked_for_its_own_tokens(target):
    suite = Suite({"experts": gated_experts}, precision="fast")
    with suite.load("experts", target) as program:
        for experts in (*choices(1, 7), *choices(19, 7)):
            program.check(experts=experts)


EXACT = Suite(
    {format: partial(dense, format=format) for format in ("q3_k", "mxfp4", "iq2_xxs", "iq1_m")}, precision="exact"
)


@pytest.mark.parametrize("format", EXACT.builders)
def test_exact_products(target, format):
    with EXACT.load(format, target) as program:
        program.check(n=19)


def stored(format):
    data = random_weight(rng(), [37, 256], format)
    if format == "mxfp4":
        data.reshape(-1, 17)[:, 0] = np.resize(np.arange(256), 37 * 8)
    if format == "nvfp4":
        data.reshape(-1, 36)[:, :4] = np.resize(np.arange(256), (37 * 4, 4))
    return data


IN_ROWS = ("q3_k", "tq1_0", "mxfp4", "iq4_xs", "iq3_xxs", "iq2_xxs", "iq1_m")
LAYOUTS = [(format, TIGHT) for format in OTHERS] + [(format, []) for format in IN_ROWS]
COPIES = Suite(
    {
        f"{format}-{'panels' if panels else 'rows'}": partial(
            read_back, shape=[37, 256], format=format, data=stored(format), panels=panels
        )
        for format, panels in LAYOUTS
    }
)


@pytest.mark.parametrize("name", COPIES.builders)
def test_embeddings_give_the_same_bits_as_gguf(target, name):
    """MXFP4 has every exponent here, from those of subnormal values to those that overflow."""
    format = name.partition("-")[0]
    with np.errstate(over="ignore"):
        expected = decoded(stored(format), format)
    assert_array_equal(loaded_values(COPIES, name, target).ravel().view(np.uint32), expected.view(np.uint32))


@pytest.mark.parametrize("format", ["iq4_xs", "iq2_xxs"])
def test_codebooks_convert_as_gguf_does(target, format):
    suite = Suite({format: partial(read_back, shape=[37, 256], format=format, data=stored(format))}, weights="q8_0")
    values = gguf.dequantize(stored(format), gguf.GGMLQuantizationType[format.upper()])
    assert_array_equal(loaded_values(suite, format, target).ravel(), decoded(encoded(values, "q8_0"), "q8_0"))


def test_a_description_that_gguf_does_not_have(target):
    """Its table of four levels and its signed scales of four bits take the paths that no built-in format does."""
    scales, codes = Field("signed", 4, (strips(4, at=0, run=1),)), Field("unsigned", 64, (strips(2, at=2, run=4),))
    format = Format("odd", 64, 18, {"scale": scales, "codes": codes}, codebook=table(-9, 100, 0, 3))
    data = rng().integers(0, 256, 37 * 3 * format.size, np.uint8)
    with FORMATS.extended({"odd": format}), WEIGHT_FORMATS.extended({"odd": format}):
        product = partial(dense, format="odd", data=data)
        suite = Suite({"tight": product, "wide": partial(product, panels=[32, 4])}, precision="fast")
        for name in suite.builders:
            with suite.load(name, target) as program:
                program.check(n=3)


def test_lookups_compile_for_arm():
    module = Suite({"product": partial(dense, format="iq2_xxs")}).built[0]
    configure(module, target=NAMED_CPUS["aarch64"], precision="fast")
    assert "aarch64" in compile_module(module, Toolchain()).manifest.target
