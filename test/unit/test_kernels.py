"""Every kernel, dot product, format and loader, compiled for each target and held against the reference."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.blocks import dequantised
from support.small_programs import Suite, encoded, random_input, random_weight, tensor
from unit import test_sparse_kernels as sparse
from unit import test_v41_kernels as v41
from unit.test_recurrent_kernels import CHUNKED, RECURRENT

from vyrec import reference
from vyrec.dialects import exec, nn
from vyrec.dialects.functions import silu
from vyrec.dialects.text import show
from vyrec.formats.catalogue import FORMATS
from vyrec.kernels import KERNELS
from vyrec.reference.numbers import steps_of, write_floats

ROW_COUNTS = (*range(1, 15), 23, 25)
"""Around every height of a tile, and its multiples."""
COMMON_FORMATS = ("f32", "f16", "bf16", "q8_0", "q4_0", "q5_0", "q4_k", "q6_k")
"""The others are in test_format_kernels.py."""
QUANTISED = [name for name in COMMON_FORMATS if FORMATS[name].is_quantised]
STEPS = {"f32": 0, "f16": 2**-10, "bf16": 2**-7, "a8_16": 1.01 / 127, "a8_32": 1.01 / 127, "a8_pairs": 2.02 / 127}
"""The largest gap between neighbouring values of a format, relative to the largest value."""


def rng():
    return np.random.default_rng(0)


def odd_depth(format):
    """Three blocks, or an even number that fills no vector."""
    return 3 * FORMATS[format].weights if FORMATS[format].is_quantised else 46


def widened(g, value):
    return g.op(nn.ConvertOp, list(nn.shape_of(value)), value) if nn.format_of(value).is_quantised else value


# Rows


def add(g):
    return g.op(nn.AddOp, ["n", 45], g.input("x", ["n", 45]), g.input("branch", ["n", 45]), scale=0.75)


def swiglu(g, width=45, format="f32"):
    sides = (g.input(name, ["n", 3, width]) for name in ("gate", "up"))
    return widened(g, g.map(lambda gate, up: silu(gate) * up, tensor(["n", 3, width], format), *sides))


def rms_norm(g, width, gain=True, format="f32"):
    x, gain = g.input("x", ["n", width]), g.weight([width]) if gain else None
    return widened(g, g.op(nn.RmsNormOp, tensor(["n", width], format), x, gain, eps=0.01))


def combine(g, residual):
    operands = g.input("outputs", ["n", 3, 45]), g.input("weights", ["n", 3])
    mixed = g.op(nn.CombineOp, ["n", 45], *operands)
    return g.op(nn.AddOp, ["n", 45], g.input("x", ["n", 45]), mixed, scale=0.5) if residual else mixed


def rope(g, pairs, width):
    x, angles = g.input("x", ["n", 3, width]), g.input("angles", ["n", 2, width])
    return g.op(nn.RopeOp, ["n", 3, width], x, angles, pairs=pairs)


def strided_copy(g):
    part = g.op(nn.SliceOp, ["n", 5, 19], g.input("x", ["n", 5, 23]), start=3)
    return g.op(nn.TransposeOp, ["n", 19, 5], part, axes=[0, 2, 1])


ROWS = Suite(
    {
        "add": add,
        "swiglu": swiglu,
        "swiglu-a8_32": partial(swiglu, width=96, format="a8_32"),
        "norm-of-one": partial(rms_norm, width=1, gain=False),
        "norm": partial(rms_norm, width=77),
        "norm-bf16": partial(rms_norm, width=77, format="bf16"),
        "norm-a8_16": partial(rms_norm, width=96, format="a8_16"),
        "combine": partial(combine, residual=False),
        "combine-residual": partial(combine, residual=True),
        **{f"rope-{p}{w}": partial(rope, pairs=p, width=w) for p in ("adjacent", "halves") for w in (2, 38)},
        "strided-copy": strided_copy,
    }
)


def step_of(name):
    """A program that rounds its result ends its name with the format."""
    return STEPS.get(name.rpartition("-")[2], 0)


@pytest.mark.parametrize("name", ROWS.builders)
def test_row_kernels(target, name):
    with ROWS.load(name, target) as program:
        for n in (1, 11):
            program.check(n=n, step=step_of(name))


# Numbers


def convert(g, format, width=45):
    return widened(g, g.op(nn.ConvertOp, tensor(["n", width], format), g.input("x", ["n", width])))


def take_rows(g):
    return g.op(nn.TakeRowsOp, ["m", 45], g.input("x", ["n", 45]), g.input("rows", ["m"], "u32"))


def rope_angles(g, pairs, divided):
    positions, frequencies = g.input("positions", ["n"], "u32"), g.input("frequencies", [19])
    divisors = g.input("divisors", [19]) if divided else None
    return g.op(nn.RopeAnglesOp, ["n", 2, 38], positions, frequencies, divisors, pairs=pairs, magnitude=1.25)


NUMBERS = Suite(
    {
        **{format: partial(convert, format=format) for format in ("f16", "bf16")},
        **{format: partial(convert, format=format, width=96) for format in ("a8_16", "a8_32", "a8_pairs")},
        "a8_16-tail": partial(convert, format="a8_16", width=48),
        "take_rows": take_rows,
        "adjacent": partial(rope_angles, pairs="adjacent", divided=True),
        "halves": partial(rope_angles, pairs="halves", divided=False),
        "swiglu": swiglu,
    }
)


def test_take_rows(target):
    with NUMBERS.load("take_rows", target) as program:
        found = program.run(n=9, rows=[8, 0, 3, 3])
    assert_array_equal(found["y"], found["x"][[8, 0, 3, 3]])


@pytest.mark.parametrize(("format", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_halves_round_to_nearest_even_and_only_f16_saturates(target, format, dtype):
    ties = [1 + n * 2.0**-bits for bits in (8, 11) for n in (1, 3)]
    special = [0, 6e-8, 3e-8, 1e-40, 65504, 65519, 65520, 1e9, 3.4e38, np.inf, np.nan, *ties]
    x = (rng().normal(size=(40, 45)) * 10 ** rng().uniform(-9, 6, (40, 45))).astype(np.float32)
    x[0, : 2 * len(special)] = [*special, *np.negative(special)]
    x[1].view(np.uint32)[0] = 0x7FFFFFFF  # Rounding this NaN as a number would carry into the sign.
    with NUMBERS.load(format, target) as program:
        found = program.run(x=x)["y"]
    expected = (x.clip(-65504, 65504) if format == "f16" else x).astype(dtype)
    assert_array_equal(found.astype(np.float32), expected.astype(np.float32))


@pytest.mark.parametrize("format", ["a8_16", "a8_32", "a8_pairs"])
def test_activations_round_at_every_magnitude(target, format):
    x = random_input(rng(), (6, 96)) * np.float32([[0], [1e-38], [1e-30], [1e-3], [1], [1e30]])
    with NUMBERS.load(format, target) as program:
        found = program.run(x=x)["y"]
    expected = reference.round_to(FORMATS[format], x.astype(np.float64))
    assert_allclose(found, expected, rtol=1e-6, atol=1e-35)


def test_no_pair_of_activations_can_saturate_maddubs():
    values = rng().standard_cauchy((500, 32)) + rng().normal(0, 20, (500, 1))
    steps = steps_of(FORMATS["a8_pairs"], values)
    quants = np.rint(values / steps)
    assert np.abs(quants).max() <= 127 and np.abs(quants.reshape(-1, 2).sum(1)).max() in (127, 128)


def test_activations_may_end_inside_a_block(target):
    with NUMBERS.load("a8_16-tail", target) as program:
        program.check(n=3)


@pytest.mark.parametrize("pairs", ["adjacent", "halves"])
def test_sine_and_cosine_are_exact_to_the_longest_context(target, pairs):
    near_zeros = np.rint(np.pi / 2 * rng().integers(1, 127_000, 500))
    positions = [*range(200), *rng().integers(0, 200_000, 1000), *near_zeros, 200_000]
    speeds = {"frequencies": 1e4 ** -np.linspace(0, 1, 19), "divisors": np.linspace(1, 8, 19)}
    with NUMBERS.load(pairs, target) as program:
        program.check(2e-7, positions=positions, **speeds)


def test_exp_is_exact_over_its_range_and_saturates_beyond(target):
    """`silu(x)` is `x * exp(x)` far below zero, so its relative error is that of `exp`."""
    gate = np.linspace(-86, 100, 100 * 3 * 45, dtype=np.float32).reshape(100, 3, 45)
    gate[0, 0, :8] = [-88, -89, -104, -1e4, -1e30, 1e4, 1e30, 0]
    with NUMBERS.load("swiglu", target) as program:
        found = program.run(gate=gate, up=np.ones_like(gate))["y"]
    wide = gate.astype(np.float64)
    assert_allclose(found, wide * np.exp(-np.logaddexp(0, -wide)), rtol=3e-7, atol=1e-36)


# Matrix products


def dense(g, format, depth=None, outputs=37, **weight):
    depth = depth or odd_depth(format)
    return g.op(nn.MatmulOp, ["n", outputs], g.input("x", ["n", depth]), g.weight([outputs, depth], format, **weight))


def extreme_codes(format):
    """Rows of one repeated byte, so that every code is its field's lowest or highest, with tame scales."""
    layout = FORMATS[format]
    blocks = np.empty((37, 3, layout.size), np.uint8)
    blocks[:] = np.resize([0xFF, 0x00, 0x80, 0x7F], (37, 1, 1))
    for field in (field for field in layout.fields.values() if not field.is_integer):
        write_floats(blocks.reshape(-1, layout.size), field, np.full((1, field.count), 2**-6))
    return blocks


