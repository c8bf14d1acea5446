"""The reference interpreter: its caches, its roundings, and primitives against the layers that they make up."""

import math

import numpy as np
import pytest
from support import write_gguf, write_hub
from support.logits import TOKENS, assert_close, reference_logits

from vyrec.dialects import nn
from vyrec.dialects.functions import silu
from vyrec.dialects.graph import Graph
from vyrec.errors import CheckpointError, InputError
from vyrec.formats.catalogue import ACTIVATIONS, F16, F32, Q4_0, U32
from vyrec.formats.sources import open_checkpoint
from vyrec.models import build_model
from vyrec.reference import Interpreter, round_to
from vyrec.reference.ops import IMPLEMENTATIONS


def tensor(*shape, format=F32):
    return nn.Tensor.of(shape, format)


class Bench(Graph):
    """A program that remembers the arrays for its inputs."""

    def __init__(self):
        super().__init__("bench", {})
        self.arrays, self.rng = {}, np.random.default_rng(0)

    def given(self, array):
        name, array = f"input{len(self.arrays)}", np.asarray(array)
        self.arrays[name] = array
        return self.input(name, tensor(*array.shape, format=U32 if array.dtype.kind == "i" else F32))

    def random(self, *shape):
        return self.given(self.rng.standard_normal(shape))

    def add_several(self, kind, results, **named):
        self.block.add_op(op := kind.of([results[name] for name, _ in kind.get_irdl_definition().results], **named))
        return op

    def map(self, function, *inputs):
        self.block.add_op(op := nn.MapOp.applying(function, inputs[0].type, *inputs))
        return op.result

    def run(self, *outputs, checkpoint=None):
        program = self.finish(**{f"output{n}": value for n, value in enumerate(outputs)})
        program.verify()
        return list(Interpreter(program, checkpoint)(**self.arrays).values())


def test_every_op_has_a_meaning():
    assert set(nn.NN.operations) - set(IMPLEMENTATIONS) == {nn.ProgramOp, nn.OutputOp, nn.WeightOp, nn.YieldOp}


@pytest.mark.parametrize("variant", ["llama", "v3", "v3.2", "v4"])
def test_sequences_share_steps_and_scattered_pages(tmp_path, variant):
    checkpoint = open_checkpoint(write_hub(tmp_path, variant))
    step = Interpreter(build_model(checkpoint).programs[0], checkpoint)
    sequences, pages = np.array([TOKENS, TOKENS[::-1]]), [3, 0, 1, 4]
    for start, end in ((0, 1), (1, 62), (62, 71)):
        count = end - start
        # Each sequence's slots follow the other's, in no order.
        sliding_caches = {name: np.random.default_rng(0).permutation(142) * 37 for name in step.program.inputs.data[6:]}
        if sliding_caches:
            sliding_caches["places"] = np.r_[start:end, 71 + start : 71 + end]
        last = step(
            **sliding_caches,
            tokens=sequences[:, start:end].ravel(),
            positions=np.tile(np.arange(start, end), 2),
            tables=np.repeat([0, 2], count),
            pages=pages,
            rows=[count - 1, 2 * count - 1],
        )
    assert_close(last["logits"], np.array([reference_logits(tmp_path, tokens)[-1] for tokens in sequences]), 1e-12)


def test_routed_primitives_make_up_moe():
    g, routing = Bench(), {"top_k": 3, "scoring": "sigmoid", "normalise": True, "scale": 2.5}
    x, router, bias, residual = g.random(5, 6), g.random(9, 6), g.random(9), g.random(5, 6)
    gate, up, down = g.random(9, 4, 6), g.random(9, 4, 6), g.random(9, 6, 4)
    moe = g.add(nn.MoeOp, tensor(5, 6), x=x, router=router, bias=bias, gate=gate, up=up, down=down, **routing)
    layer = g.add(nn.AddOp, tensor(5, 6), residual=residual, branch=moe, scale=0.5)

    logits, slots = g.add(nn.MatmulOp, tensor(5, 9), x=x, weight=router), tensor(5, 3, format=U32)
    route = g.add_several(nn.RouteOp, {"result": tensor(5, 3), "experts": slots}, logits=logits, bias=bias, **routing)
    sort = g.add_several(nn.SortByExpertOp, {"result": slots, "runs": tensor(9, 3, format=U32)}, experts=route.experts)
    routed = {"order": sort.result, "runs": sort.runs}
    sides = (g.add(nn.MatmulOp, tensor(5, 3, 4), x=x, weight=weight, **routed) for weight in (gate, up))
    inner = g.map(lambda gate, up: silu(gate) * up, *sides)
    outputs = g.add(nn.MatmulOp, tensor(5, 3, 6), x=inner, weight=down, **routed)
    combined = g.add(nn.CombineOp, tensor(5, 6), outputs=outputs, weights=route.result)
    np.testing.assert_allclose(*g.run(g.map(lambda y, x: x + y * 0.5, combined, residual), layer))


