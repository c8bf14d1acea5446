"""The Gemma 4 example against transformers in float32."""

import json

import gguf
import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file
from support.logits import TOKENS, assert_close, reference_logits
from xdsl.dialects.builtin import ModuleOp

import vyrec
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.options import Options
from vyrec.formats.sources import open_checkpoint
from vyrec.models import build_model
from vyrec.tools.check.reduction import narrowed, size_of

SLIDING, FULL = "sliding_attention", "full_attention"
PLAIN = {"num_kv_shared_layers": 0, "hidden_size_per_layer_input": 0}
ROPES = {
    SLIDING: {"rope_type": "default", "rope_theta": 50.0, "partial_rotary_factor": 0.5},
    FULL: {"rope_type": "proportional", "rope_theta": 300.0, "partial_rotary_factor": 0.7},
}
CHANGES = {
    "everything": {},
    "like-26b-a4b": PLAIN,
    "like-31b": PLAIN | {"enable_moe_block": False, "num_hidden_layers": 7, "layer_types": None},
    "like-e2b": {"enable_moe_block": False, "attention_k_eq_v": False},
    "untied-uncapped": {"tie_word_embeddings": False, "final_logit_softcapping": None, "use_double_wide_mlp": False},
    "other-ropes": {"rope_parameters": ROPES, "rms_norm_eps": 0.05, "num_global_key_value_heads": None},
    "last-layer-is-global": PLAIN | {"layer_types": [SLIDING] * 4, "use_bidirectional_attention": "vision"},
}
LARGE = {"vocab_size": 2**18, "vocab_size_per_layer_input": 2**18, "hidden_size": 1536, "num_experts": 128}
LARGE |= {"hidden_size_per_layer_input": 256}
WHOLE_BLOCKS = dict.fromkeys(("hidden_size", "intermediate_size", "moe_intermediate_size", "global_head_dim"), 32)
WHOLE_BLOCKS |= {"hidden_size_per_layer_input": 32, "head_dim": 16}
ENCODERS = {
    "vision_config": {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "position_embedding_size": 4},
    "audio_config": {"hidden_size": 8, "num_hidden_layers": 1, "output_proj_dims": 8},
}


@pytest.fixture
def config(examples):
    """The plugin is installed, so nothing names it."""
    with Toolchain(Options()).active():
        yield json.loads((examples / "gemma4/tiny.json").read_text())


def save_random(folder, config, rounded=lambda name, weight: weight):
    """Save a model as transformers does, and give its logits with the weights `rounded`."""
    torch.manual_seed(0)
    kind = transformers.AutoModelForImageTextToText if "text_config" in config else transformers.AutoModelForCausalLM
    own = transformers.AutoConfig.for_model(**json.loads(json.dumps(config)))
    model = kind.from_config(own, experts_implementation="eager").eval()
    with torch.no_grad():
        for name, weight in model.state_dict().items():  # Gains and scales start as 1, which would hide a mix-up.
            if weight.ndim:
                mean = 0.5 if "q_norm" in name else 1  # Scores are not scaled, and a sharp softmax magnifies rounding.
                weight.normal_(*((mean, 0.2) if weight.ndim == 1 else (0, weight.shape[-1] ** -0.5)))
        model.save_pretrained(folder)
        for name, weight in model.named_parameters():
            weight.copy_(rounded(name, weight))
        return model(torch.tensor([TOKENS])).logits[0].numpy()