def gated(g, format, outputs, result="f32"):
    x, shape = g.input("x", ["n", 64]), ["n", outputs]
    products = (g.op(nn.MatmulOp, shape, x, g.weight([outputs, 64], format)) for _ in range(2))
    gate, up = (g.map(lambda y, bias: y + bias, shape, y, g.weight([outputs])) for y in products)
    y = g.map(lambda gate, up: silu(gate) * up * 0.5, tensor(shape, result), gate, up)
    return g.op(nn.AddOp, shape, g.input("residual", shape), y) if result == "f32" else widened(g, y)


def per_head(g, format):
    return g.op(nn.MatmulOp, ["n", 3, 19], g.input("x", ["n", 3, 32]), g.weight([3, 19, 32], format))


def against_input(g, depth, transposed=False):
    weight = g.input("w", [depth, 37] if transposed else [37, depth])
    weight = g.op(nn.TransposeOp, [37, depth], weight, axes=[1, 0]) if transposed else weight
    return g.op(nn.MatmulOp, ["n", 37], g.input("x", ["n", depth]), weight)


def routed(g, format, shared_input):
    x = g.input("x", ["n", 32] if shared_input else ["n", 3, 32])
    order, runs = sort_by_expert(g, 7).values()
    return g.op(nn.MatmulOp, ["n", 3, 19], x, g.weight([7, 19, 32], format), order=order, runs=runs)


