"""Tiny Qwen3.5 models, in the published layout and as llama.cpp's converter writes them."""

import json
import re

import numpy as np
from safetensors.numpy import save_file

from support.gguf_file import KEYS, join, save_gguf
from support.tensors import generator, mlp, random_tensor
from support.variants import COMMON

DENSE = {key: value for key, value in COMMON.items() if key != "rope_theta"} | {
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "max_position_embeddings": 4096,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 24,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 5000.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [1, 1, 1],
        "mrope_interleaved": True,
    },
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 20,
    "linear_value_head_dim": 20,
    "linear_conv_kernel_dim": 4,
}
MOE = {key: value for key, value in DENSE.items() if key != "intermediate_size"} | {
    "model_type": "qwen3_5_moe_text",
    "num_experts": 7,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 17,
    "shared_expert_intermediate_size": 29,
}
VARIANTS = {"dense": DENSE, "moe": MOE}
PREFIX = "model.language_model."
GGUF_NAMES = {
    "embed_tokens": "token_embd",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "post_attention_norm",
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.conv1d": "ssm_conv1d",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "linear_attn.norm": "ssm_norm",
    "linear_attn.out_proj": "ssm_out",
    "self_attn.o_proj": "attn_output",
    r"self_attn.(\w)_proj": r"attn_\1",
    r"self_attn.(\w)_norm": r"attn_\1_norm",
    "mlp.experts.(.*)_proj": r"ffn_\1_exps.weight",
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    r"mlp.shared_expert.(\w+)_proj": r"ffn_\1_shexp",
    r"mlp.(\w+)_proj": r"ffn_\1",
    "mlp.gate": "ffn_gate_inp",
    "^norm": "output_norm",
    "^layers": "blk",
}


def linear_attention(config):
    hidden, heads, width = config["hidden_size"], config["linear_num_value_heads"], config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + heads * width
    shapes = {"in_proj_qkv": (channels, hidden), "in_proj_z": (heads * width, hidden), "norm": (width,)}
    shapes |= {"in_proj_a": (heads, hidden), "in_proj_b": (heads, hidden), "out_proj": (hidden, heads * width)}
    shapes["conv1d"] = (channels, 1, config["linear_conv_kernel_dim"])
    yield from ((f"linear_attn.{name}.weight", shape) for name, shape in shapes.items())
    yield from ((f"linear_attn.{name}", (heads,)) for name in ("A_log", "dt_bias"))


def full_attention(config):
    hidden, head = config["hidden_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    shapes = {"q_proj": (2 * queries, hidden), "k_proj": (keys, hidden), "v_proj": (keys, hidden)}
    shapes |= {"o_proj": (hidden, queries), "q_norm": (head,), "k_norm": (head,)}
    yield from ((f"self_attn.{name}.weight", shape) for name, shape in shapes.items())


def feed_forward(config):
    hidden, experts = config["hidden_size"], config.get("num_experts")
    if not experts:
        yield from mlp("mlp", hidden, config["intermediate_size"])
        return
    yield from mlp("mlp.shared_expert", hidden, config["shared_expert_intermediate_size"])
    yield "mlp.shared_expert_gate.weight", (1, hidden)
    yield "mlp.gate.weight", (experts, hidden)
    yield "mlp.experts.gate_up_proj", (experts, 2 * config["moe_intermediate_size"], hidden)
    yield "mlp.experts.down_proj", (experts, hidden, config["moe_intermediate_size"])


def is_offset(name):
    return name.endswith("norm.weight") and "linear_attn" not in name


def tensors_of(config):
    hidden, table = config["hidden_size"], (config["vocab_size"], config["hidden_size"])
    shapes = {f"{PREFIX}embed_tokens.weight": table, f"{PREFIX}norm.weight": (hidden,)}
    shapes |= {} if config["tie_word_embeddings"] else {"lm_head.weight": table}
    for layer, kind in enumerate(config["layer_types"]):
        norms = [(f"{name}_layernorm.weight", (hidden,)) for name in ("input", "post_attention")]
        attention = linear_attention if kind == "linear_attention" else full_attention
        own = (*norms, *attention(config), *feed_forward(config))
        shapes |= {f"{PREFIX}layers.{layer}.{name}": shape for name, shape in own}
    tensors = {name: random_tensor(generator(0, name), name, shape) - is_offset(name) for name, shape in shapes.items()}
    # Some heads forget within a few tokens, and others remember for hundreds.
    tensors |= {name: np.linspace(-6, 0, len(values)) for name, values in tensors.items() if name.endswith("A_log")}
    return {name: values.astype(np.float32) for name, values in tensors.items()}


def write_hub(folder, variant, replaced=(), **overrides):
    config = VARIANTS[variant] | overrides
    family = config["model_type"].removesuffix("_text")
    outer = {"model_type": family, "tie_word_embeddings": config["tie_word_embeddings"], "text_config": config}
    outer["architectures"] = [f"Qwen3_5{'Moe' * (variant == 'moe')}ForConditionalGeneration"]
    others = {name: np.ones((3, 3), np.float32) for name in ("model.visual.pos_embed.weight", "mtp.norm.weight")}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(outer))
    save_file(tensors_of(config) | others | dict(replaced), folder / "model.safetensors", {"format": "pt"})
    return folder