def test_a_moe_with_a_router_input_and_scaled_experts_sums_geglus():
    g = Bench()
    x, other, router, scales = g.random(5, 6), g.random(5, 6), g.random(9, 6), g.random(9)
    stacks = {"gate": g.random(9, 4, 6), "up": g.random(9, 4, 6), "down": g.random(9, 6, 4)}
    routing = {"router": router, "router_input": other, "expert_scales": scales, "top_k": 1, "normalise": True}
    moe = g.add(nn.MoeOp, tensor(5, 6), x=x, **stacks, **routing, activation="gelu_tanh")
    found, x, other, router, scales, *stacks = g.run(moe, x, other, router, scales, *stacks.values())
    for row, token, expert in zip(found, x, (other @ router.T).argmax(1), strict=True):
        gate, up, down = (stack[expert] for stack in stacks)
        gelu = np.array([z * (1 + math.erf(z / 2**0.5)) / 2 for z in gate @ token])
        bound = 5e-4 * abs(scales[expert]) * np.abs(down) @ np.abs(up @ token)  # What the approximation may add.
        assert (np.abs(row - scales[expert] * down @ (gelu * (up @ token))) <= bound).all()


def test_dense_primitives_make_up_mlp():
    g = Bench()
    x, gate, up, down = g.random(3, 5), g.random(7, 5), g.random(7, 5), g.random(5, 7)
    biases = {"gate_bias": g.random(7), "up_bias": g.random(7), "down_bias": g.random(5)}
    mlp = g.add(nn.MlpOp, tensor(3, 5), x=x, gate=gate, up=up, down=down, **biases)
    layer = g.add(nn.AddOp, tensor(3, 5), residual=x, branch=mlp, scale=0.5)
    sides = (g.add(nn.MatmulOp, tensor(3, 7), x=x, weight=weight) for weight in (gate, up))
    inner = g.map(lambda gate, up, a, b: silu(gate + a) * (up + b), *sides, biases["gate_bias"], biases["up_bias"])
    y = g.add(nn.MatmulOp, tensor(3, 5), x=inner, weight=down)
    fused = g.map(lambda y, bias, x: x + (y + bias) * 0.5, y, biases["down_bias"], x)
    np.testing.assert_allclose(*g.run(fused, layer))


def test_absorbed_attention_equals_latent_attention():
    g = Bench()
    query, latents, key_up, value_up = g.random(4, 3, 5), g.random(6, 1, 7), g.random(3, 7, 5), g.random(3, 9, 7)
    shared = {"rope_query": g.random(4, 3, 2), "rope_keys": g.random(6, 1, 2), "scale": 0.3}
    plain = g.add(
        nn.LatentAttentionOp, tensor(4, 3, 9), query=query, latents=latents, key_up=key_up, value_up=value_up, **shared
    )
    absorbed = g.add(nn.MatmulOp, tensor(4, 3, 7), x=query, weight=key_up)
    mixed = g.add(nn.AttentionOp, tensor(4, 3, 7), query=absorbed, keys=latents, values=latents, **shared)
    np.testing.assert_allclose(*g.run(g.add(nn.MatmulOp, tensor(4, 3, 9), x=mixed, weight=value_up), plain))