def sort_by_expert(g, count, **settings):
    types = tensor(["n", 3], "u32"), tensor([count, 3], "u32")
    order, runs = g.op(nn.SortByExpertOp, types, g.input("experts", ["n", 3], "u32"), **settings)
    return {"order": order, "runs": runs}


def split_and_combine(g):
    ranks = g.op(nn.ConstantOp, [19], values=tuple(float(7 * expert % 19) for expert in range(19)))
    split = g.op(nn.SplitExpertsOp, (tensor(["n", 3], "u32"),) * 3, g.input("experts", ["n", 3], "u32"), ranks, hot=5)
    outputs, others = (g.input(name, ["n", 3, 45]) for name in ("outputs", "others"))
    y = g.op(nn.CombineSplitOp, ["n", 45], outputs, others, split[0], g.input("weights", ["n", 3]), hot=5)
    return {"ranks": split[0], "cold": split[1], "on_host": split[2], "y": y}


EACH_FORMAT = {format: partial(dense, format=format) for format in COMMON_FORMATS}
FAST = Suite(
    EACH_FORMAT
    | {f"extreme-{format}": partial(dense, format=format, data=extreme_codes(format)) for format in QUANTISED}
    | {"routed": partial(routed, format="q4_0", shared_input=True)}
    | {"routed-slots": partial(routed, format="f16", shared_input=False)},
    precision="fast",
)
EXACT = Suite(EACH_FORMAT, precision="exact")
IN_PLACE = Suite(EACH_FORMAT, precision="fast", without=["choose-layouts"])
FORMS = Suite(
    {
        "gated": partial(gated, format="f16", outputs=37),
        "gated-a8_32": partial(gated, format="q4_0", outputs=96, result="a8_32"),
        "gated-bf16": partial(gated, format="bf16", outputs=37, result="bf16"),
        "per-head": partial(per_head, format="q4_0"),
        "one-by-one": partial(dense, format="f32", depth=1, outputs=1),
        "odd-pairs": partial(dense, format="bf16", depth=45, outputs=64),
        "narrow-panels": partial(dense, format="f32", panels=[4, 8]),
        "wide-panels": partial(dense, format="q4_0", panels=[64, 16]),
        "along": partial(against_input, depth=45),
        "along-short": partial(against_input, depth=3),
        "across-masked": partial(against_input, depth=45, transposed=True),
    },
    precision="fast",
)