def write_config(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


@pytest.mark.parametrize("name", CHANGES)
def test_reference(config, tmp_path, name):
    expected = save_random(tmp_path, config | CHANGES[name])
    assert_close(reference_logits(tmp_path), expected)
    write_config(tmp_path, config | CHANGES[name])  # The published spelling, without per_layer_config.
    assert_close(reference_logits(tmp_path), expected)


def test_a_multimodal_checkpoint_gives_its_text_model(config, tmp_path):
    expected = save_random(tmp_path, {"model_type": "gemma4", "text_config": config, **ENCODERS})
    tensors = load_file(file := tmp_path / "model.safetensors")
    assert {name.split(".")[1] for name in tensors} >= {"language_model", "vision_tower", "audio_tower"}
    unused = "model.language_model.layers.{}.self_attn.v_proj.weight"
    save_file(tensors | {unused.format(2): np.ones((30, 42), np.float32)}, file)
    assert_close(reference_logits(tmp_path), expected)
    save_file(tensors | {unused.format(1): np.ones((44, 42), np.float32)}, file)
    with pytest.raises(vyrec.ConfigError, match="does not support .*layers.1.self_attn.v_proj"):
        reference_logits(tmp_path)


def test_compiled_in_prefill_chunks_and_decode(config, tmp_path):
    expected = save_random(tmp_path, config)
    with vyrec.load(tmp_path, precision="exact") as model:
        whole = model.sequence().feed(TOKENS, all_logits=True)
        assert_close(whole, expected)
        for size in (1, 13):
            sequence, starts = model.sequence(), range(0, len(TOKENS), size)
            chunks = [sequence.feed(TOKENS[start : start + size], all_logits=True) for start in starts]
            np.testing.assert_array_equal(np.concatenate(chunks), whole)
        np.testing.assert_array_equal(model.sequence().feed(TOKENS), whole[-1])


def in_q8_0(name, weight):
    if weight.ndim < 2 or "router" in name:
        return weight
    kind = gguf.GGMLQuantizationType.Q8_0
    return torch.from_numpy(gguf.dequantize(gguf.quantize(weight.numpy(), kind), kind))


def test_converted_weights_give_transformers_logits_on_the_same_rounded_ones(config, tmp_path):
    """The unrounded model is no measure: a random one's sharp attention and near ties move a row by tens of percent."""
    expected = save_random(tmp_path, config | WHOLE_BLOCKS, in_q8_0)
    with vyrec.load(tmp_path, precision="exact", weights="q8_0") as model:
        assert_close(model.sequence().feed(TOKENS, all_logits=True), expected)


def test_layers_that_share_keys_and_values_have_no_cache_of_their_own(config, cli, tmp_path):
    assert cli("compile", write_config(tmp_path, config), "--emit", "exec").stdout.count("= exec.cache") == 4


def test_placed_experts_keep_their_gelu(config, cli, tmp_path):
    command = "compile", write_config(tmp_path, config), "--target", "cuda sm=86", "--pass", "place-experts{host=1}"
    text = cli(*command, "--emit", "exec").stdout
    assert "0.0447" in text.partition("builtin.module @host")[2]


def test_a_check_narrows_a_large_model(config, tmp_path):
    (step,) = build_model(open_checkpoint(write_config(tmp_path, config | LARGE))).programs
    assert size_of(*narrowed(ModuleOp([step.clone()])).ops) < size_of(step) / 100


def test_missing_keys_take_transformers_defaults(config, tmp_path):
    bare, full = (
        build_model(open_checkpoint(write_config(tmp_path, keys))).programs[0]
        for keys in ({"model_type": "gemma4_text"}, transformers.Gemma4TextConfig().to_dict())
    )
    assert bare.is_structurally_equivalent(full)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"attention_bias": True}, "attention_bias is true"),
        ({"hidden_activation": "gelu"}, 'hidden_activation is "gelu"'),
        ({"use_bidirectional_attention": "all"}, 'use_bidirectional_attention is "all"'),
        ({"layer_types": ["chunked_attention"] * 4}, 'layer_types.0 is "chunked_attention"'),
        ({"layer_types": [FULL]}, "each layer needs an entry"),
        ({"rope_parameters": ROPES | {FULL: {"rope_type": "yarn"}}}, 'full_attention.rope_type is "yarn"'),
        ({"rope_parameters": ROPES | {FULL: ROPES[FULL] | {"factor": 8.0}}}, "full_attention.factor is 8.0"),
        ({"rope_parameters": ROPES | {FULL: {"rope_type": "default"}}}, "full_attention.rope_theta is missing"),
        ({"rope_parameters": {FULL: ROPES[FULL]}}, "sliding_attention needs a RoPE"),
        ({"per_layer_config": {"1": {"sliding_window": 4}}}, "per_layer_config.1.sliding_window is 4"),
        ({"num_kv_shared_layers": 3}, "layer 1 needs an earlier one .* num_kv_shared_layers = 3"),
        ({"num_global_key_value_heads": 4}, "evenly, but .* num_global_key_value_heads = 4"),
        ({"global_head_dim": 21}, "even width, but .* global_head_dim = 21"),
        ({"vocab_size_per_layer_input": 100}, "vocab_size_per_layer_input = 100 and vocab_size = 101"),
        ({"top_k_experts": None}, "experts need .*top_k_experts"),
        ({"top_k_experts": 8}, "top_k_experts = 8 and num_experts = 7"),
        ({"global_head_dim": 20}, "q_proj.weight has shape .* global_head_dim = 20"),
        ({"use_double_wide_mlp": False}, "gate_proj.weight has shape .* use_double_wide_mlp = false"),
        ({"enable_moe_block": False}, "does not support model.layers.0.experts"),
    ],
)
def test_a_refusal_names_its_cause(config, tmp_path, change, message):
    save_random(tmp_path, config)
    with pytest.raises(vyrec.Error, match=message):
        build_model(open_checkpoint(write_config(tmp_path, config | change).parent))