def converted(config, name, values):
    """The converter lets value heads take the key heads in turn."""
    heads, key_heads = config["linear_num_value_heads"], config["linear_num_key_heads"]

    def round_robin(values):
        return values.reshape(key_heads, heads // key_heads, -1).swapaxes(0, 1).reshape(values.shape)

    if re.search("in_proj_qkv|conv1d", name):
        keys, rest = np.split(values.squeeze(), [2 * key_heads * config["linear_key_head_dim"]])
        return np.concatenate([keys, round_robin(rest)])
    if re.search("in_proj|A_log|dt_bias", name):
        return round_robin(-np.exp(values) if "A_log" in name else values)
    if "out_proj" in name:
        return round_robin(values.T).T
    return values[0] if "shared_expert_gate" in name else values + is_offset(name)


def write_gguf(path, variant, joined=False, format="f32", metadata=(), edit=lambda tensors: None, **overrides):
    """`joined` writes `attn_qkv_gate` and `ssm_beta_alpha`, as the converter now does for dense models."""
    config, tensors = VARIANTS[variant] | overrides, {}
    for name, values in tensors_of(config).items():
        renamed = name.removeprefix(PREFIX)
        for pattern, spelling in GGUF_NAMES.items():
            renamed = re.sub(pattern, spelling, renamed)
        tensors[renamed] = converted(config, name, values)
    if joined:
        join(tensors, "attn_qkv_gate.", "attn_qkv.", "attn_gate.")
        join(tensors, "ssm_beta_alpha.", "ssm_beta.", "ssm_alpha.")
    spelt = KEYS | {
        "head_dim": "attention.key_length",
        "num_experts": "expert_count",
        "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
        "linear_conv_kernel_dim": "ssm.conv_kernel",
        "linear_key_head_dim": "ssm.state_size",
        "linear_num_key_heads": "ssm.group_count",
        "linear_num_value_heads": "ssm.time_step_rank",
    }
    keys = {spelt[key]: value for key, value in config.items() if key in spelt} | {
        "ssm.inner_size": config["linear_num_value_heads"] * config["linear_value_head_dim"],
        "attention.recurrent_layers": [kind == "linear_attention" for kind in config["layer_types"]],
        "attention.value_length": config["head_dim"],
        "rope.freq_base": config["rope_parameters"]["rope_theta"],
        "rope.dimension_count": config["head_dim"] // 4,
        "rope.dimension_sections": [1, 1, 1, 0],
    }
    edit(tensors)
    return save_gguf(path, "qwen35moe" if variant == "moe" else "qwen35", keys | dict(metadata), tensors, format)