@pytest.mark.parametrize("format", COMMON_FORMATS)
@pytest.mark.parametrize("suite", [FAST, EXACT, IN_PLACE], ids=["fast", "exact", "without-panels"])
def test_matmul_reads_each_format(target, suite, format):
    with suite.load(format, target) as program:
        rows = program.check(n=250)
        for n in ROW_COUNTS:
            assert_array_equal(program.run(x=rows["x"][:n])["y"], rows["y"][:n])


@pytest.mark.parametrize("format", QUANTISED)
def test_integer_dots_do_not_saturate(target, format):
    signs = [[1], [-1], [1, -1], [1, 1, -1, -1], [1] * 16 + [-1] * 16]
    with FAST.load(f"extreme-{format}", target) as program:
        program.check(x=[np.resize(pattern, odd_depth(format)) for pattern in signs])


@pytest.mark.parametrize("name", FORMS.builders)
def test_matmul_forms(target, name):
    with FORMS.load(name, target) as program:
        for n in ROW_COUNTS:
            program.check(n=n, step=step_of(name))


def test_rows_that_fill_several_tasks(target):
    with FAST.load("q4_k", target) as program:
        program.check(n=1100)


@pytest.mark.parametrize("format", ["q8_0", "q4_0"])
def test_vanishing_activations_do_not_spoil_a_product(target, format):
    x = random_input(rng(), (2, odd_depth(format)))
    x[0, :32], x[1, 32:64] = 1e-37, 0
    with FAST.load(format, target) as program:
        program.check(x=x)


def choices(tokens, count):
    """Each token's experts: at random, then the same for all."""
    yield rng().random((tokens, count)).argsort()[:, :3]
    yield np.tile([count - 1, 0, 2], (tokens, 1))


@pytest.mark.parametrize("name", ["routed", "routed-slots"])
def test_routed_matmul(target, name):
    with FAST.load(name, target) as program:
        for n in ROW_COUNTS:
            for experts in choices(n, 7):
                program.check(experts=experts)


# Experts


def route(g, count, top_k, biased=False, scaled=False, **rule):
    rule["expert_scales"] = g.input("expert_scales", [count]) if scaled else None
    logits, bias = g.input("logits", ["n", count]), g.input("bias", [count]) if biased else None
    types = tensor(["n", top_k]), tensor(["n", top_k], "u32")
    return dict(zip(("weights", "experts"), g.op(nn.RouteOp, types, logits, bias, top_k=top_k, **rule), strict=True))


V3 = {"scoring": "sigmoid", "biased": True, "normalise": True, "scale": 2.5}
RULES = {
    "softmax": {"count": 7, "top_k": 3},
    "softmax-of-all": {"count": 19, "top_k": 19, "normalise": True},
    "scaled-experts": {"count": 37, "top_k": 5, "normalise": True, "scaled": True},
    "one-expert": {"count": 1, "top_k": 1},
    "sigmoid": {"count": 37, "top_k": 5, "scoring": "sigmoid"},
    "groups-by-best": {"count": 35, "top_k": 6, "groups": 5, "kept_groups": 2, "scale": 16.0},
    "biased": {"count": 37, "top_k": 5, **V3},
    "groups-by-two": {"count": 40, "top_k": 4, "groups": 4, "kept_groups": 1, "group_top": 2, **V3},
}
EXPERTS = Suite(
    {name: partial(route, **rule) for name, rule in RULES.items()}
    | {"sort": partial(sort_by_expert, count=19), "sort-slices": partial(sort_by_expert, count=20, period=5)}
    | {"split": split_and_combine}
)


