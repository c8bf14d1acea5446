"""Logits against transformers in float32, patched where it differs from the publishers' code.

Needs the `oracle` extra, and downloads two trained models.
"""

import itertools
import json

import numpy as np
import pytest
import torch
import transformers
from support import VARIANTS, write_hub
from support.logits import LONG_TOKENS, assert_close, reference_logits
from support.publishers import as_published, patch_routers
from support.variants import DEEP

import vyrec
from vyrec.dialects import nn
from vyrec.formats.sources import open_checkpoint
from vyrec.models import build_model

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
TINY = {variant: (variant, DEEP[variant]) for variant in VARIANTS} | {
    "f16": ("llama", {"dtype": "f16"}),
    "bf16-sharded": ("v3", {"dtype": "bf16", "shards": 3}),
    "linear-rope": ("llama", {"rope_scaling": {"type": "linear", "factor": 3.0}}),
    "llama-yarn": ("llama", {"rope_scaling": YARN | {"truncate": False}}),
    "given-magnitude": ("v3", {"rope_scaling": YARN | {"attention_factor": 0.8}}),
    "unequal-mscales": ("v2", {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 0.5}}),
    "halves": ("v3", {"rope_interleave": False}),
    "v3-unnormalised": ("v3", {"norm_topk_prob": False}),
    "v2-normalised": ("v2", {"norm_topk_prob": True}),
    "greedy-ignores-groups": ("v2", {"topk_method": "greedy"}),
}
SLIDING, SPARSE, HEAVY = "sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"
SMALL_BLOCKS = {"compress_rates": {SPARSE: 3, HEAVY: 24}}
UNUSUAL = {
    **{
        f"{variant}-one-expert": (variant, {"norm_topk_prob": True, "num_experts_per_tok": 1})
        for variant in ("v2", "v3", "kimi-k2", "v3.2", "v4")
    },
    "mscale-alone": ("v2", {"rope_scaling": YARN | {"mscale": 0.707}}),
    "mscale-all-dim-alone": ("v3", {"rope_scaling": YARN | {"mscale_all_dim": 0.707}}),
    "mscale-zero": ("kimi-k2", {"rope_scaling": YARN | {"mscale": 0.0, "mscale_all_dim": 1.0}}),
    "no-original-context": ("v3", {"rope_scaling": {"type": "yarn", "factor": 4.0}, "max_position_embeddings": 200}),
    "two-original-contexts": ("v3", {"original_max_position_embeddings": 1000}),
    "v4-no-limit": ("v4", {"swiglu_limit": 0.0}),
    "v4-rates": ("v4", SMALL_BLOCKS | {"layer_types": [HEAVY, SLIDING, SPARSE], "sliding_window": 70}),
    "v4-extreme-rates": ("v4", {"compress_rates": {SPARSE: 65, HEAVY: 1}, "index_topk": 1, "sliding_window": 2}),
    "v4-equal-rates": ("v4", {"compress_rates": {SPARSE: 5, HEAVY: 5}, "index_topk": 500}),
    "v4-one-stream": ("v4", {"hc_mult": 1, "hc_sinkhorn_iters": 1, "o_groups": 1, "tie_word_embeddings": True}),
    "v4-five-streams": ("v4", {"hc_mult": 5, "hc_sinkhorn_iters": 20, "hc_eps": 1e-6, "o_groups": 8}),
    "v4-only-windows": ("v4", {"compress_ratios": [0, 0, 0], "num_hash_layers": 0, "sliding_window": 128}),
    "v4-only-sparse": ("v4", {"compress_ratios": [4, 4, 4], "num_hash_layers": 9, "scoring_func": "sigmoid"}),
    "v4-ignored-keys": ("v4", {"norm_topk_prob": False, "n_group": 11, "topk_group": 3}),
    "v4-late-hashing": ("v4", {"mlp_layer_types": ["moe", "moe", "hash_moe"], "dtype": "bf16"}),
    "v4-odd-widths": ("v4", SMALL_BLOCKS | {"head_dim": 21, "index_head_dim": 15, "partial_rotary_factor": 0.3}),
    "v4-whole-heads-turn": (
        "v4",
        {"head_dim": 14, "qk_rope_head_dim": 14, "rope_scaling": {"type": "linear", "factor": 3.0}},
    ),
    "v4-rounded-share": ("v4", {"head_dim": 49, "qk_rope_head_dim": 4, "rope_scaling": None}),
    "v4-nested-ropes": (
        "v4",
        {
            "rope_scaling": None,
            "partial_rotary_factor": 0.5,
            "rope_parameters": {
                "main": YARN | {"rope_theta": 300.0},
                "compress": YARN | {"partial_rotary_factor": 0.2},
            },
        },
    ),
    "v3.2-one-row": ("v3.2", {"index_topk": 1, "index_head_dim": 10, "n_shared_experts": 2}),
    "v3.2-dense-last": ("v3.2", {"mlp_layer_types": ["sparse", "dense"], "index_head_dim": 17, "index_topk": 70}),
}
"""Only the reference runs all of these, since each would take a compile."""
TINY["v4-odd-widths"] = UNUSUAL["v4-odd-widths"]
TRAINED = ["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"]
TEXT = (
    "The lighthouse keeper counted 214 steps on the way up, wound the clockwork, and wrote in the log that the wind "
    "had backed to the south-west. Two trawlers passed before midnight. By dawn the fog had lifted, and he could see "
    "the mainland: a grey line, a church tower, and the smoke of the first train."
)
SPLITS = {"prefill": [10**6], "decode": [1], "uneven": [3, 1, 17, 2, 43]}


