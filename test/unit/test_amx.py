"""Products in AMX tiles, against the reference. Where the CPU has no AMX, its instructions are emulated."""

from contextlib import nullcontext
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from llvmlite import binding
from numpy.testing import assert_array_equal
from support import amx_emulator, write_gguf
from support.logits import tokens_for
from support.small_programs import Suite, tensor
from unit.test_dot_methods import routed as routed_stack
from unit.test_in_place_kernels import CASES, EXPERTS
from unit.test_kernels import choices, dense, extreme_codes, gated, per_head, routed

import vyrec
from vyrec.dialects import nn
from vyrec.runtime.cpu import device
from vyrec.targets.cpu import NAMED_CPUS, detection, host


@pytest.fixture(scope="module", autouse=True)
def tiles(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if not host().has_amx:
            amx_emulator.emulate(patch, tmp_path_factory.mktemp("cache"))
        yield


FORMATS = ("q8_0", "q4_k", "q6_k", "mxfp4", "iq2_xxs", "bf16")
PRODUCTS = Suite(
    {format: partial(dense, format=format) for format in FORMATS}
    | {
        "five-groups": partial(dense, format="q4_1", depth=160),
        "extreme": partial(dense, format="q8_0", data=extreme_codes("q8_0")),
        "gated": partial(gated, format="q4_0", outputs=96, result="a8_32"),
        "per-head": partial(per_head, format="q8_0"),
        "routed": partial(routed, format="q4_0", shared_input=True),
        "routed-bf16": partial(routed, format="bf16", shared_input=False),
        "mapped": partial(routed_stack, case=CASES["q4_0"], place="mapped"),
    },
    precision="fast",
)


@pytest.mark.parametrize("format", [*FORMATS, "five-groups"])
def test_a_row_has_the_same_bits_in_any_batch(format):
    """Few rows of quants are multiplied in vectors, and more in one tile, in several, or in several tall blocks."""
    with PRODUCTS.load(format, "amx") as program:
        rows = program.check(n=139)
        for n in (1, 2, 6, 7, 9, 12, 13, 16, 17, 37, 49, 64, 67):
            assert_array_equal(program.run(x=rows["x"][-n:])["y"], rows["y"][-n:])


def test_the_largest_quants_keep_their_signs():
    with PRODUCTS.load("extreme", "amx") as program:
        program.check(x=[np.resize(signs, 96) for signs in ([1], [-1], [1, 1, -1, -1]) * 3])


@pytest.mark.parametrize(("name", "step"), [("gated", 1.01 / 127), ("per-head", 0)])
def test_consumers_take_a_tall_block_in_parts(name, step):
    with PRODUCTS.load(name, "amx") as program:
        for n in (9, 75):
            program.check(n=n, step=step)


@pytest.mark.parametrize(("name", "count"), [("routed", 7), ("routed-bf16", 7), ("mapped", EXPERTS)])
def test_an_experts_rows_are_gathered(name, count):
    with PRODUCTS.load(name, "amx") as program:
        for experts in (*choices(21, count), *choices(71, count)):
            program.check(experts=experts)


def latent_attention(g, heads, width):
    paging = {
        name: g.input(name, ["m" if name == "pages" else "n"], "u32") for name in ("positions", "tables", "pages")
    }
    type = tensor(["cache_pages", 1, nn.PAGE, width], "bf16")
    rows = g.op(nn.CacheWriteOp, type, g.input("rows", ["n", 1, width]), g.op(nn.CacheOp, type), **paging)
    query = g.input("query", ["n", heads, width], "bf16")
    return g.op(nn.AttentionOp, ["n", heads, width], query, rows, rows, **paging, scale=0.1)


SHAPES = {"one-tile": (3, 48), "two-tiles": (19, 160), "two-blocks": (35, 32)}
ATTENTION = Suite({name: partial(latent_attention, heads=h, width=w) for name, (h, w) in SHAPES.items()})


@pytest.mark.parametrize("name", SHAPES)
def test_attention_reads_no_row_past_the_last(name):
    def paging(start, end):
        return {"positions": np.arange(start, end), "tables": np.zeros(end - start), "pages": [2, 0, 1]}

    with ATTENTION.load(name, "amx") as program:
        program.executable.grow_cache(3)
        program.run(rows=np.full((2 * nn.PAGE, 1, SHAPES[name][1]), np.nan), **paging(0, 2 * nn.PAGE))
        for start, end in ((0, 3), (3, 101), (101, 103)):
            program.check(2**-8, **paging(start, end))


def test_threads_and_chunks_keep_a_models_bits(tmp_path):
    """Each worker configures its own tiles."""
    path = write_gguf(tmp_path / "m.gguf", "v3", format="q4_k", num_hidden_layers=1, first_k_dense_replace=0)
    tokens = np.resize(tokens_for("v3"), 41).tolist()
    with vyrec.load(path, target="amx", threads=1) as alone, vyrec.load(path, target="amx", threads=3) as together:
        whole, sequence = together.sequence().feed(tokens, all_logits=True), alone.sequence()
        parts = [sequence.feed(tokens[start:end], all_logits=True) for start, end in pairwise((0, 1, 4, 23, 40, 41))]
    assert_array_equal(np.concatenate(parts), whole)


@pytest.mark.parametrize("is_granted", [False, True])
def test_a_cpu_has_amx_only_if_the_system_grants_it(monkeypatch, is_granted):
    cpu = NAMED_CPUS["amx"]
    monkeypatch.setattr(binding, "get_host_cpu_features", lambda: dict.fromkeys(cpu.features, True))
    monkeypatch.setattr(detection, "is_granted_tiles", lambda: is_granted)
    monkeypatch.setattr(device, "describe_cpu", lambda _: host.__wrapped__())
    assert host.__wrapped__() == (cpu if is_granted else NAMED_CPUS["avx512-vnni"])
    with nullcontext() if is_granted else pytest.raises(vyrec.Error, match="needs AMX, .* the system refuses"):
        device.CpuDevice.check_runs(cpu)