@pytest.mark.parametrize("name", RULES)
def test_routing_rules_break_ties_to_the_lower_index(target, name):
    count = RULES[name]["count"]
    with EXPERTS.load(name, target) as program:
        program.check(n=50, bias=rng().uniform(-3, -2, count))  # A dropped group must not win with a rank of zero.
        program.check(logits=rng().integers(-1, 2, (50, count)), bias=np.resize([0, 0, 0.125], count))
        program.check(logits=np.zeros((1, count)), bias=np.zeros(count))


@pytest.mark.parametrize("name", RULES)
def test_routing_chooses_distinct_experts_from_any_logits(target, name):
    count = RULES[name]["count"]
    logits = [np.resize(row, count) for row in ([np.nan], [-np.inf], [np.inf], [1, np.nan], [-1e30, 1e30, -np.inf])]
    with EXPERTS.load(name, target) as program:
        for experts in program.run(logits=logits)["experts"]:
            assert len(set(experts)) == len(experts) and experts.max() < count


def filled(runs):
    return [(expert, start, end) for expert, start, end in runs.tolist() if start != end]


@pytest.mark.parametrize("tokens", [1, 2, 6, 7, 50, 1500])
def test_sort_gives_each_expert_one_run(target, tokens):
    with EXPERTS.load("sort", target) as program:
        for experts in (*choices(tokens, 19), *choices(tokens, 38)):  # The upper half is absent.
            found, expected = program.run(experts=experts), program.interpreter(experts=experts)
            present = (experts < 19).sum()
            assert_array_equal(found["order"].ravel()[:present], expected["order"].ravel()[:present])
            runs = found["runs"][: experts.size]
            assert sorted(filled(runs)) == filled(expected["runs"]) and runs[:, 0].max() < 19


def test_sort_for_slices_keeps_each_run_at_its_expert(target):
    with EXPERTS.load("sort-slices", target) as program:
        for experts in (*choices(2, 38), *choices(50, 38)):
            assert_array_equal(program.run(experts=experts)["runs"], program.interpreter(experts=experts)["runs"])


def test_hot_experts_are_split_off_and_combined(target):
    with EXPERTS.load("split", target) as program:
        for experts in choices(9, 19):
            program.check(experts=experts)


# Attention


def plain_attention(g, heads, shared, width, value_width, rope_width=0):
    operands = {"query": ["n", heads, width], "keys": ["m", shared, width], "values": ["m", shared, value_width]}
    if rope_width:
        operands |= {"rope_query": ["n", heads, rope_width], "rope_keys": ["m", shared, rope_width]}
    inputs = {name: g.input(name, shape) for name, shape in operands.items()}
    return g.op(nn.AttentionOp, ["n", heads, value_width], **inputs, scale=0.3)


def paged_attention(g, heads, shared, width, cache, pairs, result="f32", parts=None):
    paging = {
        name: g.input(name, ["m" if name == "pages" else "n"], "u32") for name in ("positions", "tables", "pages")
    }
    type = tensor(["cache_pages", shared, nn.PAGE, width], cache)

    def written(name, **rotation):
        rows = g.input(name, ["n", shared, width])
        rows = g.op(nn.RopeOp, ["n", shared, width], rows, **rotation) if rotation else rows
        return g.op(nn.CacheWriteOp, type, rows, g.op(nn.CacheOp, type), **paging)

    keys, values = written("keys", angles=g.input("angles", ["n", 2, width]), pairs=pairs), written("values")
    query, out = g.input("query", ["n", heads, width]), tensor(["n", heads, width], result)
    if parts:
        types = tensor(["n", heads, parts, width]), tensor(["n", heads, 2, parts])
        each = g.op(nn.AttentionSplitsOp, types, query, keys, values, **paging, scale=0.3)
        return widened(g, g.op(nn.MergeSplitsOp, out, *each, paging["positions"]))
    return widened(g, g.op(nn.AttentionOp, out, query, keys, values, **paging, scale=0.3))


PLAIN = {
    "one-head": partial(plain_attention, heads=1, shared=1, width=3, value_width=1),
    "grouped": partial(plain_attention, heads=6, shared=2, width=21, value_width=37),
    "latent": partial(plain_attention, heads=11, shared=1, width=32, value_width=64, rope_width=6),
}
PAGED = {
    "paged": partial(paged_attention, heads=6, shared=2, width=10, cache="f32", pairs="halves"),
    "paged-half": partial(paged_attention, heads=3, shared=3, width=38, cache="f16", pairs="adjacent"),
    "paged-a8_32": partial(paged_attention, heads=11, shared=1, width=32, cache="f16", pairs="halves", result="a8_32"),
    # The histories have from one to three pages, so a part has none, one or two.
    "two-parts": partial(paged_attention, heads=6, shared=2, width=10, cache="f32", pairs="halves", parts=2),
    "five-parts": partial(paged_attention, heads=3, shared=1, width=32, cache="f16", pairs="halves", parts=5),
}
ATTENTION = Suite(PLAIN | PAGED)