def test_cache_writes_rotate_round_and_find_their_page():
    g = Bench()
    x, paging = g.random(2, 3, 4), {"positions": g.given([1, 66]), "tables": g.given([0, 0]), "pages": g.given([2, 0])}
    frequencies = g.add(nn.ConstantOp, tensor(2), values=[1.0, 0.25])
    angles = g.add(
        nn.RopeAnglesOp, tensor(2, 2, 4), positions=paging["positions"], frequencies=frequencies, pairs="halves"
    )
    cache = g.add(nn.CacheOp, tensor("cache_pages", 3, nn.PAGE, 4, format=F16))
    x = g.add(nn.RopeOp, x.type, x=x, angles=angles, pairs="halves")
    (written,) = g.run(g.add(nn.CacheWriteOp, cache.type, x=x, cache=cache, **paging))
    first, second = np.split(g.arrays["input0"], 2, -1)
    turned = (first + 1j * second) * np.exp(1j * np.outer([1, 66], [1, 0.25]))[:, None]
    np.testing.assert_array_equal(written[[2, 0], :, [1, 2]], np.dstack([turned.real, turned.imag]).astype(np.float16))


def test_dropped_groups_lose_to_any_negative_rank():
    g = Bench()
    logits, bias = g.random(50, 8), g.given(np.random.default_rng(1).uniform(-3, -2, 8))
    results = {"result": tensor(50, 3), "experts": tensor(50, 3, format=U32)}
    route = g.add_several(
        nn.RouteOp, results, logits=logits, bias=bias, top_k=3, scoring="sigmoid", groups=2, group_top=2
    )
    experts, weights = g.run(route.experts, route.result)
    scores = 1 / (1 + np.exp(-g.arrays["input0"]))
    best_group = np.sort((scores + g.arrays["input1"]).reshape(50, 2, 4))[..., 2:].sum(-1).argmax(1)
    assert (experts // 4 == best_group[:, None]).all()
    np.testing.assert_allclose(weights, np.take_along_axis(scores, experts, 1))


@pytest.mark.parametrize("format", [F16, ACTIVATIONS[32]], ids=str)
def test_results_are_rounded_to_their_format(format):
    g = Bench()
    (rounded,) = g.run(g.add(nn.ConvertOp, tensor(2, 64, format=format), x=g.random(2, 64)))
    assert (rounded != g.arrays["input0"]).any()
    np.testing.assert_array_equal(rounded, round_to(format, g.arrays["input0"]))


def test_weights_are_cut_then_transposed_then_converted(tmp_path):
    rows = np.random.default_rng(0).standard_normal((80, 3), np.float32)
    file = write_gguf(tmp_path / "model.gguf", "llama", edit=lambda tensors: tensors.update(rows=rows))
    g, cut = Bench(), {"source": "rows", "stored": tensor(80, 3), "first_row": 5, "row_step": 40, "transposed": True}
    (found,) = g.run(g.add(nn.WeightOp, tensor(2, 3, 32, format=Q4_0), **cut), checkpoint=open_checkpoint(file))
    np.testing.assert_array_equal(found, round_to(Q4_0, np.stack([rows[5:37].T, rows[45:77].T])))


def test_a_meaning_need_not_know_the_options_that_its_op_leaves_out():
    def rotated(**options):
        g = Bench()
        return g.run(g.add(nn.RopeOp, tensor(2, 1, 4), x=g.random(2, 1, 4), angles=g.random(2, 2, 4), **options))

    with IMPLEMENTATIONS.extended({nn.RopeOp: lambda x, angles, pairs: 0 * x}):
        assert not rotated(pairs="halves")[0].any()
        with pytest.raises(TypeError, match="back"):
            rotated(pairs="halves", back=True)


def test_wrong_calls_are_named(tmp_path):
    checkpoint = open_checkpoint(write_hub(tmp_path / "llama", "llama"))
    (step,) = build_model(checkpoint).programs
    inputs = {name: [0] for name in step.inputs.data}
    with pytest.raises(InputError, match="Pass tokens, positions, tables, pages, rows"):
        Interpreter(step, checkpoint)(tokens=[0])
    with pytest.raises(InputError, match=r"positions has shape \[2\]"):
        Interpreter(step, checkpoint)(**inputs | {"positions": [0, 1]})
    with pytest.raises(CheckpointError, match="Give the interpreter its checkpoint"):
        Interpreter(step)(**inputs)
    with pytest.raises(CheckpointError, match="no model.embed_tokens.weight of type"):
        Interpreter(step, open_checkpoint(write_hub(tmp_path / "halved", "llama", dtype="f16")))(**inputs)