def hub_config(config):
    return transformers.AutoConfig.for_model(
        **config | {"model_type": config["model_type"].replace("kimi_k2", "deepseek_v3")}
    )


def hub_model(source, reading=dict):
    config = hub_config(reading(open_checkpoint(source).metadata))
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        source, config=config, dtype=torch.float32, experts_implementation="eager", output_loading_info=True
    )
    assert not any(report.values())
    return model


def hub_logits(source, tokens):
    model = hub_model(source, as_published)
    patch_routers(model)
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def assert_every_split_matches(source, tokens):
    expected, model = hub_logits(source, tokens), vyrec.load(source, precision="exact")
    for sizes in SPLITS.values():
        sequence, found = model.sequence(), []
        for size in itertools.cycle(sizes):
            if len(sequence) == len(tokens):
                break
            found.extend(sequence.feed(tokens[len(sequence) :][:size], all_logits=True))
        assert_close(np.array(found), expected)


@pytest.fixture(params=TINY)
def tiny(request, tmp_path):
    variant, options = (TINY | UNUSUAL)[request.param]
    return write_hub(tmp_path, variant, **options)


@pytest.mark.parametrize("tiny", TINY | UNUSUAL, indirect=True)
def test_reference(tiny):
    assert_close(reference_logits(tiny, LONG_TOKENS), hub_logits(tiny, LONG_TOKENS))


@pytest.mark.parametrize("original_names", [True, False])
@pytest.mark.parametrize("variant", ["llama-tied", "granitemoe", "v2", "v3", "v3.2", "v4"])
def test_reference_reads_what_transformers_saves(tmp_path, variant, original_names):
    written = write_hub(tmp_path / "written", variant)
    hub_model(written).save_pretrained(tmp_path / "saved", save_original_format=original_names)
    np.testing.assert_array_equal(reference_logits(tmp_path / "saved"), reference_logits(written))


def step_of(folder, config):
    (path := folder / "alone.json").write_text(json.dumps(config))
    return build_model(open_checkpoint(path)).programs[0]


@pytest.mark.parametrize("family", ["llama", "granitemoe", "deepseek_v2", "deepseek_v3", "deepseek_v32", "deepseek_v4"])
def test_missing_keys_take_transformers_defaults(tmp_path, family):
    bare = {"model_type": family, "num_experts_per_tok": 2} if family == "deepseek_v2" else {"model_type": family}
    assert step_of(tmp_path, bare).is_structurally_equivalent(step_of(tmp_path, hub_config(bare).to_dict()))


@pytest.mark.parametrize(
    "scaling",
    [
        {"rope_type": "default", "rope_theta": 100_000.0},
        {"rope_type": "linear", "factor": 3.0},
        {"rope_type": "yarn", "factor": 40.0, "original_max_position_embeddings": 4096},
        VARIANTS["llama3"]["rope_scaling"] | {"rope_theta": 500_000.0, "original_max_position_embeddings": 8192},
    ],
    ids=lambda scaling: scaling["rope_type"],
)
def test_frequencies_have_the_same_bits(tmp_path, scaling):
    config = {"model_type": "llama", "head_dim": 64, "max_position_embeddings": 163840, "rope_parameters": scaling}
    (constant,) = (op for op in step_of(tmp_path, config).walk() if isinstance(op, nn.ConstantOp))
    expected = transformers.models.llama.modeling_llama.LlamaRotaryEmbedding(hub_config(config)).inv_freq
    np.testing.assert_array_equal(constant.values.data, expected.numpy())


def test_compiled_tiny(tiny):
    assert_every_split_matches(tiny, LONG_TOKENS)


@pytest.mark.parametrize("name", TRAINED)
def test_compiled_trained(name):
    assert_every_split_matches(name, transformers.AutoTokenizer.from_pretrained(name).encode(TEXT))