@pytest.mark.parametrize("name", PLAIN)
def test_attention_around_the_ends_of_pages(target, name):
    with ATTENTION.load(name, target) as program:
        for n, m in [(1, 1), (18, 18), (3, 65), (1, 128), (5, 131)]:
            program.check(n=n, m=m)


def test_attention_survives_scores_beyond_the_range_of_exp(target):
    with ATTENTION.load("one-head", target) as program:
        for scores in (np.linspace(-900, 900, 150), np.linspace(900, -900, 150), np.full(150, -5000)):
            program.check(2e-4, query=np.ones((9, 1, 3)), keys=np.tile(scores[:, None, None], 3))


@pytest.mark.parametrize("name", PAGED)
def test_attention_follows_each_sequence_through_its_pages(target, name):
    pages, tables = [4, 0, 2, 3, 1], [0, 3]
    with ATTENTION.load(name, target) as program:
        program.executable.grow_cache(len(pages))
        for steps in ([range(63), range(2)], [range(63, 130), range(2, 65)], [[130], [65]]):
            positions, count = np.concatenate(steps), sum(map(len, steps))
            # These rotate without error, so the cache rounds the same values as the reference.
            angles = rng().integers(-1, 2, (count, 2, PAGED[name].keywords["width"])) / 8
            keys = rng().integers(-999, 999, (count, PAGED[name].keywords["shared"], angles.shape[2])) / 64
            paging = {"positions": positions, "tables": np.repeat(tables, list(map(len, steps))), "pages": pages}
            program.check(step=step_of(name), angles=angles, keys=keys, **paging)


def latents_in_bf16(g, width):
    paging = {
        name: g.input(name, ["m" if name == "pages" else "n"], "u32") for name in ("positions", "tables", "pages")
    }
    type = tensor(["cache_pages", 1, nn.PAGE, width], "bf16")
    rows = g.op(nn.CacheWriteOp, type, g.input("rows", ["n", 1, width]), g.op(nn.CacheOp, type), **paging)
    query = g.input("query", ["n", 11, width], "bf16")
    return g.op(nn.AttentionOp, ["n", 11, width], query, rows, rows, **paging, scale=0.1)


LATENTS = Suite({str(width): partial(latents_in_bf16, width=width) for width in (64, 37)})


@pytest.mark.parametrize("width", LATENTS.builders)
def test_attention_in_bf16_reads_no_row_past_an_odd_last_one(target, width):
    def paging(start, end):
        return {"positions": np.arange(start, end), "tables": np.zeros(end - start), "pages": [5, 0, 1, 2, 3, 4]}

    with LATENTS.load(width, target) as program:
        program.executable.grow_cache(6)
        program.run(rows=np.full((6 * nn.PAGE, 1, int(width)), np.nan), **paging(0, 6 * nn.PAGE))
        for start, end in ((0, 3), (3, 301), (301, 303)):
            program.check(2**-8, **paging(start, end))


def normalised_latents(g, width):
    """Beside quantised weights, as MLA has them."""
    paging = {
        name: g.input(name, ["m" if name == "pages" else "n"], "u32") for name in ("positions", "tables", "pages")
    }
    type, shape = tensor(["cache_pages", 1, nn.PAGE, width], "f16"), ["n", 7, width]
    rows = g.op(nn.RmsNormOp, ["n", 1, width], g.input("rows", ["n", 1, width]), g.weight([width]), eps=1e-6)
    rows = g.op(nn.CacheWriteOp, type, rows, g.op(nn.CacheOp, type), **paging)
    query = g.op(nn.MatmulOp, shape, g.input("x", ["n", 7, 32]), g.weight([7, width, 32], "q4_0"))
    return g.op(nn.AttentionOp, shape, query, rows, rows, **paging, scale=2.0)


