"""Whatever vyrec cannot run rightly is refused by name."""

import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import VARIANTS, write_gguf, write_hub

from vyrec.errors import CheckpointError, ConfigError, Error
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.sources import open_checkpoint
from vyrec.models import Ds4FlashConfig, build_model


def without_weights(config):
    return Checkpoint("hub", Path("tiny/config.json"), config, {})


def refusal(checkpoint, kind=ConfigError):
    with pytest.raises(kind) as caught:
        build_model(checkpoint)
    return str(caught.value)


@pytest.mark.parametrize(
    ("variant", "changes", "words"),
    [
        ("v3", {"model_type": "mixtral"}, 'model_type is "mixtral", which vyrec does not support'),
        ("v4", {"compress_ratios": [0, 8, 128]}, "compress_ratios.1 is 8"),
        ("v4", {"compress_ratios": [0, 4]}, "compress_ratios = [0, 4] and num_hidden_layers = 3"),
        ("v4", {"layer_types": ["full_attention"] * 3}, 'layer_types.0 is "full_attention"'),
        ("v4", {"mlp_layer_types": ["dense"] * 3}, 'mlp_layer_types.0 is "dense"'),
        ("v4", {"compress_rates": {"compressed_sparse_attention": 2}}, "heavily_compressed_attention needs a rate"),
        ("v4", {"o_groups": 7}, "head_dim = 20 and o_groups = 7"),
        ("v4", {"qk_rope_head_dim": 7}, "even width, but qk_rope_head_dim = 7"),
        ("v4", {"qk_rope_head_dim": 22}, "head_dim = 20 and qk_rope_head_dim = 22"),
        ("v4", {"index_head_dim": 8}, "RoPE rotates 10 values of a head, but index_head_dim = 8"),
        ("v4", {"scoring_func": "softmax"}, 'scoring_func is "softmax"'),
        ("v4", {"swiglu_limit": -1}, "swiglu_limit is -1"),
        ("v4", {"n_shared_experts": 2}, "n_shared_experts is 2"),
        ("v4", {"num_experts_per_tok": 12}, "num_experts_per_tok = 12 and n_routed_experts = 11"),
        ("v4", {"rope_parameters": {"main": {"rope_type": "dynamic"}}}, 'rope_parameters.main.rope_type is "dynamic"'),
        ("v3.2", {"q_lora_rank": None}, "q_lora_rank is null"),
        ("v3.2", {"index_head_dim": 8}, "index_head_dim = 8"),
        ("v3.2", {"mlp_layer_types": ["dense"]}, 'mlp_layer_types = ["dense"] and num_hidden_layers = 2'),
        ("v3", {"model_type": None}, "model_type is missing"),
        ("v3", {"architectures": ["DeepseekV4ForCausalLM"]}, "DeepseekV4ForCausalLM"),
        ("v3", {"index_topk": 2048}, "index_topk is 2048"),
        ("v3", {"moe_layer_freq": 2}, "moe_layer_freq is 2"),
        ("v3", {"scoring_func": "sqrtsoftplus"}, 'scoring_func is "sqrtsoftplus"'),
        ("v2", {"topk_method": "noaux_tc"}, 'topk_method is "noaux_tc"'),
        ("v2", {"rope_interleave": False}, "rope_interleave is false"),
        ("v3", {"quantization_config": {"quant_method": "hqq"}}, 'quantization_config.quant_method is "hqq"'),
        ("llama", {"attention_bias": True}, "attention_bias is true"),
        ("llama", {"mlp_bias": True}, "mlp_bias is true"),
        ("llama", {"hidden_act": "gelu"}, 'hidden_act is "gelu"'),
        ("llama", {"sliding_window": 128}, "sliding_window is 128"),
        ("llama", {"layer_types": ["full_attention", "sliding_attention"]}, "sliding_attention"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "rope_parameters.partial_rotary_factor"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, 'rope_scaling.type is "dynamic"'),
        ("llama", {"rope_scaling": {"rope_type": "longrope", "long_factor": [1]}}, "longrope"),
        ("llama", {"rope_scaling": {"mrope_section": [1, 2]}}, "rope_scaling.mrope_section"),
        ("llama", {"rope_scaling": {"type": "yarn"}}, "yarn needs factor"),
        ("llama", {"rope_scaling": "yarn"}, 'rope_scaling is "yarn", but it should be an object'),
        ("llama", {"hidden_size": "42"}, 'hidden_size is "42", but it should be a valid integer'),
        ("llama", {"hidden_size": 0}, "hidden_size is 0, but it should be greater than 0"),
        ("llama", {"num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000"),
        ("llama", {"rms_norm_eps": float("nan")}, "rms_norm_eps is NaN"),
        ("llama", {"num_key_value_heads": 4}, "num_attention_heads = 6 and num_key_value_heads = 4"),
        ("llama", {"head_dim": 7}, "even width, but head_dim = 7"),
        ("v3", {"qk_rope_head_dim": 7}, "even width, but qk_rope_head_dim = 7"),
        ("granitemoe", {"num_experts_per_tok": 8}, "num_experts_per_tok = 8 and num_local_experts = 7"),
        ("v2-lite", {"num_experts_per_tok": 13}, "num_experts_per_tok = 13 and n_routed_experts = 12"),
        ("v3", {"num_experts_per_tok": 7}, "6 experts to choose from, but num_experts_per_tok = 7"),
        ("v3", {"n_group": 5}, "n_routed_experts = 12 and n_group = 5"),
        ("v3", {"n_group": 12}, "a group needs two experts"),
        ("v3", {"topk_group": 5}, "topk_group = 5 and n_group = 4"),
    ],
)
def test_hub_configs(variant, changes, words):
    message = refusal(without_weights(VARIANTS[variant] | changes))
    assert message.startswith("tiny/config.json: ") and words in message


@pytest.mark.parametrize(
    ("variant", "metadata", "words"),
    [
        ("llama", {"expert_count": 8}, "llama.expert_count is 8, which vyrec does not support"),
        ("llama", {"attention.sliding_window": 64}, "llama.attention.sliding_window is 64"),
        ("llama", {"attention.causal": False}, "llama.attention.causal is false"),
        ("llama", {"rope.dimension_count": 4}, "llama.rope.dimension_count = 4"),
        ("llama", {"attention.value_length": 4}, "llama.attention.value_length = 4"),
        ("llama", {"rope.scaling.type": "longrope"}, 'llama.rope.scaling.type is "longrope"'),
        ("llama", {"block_count": None}, "llama.block_count is missing"),
        ("llama", {"block_count": 0}, "llama.block_count is 0"),
        ("llama", {"attention.head_count": [6, 3]}, "llama.attention.head_count is [6, 3]"),
        ("granitemoe", {"expert_used_count": 9}, "granitemoe.expert_used_count = 9 and granitemoe.expert_count = 7"),
        ("v4", {"attention.compress_ratios": [0, 2, 128]}, "deepseek4.attention.compress_ratios.1 is 2"),
        ("v4", {"swiglu_clamp_exp": [1.0]}, "deepseek4.swiglu_clamp_exp = [1.0]"),
        ("v4", {"hyper_connection.count": None}, "deepseek4.hyper_connection.count is missing"),
        ("v4", {"hyper_connection.low_rank": 8}, "deepseek4.hyper_connection.low_rank is 8"),
        ("v4", {"attention.head_count_kv": 2}, "deepseek4.attention.head_count_kv is 2"),
        ("v3.2", {"attention.indexer.top_k": None}, "deepseek32.attention.indexer.top_k is missing"),
        ("v3", {"expert_gating_func": 4}, "deepseek2.expert_gating_func is 4"),
        ("v3", {"attention.key_length_mla": 10}, "deepseek2.attention.key_length_mla = 10"),
        ("v3", {"nextn_predict_layers": 4}, "deepseek2.nextn_predict_layers = 4"),
    ],
)
def test_gguf_metadata(tmp_path, variant, metadata, words):
    message = refusal(open_checkpoint(write_gguf(tmp_path / "tiny.gguf", variant, metadata=metadata)))
    assert "tiny.gguf: " in message and words in message


def test_other_gguf_architectures():
    checkpoint = Checkpoint("gguf", Path("tiny.gguf"), {"general.architecture": "mamba"}, {})
    assert 'tiny.gguf: general.architecture is "mamba"' in refusal(checkpoint)


ODD_VALUES = (None, True, 0, -1, 1, 7, 2**40, 0.5, 1e-300, 1e300, float("inf"), "text", [], [1], {}, {"a": 1})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("variant", ["llama3", "granitemoe", "v2", "v3"])
@pytest.mark.parametrize("kind", ["hub", "gguf"])
def test_any_value_gives_a_valid_step_or_an_error_with_its_place(tmp_path, variant, kind):
    source = write_hub(tmp_path, variant) if kind == "hub" else write_gguf(tmp_path / "tiny.gguf", variant)
    checkpoint = open_checkpoint(source)
    scaling = checkpoint.metadata.get("rope_scaling", {})
    changes = [{key: value} for key in checkpoint.metadata for value in ODD_VALUES]
    changes += [{"rope_scaling": scaling | {key: value}} for key in scaling for value in ODD_VALUES]
    for change in changes:
        try:
            model = build_model(dataclasses.replace(checkpoint, metadata={**checkpoint.metadata, **change}))
        except Error as error:
            assert tmp_path.name in str(error)
        else:
            model.programs[0].verify()


def test_a_wrong_shape_names_the_tensor_and_the_key(tmp_path):
    folder = write_hub(tmp_path, "llama", edit=lambda tensors: tensors.update({"model.norm.weight": np.ones(96, "f4")}))
    assert re.fullmatch(
        r".*model.safetensors: model.norm.weight has shape \[96\], but with hidden_size = 42 in .*config.json "
        r"it should be \[42\]\. Use the config.json that came with these weights\.",
        refusal(open_checkpoint(folder), CheckpointError),
    )


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("kind", ["hub", "gguf"])
def test_every_tensors_shape_is_checked(tmp_path, variant, kind):
    source = write_hub(tmp_path, variant) if kind == "hub" else write_gguf(tmp_path / "tiny.gguf", variant)
    checkpoint = open_checkpoint(source)
    for name, tensor in checkpoint.tensors.items():
        wider = {**checkpoint.tensors, name: dataclasses.replace(tensor, shape=(*tensor.shape, 2))}
        assert f"{name} has shape" in refusal(dataclasses.replace(checkpoint, tensors=wider), CheckpointError)


@pytest.mark.parametrize("name", ["lm_head.weight", "model.layers.3.mlp.experts.11.up_proj.weight"])
def test_a_missing_tensor(tmp_path, name):
    folder = write_hub(tmp_path, "v3", edit=lambda tensors: tensors.pop(name))
    assert f"needs {name}" in refusal(open_checkpoint(folder), CheckpointError)


@pytest.mark.parametrize(("dtype", "words"), [("f2", "in one format"), ("i1", "I8")])
def test_an_expert_in_another_format(tmp_path, dtype, words):
    name = "model.layers.1.mlp.experts.4.up_proj.weight"
    folder = write_hub(tmp_path, "v2", edit=lambda tensors: tensors.update({name: tensors[name].astype(dtype)}))
    message = refusal(open_checkpoint(folder), CheckpointError)
    assert name in message and words in message


def test_a_tensor_that_would_be_left_out(tmp_path):
    def adding(name):
        return lambda tensors: tensors.update({name: np.ones(60, np.float32)})

    folder = write_hub(tmp_path, "llama", edit=adding("model.layers.1.self_attn.q_proj.bias"))
    assert "does not support model.layers.1.self_attn.q_proj.bias" in refusal(open_checkpoint(folder))
    file = write_gguf(tmp_path / "tiny.gguf", "llama", edit=adding("blk.0.attn_q_norm.weight"))
    assert "does not support blk.0.attn_q_norm.weight" in refusal(open_checkpoint(file))


@pytest.mark.parametrize("key", [field.name for field in dataclasses.fields(Ds4FlashConfig)])
@pytest.mark.parametrize("value", [-1, "8", True, float("nan"), 10**40])
def test_invalid_flash_values(key, value):
    with pytest.raises(ConfigError, match=re.escape(f"{key} is {json.dumps(value)}")):
        Ds4FlashConfig(**{key: value})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"hidden_dim": 0}, "hidden_dim is 0"),
        ({"num_experts": 4}, "moe_top_k is 8, but num_experts is only 4"),
        ({"head_dim": 32}, "qk_rope_head_dim is 64, but head_dim is only 32"),
        ({"hidden_size": 8}, "hidden_size is not a key of the model. Use any of vocab_size, hidden_dim"),
    ],
)
def test_invalid_flash_configs(arguments, words):
    with pytest.raises(ConfigError, match=words):
        Ds4FlashConfig(**arguments)
