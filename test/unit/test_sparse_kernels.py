"""The kernels of sparse attention and hyper-connections, against the reference."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.small_programs import Suite, tensor

from vyrec.dialects import nn
from vyrec.dialects.functions import gated
from vyrec.dialects.syntax import Real


def rng():
    return np.random.default_rng(0)


# Rows


def stream_logits(g, streams, parts):
    outputs = streams if parts == 1 else streams * (2 + streams)
    weights = g.weight([outputs, streams * 45]), g.weight([outputs]), g.weight([parts])
    return g.op(nn.StreamLogitsOp, ["n", outputs], g.input("x", ["n", streams * 45]), *weights, eps=0.01)


def connection(g, streams):
    x, logits = g.input("x", ["n", streams * 45]), g.input("logits", ["n", streams * (2 + streams)])
    joined = g.op(nn.JoinStreamsOp, ["n", 45], x, logits, eps=0.01)
    mixing = g.op(nn.SinkhornOp, ["n", streams * (1 + streams)], logits, iterations=4, eps=0.01)
    return {
        "mixed": g.op(nn.MixStreamsOp, ["n", streams * 45], x, joined, mixing),
        "repeated": g.op(nn.RepeatOp, ["n", streams * 45], joined),
    }


def partial_rope(g, gain=False, **settings):
    x, angles = g.input("x", ["n", 3, 45]), g.input("angles", ["n", 2, 18])
    return g.op(nn.RopeOp, ["n", 3, 45], x, angles, g.weight([45]) if gain else None, **settings)


def limited(g, fused):
    x = g.input("x", ["n", 46])
    gate, up = (g.op(nn.MatmulOp, ["n", 37], x, g.weight([37, 46])) for _ in range(2))
    return {"y": g.map(partial(gated, limit=Real(0.5)), ["n", 37], gate, up)} | ({} if fused else {"gate": gate})


ROWS = Suite(
    {
        "logits": partial(stream_logits, streams=3, parts=3),
        "last-logits": partial(stream_logits, streams=2, parts=1),
        "connection": partial(connection, streams=3),
        "one-stream": partial(connection, streams=1),
        "rope-normalised": partial(partial_rope, pairs="adjacent", eps=0.01, gain=True),
        "rope-back": partial(partial_rope, pairs="adjacent", back=True),
        "rope-leading": partial(partial_rope, pairs="halves", leading=True),
        "layer-norm": lambda g: g.op(
            nn.LayerNormOp, ["n", 77], g.input("x", ["n", 77]), g.weight([77]), g.weight([77]), eps=0.01
        ),
        "limited": partial(limited, fused=False),
        "limited-product": partial(limited, fused=True),
    }
)


@pytest.mark.parametrize("name", ROWS.builders)
def test_rows(target, name):
    with ROWS.load(name, target) as program:
        for n in (1, 19):
            program.check(n=n)


# Choices


def route(g, hashed):
    table = {"table": g.input("table", [9, 3], "u32"), "tokens": g.input("tokens", ["n"], "u32")} if hashed else {}
    types, logits = (tensor(["n", 3]), tensor(["n", 3], "u32")), g.input("logits", ["n", 37])
    weights, experts = g.op(nn.RouteOp, types, logits, **table, top_k=3, scoring="sqrt_softplus")
    return {"weights": weights, "experts": experts}


def top_k_indices(g, best):
    ranks, positions = g.input("ranks", ["n", 2500]), g.input("positions", ["n"], "u32")
    return g.op(nn.TopKIndicesOp, tensor(["n", best], "u32"), ranks, positions, ratio=3)


CHOICES = Suite(
    {"ranked": partial(route, hashed=False), "hashed": partial(route, hashed=True)}
    | {f"best-{best}": partial(top_k_indices, best=best) for best in (1, 75)}
)


def test_softplus_neither_overflows_nor_vanishes(target):
    logits = np.linspace(-80, 200, 9 * 37, dtype=np.float32).reshape(9, 37)
    table = rng().integers(0, 37, (9, 3))
    with CHOICES.load("hashed", target) as program:
        found = program.run(logits=logits, table=table, tokens=np.arange(9)[::-1])
    assert_array_equal(found["experts"], table[::-1])
    chosen = np.take_along_axis(logits.astype(np.float64), table[::-1], 1)
    assert_allclose(found["weights"], np.sqrt(np.logaddexp(0, chosen)), rtol=2e-5)


def test_routing_by_softplus(target):
    with CHOICES.load("ranked", target) as program:
        program.check(n=11)


COUNTS = np.array([0, 1, 2, 74, 75, 76, 129, 2049, 2500])
RANKS = {
    "normal": lambda shape: rng().normal(size=shape),
    "tied": lambda shape: rng().integers(-2, 3, shape) * rng().choice([-1.0, 1.0], shape),
    "equal": np.zeros,
    "every-magnitude": lambda shape: rng().choice([-1, 1], shape) * 2 ** rng().uniform(-120, 120, shape),
    "halving": lambda shape: np.resize(2.0 ** np.arange(120, -120, -1), shape),
}


@pytest.mark.parametrize("best", [1, 75])
def test_the_best_rows_are_chosen_and_ties_go_to_the_lower(target, best):
    with CHOICES.load(f"best-{best}", target) as program:
        for draw in RANKS.values():
            program.check(tolerance=0, ranks=draw((len(COUNTS), 2500)), positions=3 * COUNTS + 1)


def test_chosen_rows_are_distinct_and_seen_whatever_the_ranks(target):
    ranks = rng().choice([np.nan, np.inf, -np.inf], (1, 2500))
    with CHOICES.load("best-75", target) as program:
        (chosen,) = program.run(ranks=ranks, positions=[3 * 90 - 1])["y"]
    assert (np.diff(chosen.astype(int)) > 0).all() and chosen[-1] < 90


# Histories


class Sequences:
    """Two sequences, whose pages and slots are drawn out of order."""

    PAGES = 700

    def __init__(self):
        self.free = list(rng().permutation(self.PAGES))
        self.tables, self.sliding_caches = ([[], []] for _ in range(2))

    def extend(self, counts):
        inputs = {name: [] for name in ("positions", "tables", "pages", "places", "slots")}
        for count, table, sliding in zip(counts, self.tables, self.sliding_caches, strict=True):
            positions = np.arange(len(sliding), len(sliding) + count)
            sliding += (nn.PAGE * self.free.pop() for _ in positions)
            table += (self.free.pop() for _ in range(len(table) * nn.PAGE, len(sliding), nn.PAGE))
            inputs["positions"].extend(positions)
            inputs["tables"] += [len(inputs["pages"])] * count
            inputs["places"].extend(positions + len(inputs["slots"]))
            inputs["pages"] += table
            inputs["slots"] += sliding
        return inputs


def paging(g):
    sizes = {"positions": "n", "tables": "n", "pages": "page_entries", "places": "n", "slots": "trail_entries"}
    return {name: g.input(name, [size], "u32") for name, size in sizes.items()}


def only(inputs, *names):
    return {name: inputs[name] for name in names}


def sliding_cache(g, name, width, inputs, format="f32", sliding=(1, 69)):
    type = tensor(["cache_pages", 1, nn.PAGE, width], format)
    x, cache = g.input(name, ["n", 1, width]), g.op(nn.CacheOp, type, sliding=sliding)
    return g.op(nn.SlidingWriteOp, type, x, cache, **only(inputs, "places", "slots"))


def cached(g, name, width, inputs, format, ratio):
    type = tensor(["cache_pages", 1, nn.rows_in_page(ratio), width], format)
    x, cache = g.input(name, ["n", 1, width]), g.op(nn.CacheOp, type)
    return g.op(nn.CacheWriteOp, type, x, cache, **only(inputs, "positions", "tables", "pages"), ratio=ratio)


def pool(g, ratio, channels):
    inputs = paging(g)
    sides = [sliding_cache(g, name, channels, inputs, sliding=(ratio, ratio)) for name in ("values", "gates")]
    sliding = only(inputs, "positions", "places", "slots")
    return g.op(nn.PoolOp, ["n", 1, 37], *sides, g.weight([ratio, channels]), **sliding)


def attention(g, heads, width, ratio, format="f32", window=None, chosen=0, rope=0, turned=0, pool=1, block=1):
    inputs = paging(g)
    named = only(inputs, "positions")
    if window:
        named |= only(inputs, "places", "slots") | {"recent": sliding_cache(g, "recent", width, inputs, format)}
        named |= {"sinks": g.weight([heads])}
    if ratio:
        named |= only(inputs, "tables", "pages") | {"rows": cached(g, "rows", width, inputs, format, ratio)}
    if chosen:
        ranks, type = g.input("ranks", ["n", 400]), tensor(["n", chosen], "u32")
        named["chosen"] = g.op(nn.TopKIndicesOp, type, ranks, inputs["positions"], ratio=ratio * pool)
    if rope:
        named["rope_query"] = g.input("rope_query", ["n", heads, rope])
        named["rope_keys"] = cached(g, "rope_keys", rope, inputs, format, ratio)
    angles = g.input("angles", ["n", 2, turned]) if turned else None
    query, settings = g.input("query", ["n", heads, width]), {"window": window, "ratio": ratio or 1, "pool": pool}
    y = g.op(nn.SparseAttentionOp, ["n", heads, width], query, **named, **settings, block=block, scale=width**-0.5)
    return g.op(nn.RopeOp, y.type, y, angles, pairs="adjacent", back=True) if turned else y


def rank(g, heads, width, ratio, format):
    inputs = paging(g)
    query, weights = g.input("query", ["n", heads, width]), g.input("weights", ["n", heads])
    keys, where = cached(g, "keys", width, inputs, format, ratio), only(inputs, "positions", "tables", "pages")
    return g.op(nn.IndexerScoresOp, ["n", 400], query, weights, keys, **where, top_k=5, ratio=ratio)


HISTORIES = Suite(
    {
        "pool": partial(pool, ratio=70, channels=37),
        "pool-overlapping": partial(pool, ratio=3, channels=74),
        "window": partial(attention, heads=3, width=38, ratio=0, window=70, turned=10),
        "blocks-of-tokens": partial(attention, heads=3, width=21, ratio=0, window=12, block=5),
        "compressed": partial(attention, heads=11, width=37, ratio=70, window=5),
        "chosen-latents": partial(attention, heads=3, width=21, ratio=1, chosen=70, rope=6),
        "chosen-blocks": partial(attention, heads=3, width=21, ratio=1, chosen=22, pool=3),
    }
)
HALVES = Suite(
    {"chosen": partial(attention, heads=19, width=64, ratio=3, format="f16", window=70, chosen=9, turned=16)}
    | {"rank": partial(rank, heads=35, width=32, ratio=2, format="f16")}
    | {"rank-odd": partial(rank, heads=3, width=21, ratio=1, format="f32")},
)
STEPS = ((1, 2), (66, 1), (3, 0), (1, 1), (140, 70), (1, 1))
"""Tokens of two sequences."""


@pytest.mark.parametrize("name", HISTORIES.builders)
def test_histories(target, name):
    with HISTORIES.load(name, target) as program:
        program.executable.grow_cache(Sequences.PAGES)
        for inputs in map(Sequences().extend, STEPS):
            program.check(**inputs)


def test_attention_to_chosen_rows_of_float16(target):
    with HALVES.load("chosen", target) as program:
        program.executable.grow_cache(Sequences.PAGES)
        for inputs in map(Sequences().extend, STEPS):
            program.check(**inputs)


@pytest.mark.parametrize(("name", "ratio"), [("rank", 2), ("rank-odd", 1)])
def test_ranks(target, name, ratio):
    with HALVES.load(name, target) as program:
        program.executable.grow_cache(Sequences.PAGES)
        for inputs in map(Sequences().extend, STEPS):
            arguments = program.run(**inputs)
            found, seen = arguments.pop("y"), (arguments["positions"][:, None] + 1) // ratio
            ranked = (np.arange(400) < seen) & (seen > 5)
            expected = program.interpreter(**arguments)["y"]
            assert_allclose(found[ranked], expected[ranked], atol=0.1 if program.uses_matrices else 1e-4)