NORMALISED = Suite({str(width): partial(normalised_latents, width=width) for width in (96, 992)}, precision="fast")


@pytest.mark.parametrize("width", NORMALISED.builders)
def test_attention_in_fixed_point_overflows_nowhere(width):
    """Also where a row is one value, and a whole page of such rows weighs the same."""
    paging = {"positions": np.arange(67), "tables": np.zeros(67), "pages": [1, 0]}
    spikes = np.zeros((67, 1, int(width)))
    spikes[..., 5] = -3
    with NORMALISED.load(width, "avx2") as program:
        assert "fixed16" in show(program.interpreter.program)
        program.executable.grow_cache(2)
        for given in ({}, {"rows": spikes}, {"x": np.zeros((67, 7, 32))}):
            program.check(1e-3, **given, **paging)


# Loaders


def read_back(g, shape, format, **weight):
    """An embedding gives a weight's values as they are. With panels it is one that is tied to a matmul."""
    return g.op(nn.EmbedOp, ["n", shape[1]], g.weight(shape, format, **weight), g.input("tokens", ["n"], "u32"))


def loaded_values(suite, name, target):
    with suite.load(name, target) as program:
        return program.run(tokens=np.arange(37))["y"]


def decoded(data, format):
    rows = np.ascontiguousarray(data).view(np.uint8).reshape(-1, FORMATS[format].size)
    return dequantised(rows, format).ravel()


STORED = {format: random_weight(rng(), [37, odd_depth(format)], format) for format in COMMON_FORMATS}
LAYOUTS = {"rows": [], "panels": [32, 4]}
COPIES = Suite(
    {
        f"{format}-{layout}": partial(read_back, shape=[37, odd_depth(format)], format=format, data=data, panels=panels)
        for format, data in STORED.items()
        for layout, panels in LAYOUTS.items()
    }
)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("format", COMMON_FORMATS)
def test_loading_keeps_every_value(target, format, layout):
    assert_array_equal(loaded_values(COPIES, f"{format}-{layout}", target).ravel(), decoded(STORED[format], format))


def hard_to_quantise():
    values = rng().normal(size=(37, 256))
    values[0] = 0
    values[1] = np.resize([2, -2, 1], 256)  # The first of two extremes sets the sign of a Q4_0 scale.
    values[2] = np.resize([127, *np.arange(-15, 16) + 0.5], 256)  # Ties of Q8_0.
    values[3] = np.resize([-8, *np.arange(-15, 16) / 2], 256)  # Ties of Q4_0.
    values[4] *= 1e-5  # The scale is a subnormal f16.
    values[5] *= 1e4
    return values


ORIGINALS = {format: encoded(hard_to_quantise(), format) for format in ("f32", "bf16")}
ORIGINALS["q6_k"] = random_weight(rng(), [37, 256], "q6_k")
SOURCES = {
    f"{format}-{layout}": partial(
        read_back, shape=[37, 256], format=format, data=ORIGINALS[format], panels=LAYOUTS[layout]
    )
    for format, layout in [("f32", "rows"), ("bf16", "panels"), ("q6_k", "rows")]
}
CONVERSIONS = {format: Suite(SOURCES, weights=format) for format in ("q8_0", "q4_0", "bf16")}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("format", CONVERSIONS)
def test_conversions_round_as_gguf_does(target, format, source):
    stored = source.partition("-")[0]
    expected = decoded(encoded(decoded(ORIGINALS[stored], stored), format), format)
    assert_array_equal(loaded_values(CONVERSIONS[format], source, target).ravel(), expected)


def cut(g, format, shape, stored_shape, **cut):
    x = g.input("x", ["n", *shape[:-2], shape[-1]])
    return g.op(nn.MatmulOp, ["n", *shape[:-1]], x, g.weight(shape, format, stored_shape=stored_shape, **cut))


def scaled_embedding(g):
    return g.op(nn.EmbedOp, ["n", 45], g.weight([37, 45], "f16"), g.input("tokens", ["n"], "u32"), scale=12.0)


TURNED = {"first_row": 3, "transposed": True}
CUTS = Suite(
    {
        "rows": partial(cut, format="f16", shape=[19, 45], stored_shape=[30, 45], first_row=7),
        "transposed": partial(cut, format="f32", shape=[37, 19], stored_shape=[22, 37], **TURNED),
        "transposed-pairs": partial(cut, format="bf16", shape=[2, 37, 6], stored_shape=[20, 37], row_step=9, **TURNED),
        "requantised": partial(cut, format="q8_0", shape=[2, 96, 32], stored_shape=[80, 96], row_step=40, **TURNED),
        "embedding": scaled_embedding,
    }
)


