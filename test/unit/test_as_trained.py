"""A model runs as its publisher's code would run it, whatever its file leaves out."""

import dataclasses
import json
import math

import pytest
from support import VARIANTS, write_gguf, write_hub
from support.variants import yarn

from vyrec.formats.sources import open_checkpoint
from vyrec.models import build_model
from vyrec.models.decoder import Routing
from vyrec.models.families import family_of

GROUPS = {"expert_group_count": None, "expert_group_used_count": None}
BETAS = {"rope.scaling.yarn_beta_fast": None, "rope.scaling.yarn_beta_slow": None}
SMALL = {"num_hidden_layers": 1, "first_k_dense_replace": 0, "moe_intermediate_size": 1}


def decoder_of(source):
    checkpoint = open_checkpoint(source)
    build_model(checkpoint)
    return family_of(checkpoint).read(checkpoint).decoder()


@pytest.fixture
def older(tmp_path):
    def write(variant, experts, used, stated=None, **keys):
        keys |= SMALL | {"n_routed_experts": experts, "num_experts_per_tok": used}
        return decoder_of(write_gguf(tmp_path / "a.gguf", variant, metadata=GROUPS | BETAS | (stated or {}), **keys))

    return write


@pytest.fixture
def configured(tmp_path):
    def write(variant, **keys):
        (path := tmp_path / "alone.json").write_text(json.dumps(VARIANTS[variant] | keys))
        return decoder_of(path)

    return write


@pytest.mark.parametrize(
    ("variant", "experts", "used", "stated", "groups"),
    [
        ("v3", 256, 8, {}, (8, 4, 2)),
        ("v3.2", 256, 8, {}, (8, 4, 2)),
        ("v2", 160, 6, {"expert_gating_func": None}, (8, 3, 1)),
        ("v2-lite", 64, 6, {}, (1, 1, 1)),
        ("kimi-k2", 384, 8, {}, (1, 1, 1)),
        pytest.param("v3", 160, 8, {}, (1, 1, 1), id="v3-pruned-to-the-size-of-v2"),
        pytest.param("kimi-k2", 256, 8, {"expert_weights_scale": 2.827}, (1, 1, 1), id="kimi-pruned-to-that-of-v3"),
        ("v3", 256, 8, {"expert_group_count": 1}, (1, 1, 1)),
        ("v3", 256, 8, {"expert_group_count": 8}, (8, 4, 2)),
        ("v3", 256, 8, {"expert_group_count": 8, "expert_group_used_count": 2}, (8, 2, 2)),
    ],
)
def test_groups_that_a_file_omits_are_its_familys(older, variant, experts, used, stated, groups):
    routing = older(variant, experts, used, stated).moe.routing
    assert (routing.groups, routing.kept_groups, routing.group_top) == groups


@pytest.mark.parametrize(
    ("experts", "stated", "beta_fast"),
    [
        (384, {}, 1.0),
        (192, {"expert_weights_scale": 2.827}, 1.0),
        (384, {"rope.scaling.yarn_beta_fast": 32.0}, 32.0),
        (256, {}, 32.0),
    ],
)
def test_betas_that_a_file_omits_are_its_familys(older, configured, experts, stated, beta_fast):
    expected = configured("kimi-k2", rope_scaling=yarn(1.0, beta_fast=beta_fast, beta_slow=1.0))
    assert older("kimi-k2", experts, 8, stated).attention.rope == expected.attention.rope


@pytest.mark.parametrize(
    ("variant", "stated", "scoring"), [("v2", None, "softmax"), ("v3", None, "sigmoid"), ("v3", 1, "softmax")]
)
def test_a_bias_implies_sigmoid_scores(older, variant, stated, scoring):
    assert older(variant, 12, 3, {"expert_gating_func": stated}).moe.routing.scoring == scoring


@pytest.mark.parametrize(
    ("variant", "used", "expected"),
    [
        ("v2", 3, Routing(3, "softmax", 4, 2, 1, normalise=True, scale=1.0)),
        ("v2", 1, Routing(1, "softmax", 4, 2, 1, normalise=False, scale=2.5)),
        ("v3", 3, Routing(3, "sigmoid", 4, 2, 2, normalise=True, scale=2.5)),
        ("v3", 1, Routing(1, "sigmoid", 4, 2, 2, normalise=False, scale=2.5)),
        ("v3.2", 1, Routing(1, "sigmoid", 4, 2, 2, normalise=True, scale=2.5)),
    ],
)
def test_norm_topk_prob(tmp_path, configured, variant, used, expected):
    keys = {"norm_topk_prob": True, "num_experts_per_tok": used}
    assert configured(variant, **keys).moe.routing == expected
    assert decoder_of(write_gguf(tmp_path / "a.gguf", variant, **keys)).moe.routing == expected


@pytest.mark.parametrize(
    ("variant", "keys", "magnitude"),
    [
        ("v2", {"mscale": 0.5}, 1.1),
        ("v3", {"mscale_all_dim": 0.5}, 1.2 / 1.1),
        ("v3", {"mscale": 0, "mscale_all_dim": 1}, 1 / 1.2),
        ("v3", {}, 1.2),
        ("llama", {"mscale": 0.5}, 1.2),
    ],
)
def test_each_mscale_counts_without_the_other(configured, variant, keys, magnitude):
    decoder = configured(variant, rope_scaling={"type": "yarn", "factor": math.e**2} | keys)
    assert decoder.attention.rope.magnitude == pytest.approx(magnitude)


def test_yarns_original_context(configured):
    def rope(inner=None, outer=None):
        scaling = yarn(1.0, original_max_position_embeddings=inner)
        return configured("v3", rope_scaling=scaling, original_max_position_embeddings=outer).attention.rope

    assert rope() == rope(inner=4096) != rope(inner=128) == rope(outer=128) == rope(inner=128, outer=4096)


def test_yarn_in_gguf_need_not_truncate(tmp_path, configured):
    keys = {"rope_scaling": yarn(1.0, truncate=False)}
    rope = decoder_of(write_gguf(tmp_path / "a.gguf", "v3", **keys)).attention.rope
    assert rope == configured("v3", **keys).attention.rope != configured("v3").attention.rope


@pytest.mark.parametrize("shared", [0, 2])
def test_v2_without_n_shared_experts_has_those_of_its_weights(tmp_path, shared):
    checkpoint = open_checkpoint(write_hub(tmp_path, "v2", n_shared_experts=shared))
    metadata = {key: value for key, value in checkpoint.metadata.items() if key != "n_shared_experts"}
    (step,) = build_model(dataclasses.replace(checkpoint, metadata=metadata)).programs
    assert step.is_structurally_equivalent(build_model(checkpoint).programs[0])


def test_a_swiglu_limit_of_zero_is_none(configured):
    moes = [layer.feed_forward for layer in configured("v4", swiglu_limit=0).layers]
    assert [(moe.limit, moe.shared_limit) for moe in moes] == [(None, None)] * 3


def test_v4_turns_just_the_stated_width(configured):
    """In floating point, 4 / 49 * 49 is below 4."""
    rope = configured("v4", head_dim=49, qk_rope_head_dim=4, rope_theta=10_000.0).layers[0].attention.rope
    assert rope.frequencies == pytest.approx((1, 0.01))