@pytest.mark.parametrize("name", CUTS.builders)
def test_weights_are_cut_and_transposed(target, name):
    with CUTS.load(name, target) as program:
        program.check(n=5, tokens=[36, 0, 7, 7, 19])


def candidates(g, width, block, best):
    x = g.input("x", ["n", width])
    maxima = g.op(nn.BlockMaximaOp, ["n", -(-width // block)], x, block=block)
    blocks = g.op(nn.BestBlocksOp, tensor(["n", best], "u32"), maxima)
    values, places = g.op(nn.BestValuesOp, (tensor(["n", best]), tensor(["n", best], "u32")), x, blocks, block=block)
    return {"maxima": maxima, "values": values, "places": places}


CANDIDATE_SIZES = {"wide": (5003, 128, 16), "odd": (201, 5, 41)}
CANDIDATES = Suite({name: partial(candidates, width=w, block=b, best=k) for name, (w, b, k) in CANDIDATE_SIZES.items()})


@pytest.mark.parametrize("name", CANDIDATE_SIZES)
def test_candidates_are_those_of_a_stable_sort_and_show_what_is_not_finite(target, name):
    width, _, best = CANDIDATE_SIZES[name]
    x = rng().normal(size=(8, width)).astype(np.float32)
    x[1], x[2], x[3], x[4] = x[1].round(), -3.4e38, np.arange(width), x[4] + 9 * (np.arange(width) % best == 3)
    x[5, -1], x[6, 0], x[7, 77] = np.nan, -np.inf, np.inf
    ranked = np.where(np.isfinite(x), x, np.inf)
    places = np.argsort(-ranked, axis=1, kind="stable")[:, :best]
    with CANDIDATES.load(name, target) as program:
        found, expected = program.run(x=x), program.interpreter(x=x)
    assert_array_equal(found["places"], places)
    assert_array_equal(found["values"], np.take_along_axis(ranked, places, 1))
    for output, values in expected.items():
        assert_array_equal(found[output], values)


def test_no_kernel_is_left_out():
    suites = [CANDIDATES, ROWS, NUMBERS, FAST, EXPERTS, ATTENTION, COPIES, RECURRENT, CHUNKED, v41.SUITE]
    suites += [sparse.ROWS, sparse.CHOICES, sparse.HISTORIES, sparse.HALVES, SIDE_BY_SIDE]
    elsewhere = {exec.PackOp, exec.RepackOp, nn.TakeColumnsOp, nn.HashNgramsOp, exec.FetchOp, exec.FetchRowsOp}
    elsewhere |= {nn.ExpandLatentsOp, nn.TransposeWeightOp, nn.UnpackPagesOp}  # gpu/test_attention_forms.py
    assert {type(op) for suite in suites for op in suite.built[0].walk()} >= KERNELS.keys() - elsewhere


def side_by_side(g):
    x, rows, ids = g.input("x", ["n", 45]), g.input("rows", ["m"], "u32"), g.input("ids", ["n", 3], "u32")
    parts = [g.op(nn.TakeRowsOp, ["m", 45], x, rows, back=back) for back in (0, 2)]
    numbers = g.op(nn.ConcatOp, ["m", 97], [parts[0], g.op(nn.SliceOp, ["m", 7], parts[0], start=3), parts[1]])
    return {"numbers": numbers, "indices": g.op(nn.ConcatOp, tensor(["n", 6], "u32"), [ids, ids])}


SIDE_BY_SIDE = Suite({"concat": side_by_side})


def test_rows_are_taken_from_further_back_and_joined(target):
    x, ids = rng().normal(size=(6, 45)).astype(np.float32), np.uint32(2**31 + np.arange(18).reshape(6, 3))
    with SIDE_BY_SIDE.load("concat", target) as program:
        found = program.check(x=x, rows=[0, 1, 5], ids=ids)
    assert_array_equal(found["numbers"], np.hstack([x[[0, 1, 5]], x[[0, 1, 5], 3:10], x[[0, 0, 3]]]))
    assert_array_equal(found["indices"], np.hstack([ids, ids]))
