"""Writes a tiny model as a GGUF file, laid out as llama.cpp's converter would."""

import re
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
from gguf import GGMLQuantizationType as Type

from support.blocks import DRAWN, block_of, random_blocks, type_of
from support.tensors import generator, random_tensors
from support.v4_tensors import v4_tensors
from support.variants import VARIANTS, head_width

FORMATS = ("f32", "f16", "bf16", "q8_0", "q4_0", "q5_0", "q4_k", "q6_k")
ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "granitemoe": gguf.MODEL_ARCH.GRANITE_MOE}
NEWER_ARCHITECTURES = {"deepseek_v32": "deepseek32", "deepseek_v4": "deepseek4"}
"""The gguf package knows neither these nor their tensors."""
INDEXER_NAMES = {"wq_b": "attn_q_b", "wk": "attn_k", "k_norm": "k_norm", "weights_proj": "proj"}

KEYS = {
    "vocab_size": "vocab_size",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "max_position_embeddings": "context_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "rope_theta": "rope.freq_base",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "q_lora_rank": "attention.q_lora_rank",
    "kv_lora_rank": "attention.kv_lora_rank",
    "first_k_dense_replace": "leading_dense_block_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "num_local_experts": "expert_count",
    "n_routed_experts": "expert_count",
    "n_shared_experts": "expert_shared_count",
    "num_experts_per_tok": "expert_used_count",
    "n_group": "expert_group_count",
    "topk_group": "expert_group_used_count",
    "routed_scaling_factor": "expert_weights_scale",
    "norm_topk_prob": "expert_weights_norm",
    "embedding_multiplier": "embedding_scale",
    "attention_multiplier": "attention.scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
    "index_n_heads": "attention.indexer.head_count",
    "index_head_dim": "attention.indexer.key_length",
    "index_topk": "attention.indexer.top_k",
    "sliding_window": "attention.sliding_window",
    "compress_ratios": "attention.compress_ratios",
    "compress_rope_theta": "attention.compress_rope_freq_base",
    "o_groups": "attention.output_group_count",
    "o_lora_rank": "attention.output_lora_rank",
    "hc_mult": "hyper_connection.count",
    "hc_sinkhorn_iters": "hyper_connection.sinkhorn_iterations",
    "hc_eps": "hyper_connection.epsilon",
    "num_hash_layers": "hash_layer_count",
}
SCALING_KEYS = {
    "type": "rope.scaling.type",
    "factor": "rope.scaling.factor",
    "original_max_position_embeddings": "rope.scaling.original_context_length",
    "beta_fast": "rope.scaling.yarn_beta_fast",
    "beta_slow": "rope.scaling.yarn_beta_slow",
    "truncate": "rope.scaling.yarn_truncate",
}


def fit_blocks(config, block):
    """Widen the rows of the matrices to whole blocks. With blocks of 256, MLA's heads only reach 32."""
    if block == 1:
        return config
    sizes = {
        "hidden_size": 96 if block == 32 else 256,
        "intermediate_size": 160 if block == 32 else 512,
        "moe_intermediate_size": block,
        "q_lora_rank": block,
        "kv_lora_rank": 64 if block == 32 else 256,
        "qk_nope_head_dim": 32,
        "v_head_dim": 32,
        "head_dim": 32 if config["model_type"] == "deepseek_v4" else 16,
        "o_lora_rank": block // 2,
    }
    heads = {"num_attention_heads": 4} if block == 256 and config["model_type"] == "granitemoe" else {}
    return config | {key: size for key, size in sizes.items() if config.get(key)} | heads


def metadata_of(config, split_kv):
    keys = {KEYS[key]: value for key, value in config.items() if key in KEYS and value is not None}
    scaling = config.get("rope_scaling") or {}
    if scaling.get("rope_type") != "llama3":
        keys |= {SCALING_KEYS[key]: value for key, value in scaling.items() if key in SCALING_KEYS}
    if "mscale_all_dim" in scaling:
        keys["rope.scaling.yarn_log_multiplier"] = 0.1 * scaling["mscale_all_dim"]
    key = value = rotated = head_width(config)
    if "kv_lora_rank" in config:
        rotated, value, latent = config["qk_rope_head_dim"], config["v_head_dim"], config["kv_lora_rank"]
        key = config["qk_nope_head_dim"] + rotated
        keys["expert_gating_func"] = 1 if config["model_type"] == "deepseek_v2" else 2
        if split_kv:
            keys |= {"attention.key_length_mla": key, "attention.value_length_mla": value, "attention.head_count_kv": 1}
            key, value = latent + rotated, latent
    if config["model_type"] == "deepseek_v4":
        rotated, limits = config["qk_rope_head_dim"], [config["swiglu_limit"]] * config["num_hidden_layers"]
        keys |= {"expert_gating_func": 4, "swiglu_clamp_exp": limits, "swiglu_clamp_shexp": limits}
        keys["embedding_length_out"] = config["hc_mult"] * config["hidden_size"]
    return keys | {"attention.key_length": key, "attention.value_length": value, "rope.dimension_count": rotated}


def llama3_divisors(config):
    scaling, head = config["rope_scaling"], head_width(config)
    turns = scaling["original_max_position_embeddings"] / (
        2 * np.pi * config["rope_theta"] ** (np.arange(0, head, 2) / head)
    )
    kept = np.interp(turns, [scaling["low_freq_factor"], scaling["high_freq_factor"]], [0, 1])
    return (1 / (kept + (1 - kept) / scaling["factor"])).astype(np.float32)


def v4_tensors_of(config, seed):
    hub, parts = random_tensors(config, seed), {}
    for name, renamed, _ in v4_tensors(config):
        parts.setdefault(renamed, []).append(hub[name])
    return {name: np.stack(values) if "_exps" in name else values[0] for name, values in parts.items()}


def tensors_of(config, architecture, seed, split_kv):
    """The hub's tensors under GGUF's names, with experts stacked and RoPE pairs made adjacent."""
    hub, names = random_tensors(config, seed), gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for name, values in hub.items():
        if expert := re.search(r"\.experts\.(\d+)\.", name):
            if expert[1] != "0":
                continue
            experts = (hub[name.replace(expert[0], f".experts.{e}.")] for e in range(config["n_routed_experts"]))
            name, values = name.replace(expert[0], ".experts."), np.stack(list(experts))
        block = "blk.{}.".format(*re.findall(r"\d+", name) or [0])
        if name.endswith("input_linear.weight"):
            yield from zip(
                (f"{block}ffn_gate_exps.weight", f"{block}ffn_up_exps.weight"), np.split(values, 2, 1), strict=True
            )
        elif name.endswith("e_score_correction_bias"):
            yield f"{block}exp_probs_b.bias", values
        elif indexer := re.search(r"indexer\.(\w+)(\.\w+)", name):
            yield f"{block}indexer.{INDEXER_NAMES[indexer[1]]}{indexer[2]}", values
        elif name.endswith("kv_b_proj.weight") and split_kv:
            by_head = values.reshape(config["num_attention_heads"], -1, config["kv_lora_rank"])
            yield f"{block}attn_k_b.weight", by_head[:, : config["qk_nope_head_dim"]].mT
            yield f"{block}attn_v_b.weight", by_head[:, config["qk_nope_head_dim"] :]
        else:
            if name.endswith(("q_proj.weight", "k_proj.weight")) and "kv_lora_rank" not in config:
                values = (
                    values.reshape(-1, 2, head_width(config) // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
                )
            yield names.get_name(name, [".weight"]), values
    if (config.get("rope_scaling") or {}).get("rope_type") == "llama3":
        yield "rope_freqs.weight", llama3_divisors(config)


def join(tensors, whole, *parts):
    for first in [name for name in tensors if parts[0] in name]:
        if all(first.replace(parts[0], part) in tensors for part in parts):
            rows = [tensors.pop(first.replace(parts[0], part)) for part in parts]
            tensors[first.replace(parts[0], whole)] = np.concatenate(rows, -2)


def encode(rng, name, values, format):
    if values.dtype.kind == "i":
        return values.astype(np.int32), Type.I32
    if values.ndim == 1 or re.search("ffn_gate_inp|hc_|_ape", name):
        format = "f32"
    format = next(option for option in (format, "q8_0", "f16") if values.shape[-1] % block_of(option)[0] == 0)
    kind = type_of(format)
    if format == "f8_e4m3":
        return values.astype(ml_dtypes.float8_e4m3fn), kind
    if format in DRAWN:
        count = values.size // block_of(format)[0]
        return random_blocks(rng, format, count, values.std()).reshape(*values.shape[:-1], -1), kind
    return gguf.quantize(np.ascontiguousarray(values), kind), kind


def write_gguf(
    path, variant, *, format="f32", split_kv=True, joined=False, seed=0, metadata=None, edit=None, **overrides
):
    """Write `variant` with `overrides` to its config, and return the path. In "f32" it is the model of `write_hub`.

    Quantised formats widen the sizes to fit their blocks; rows that still do not fit are Q8_0 or F16.
    `split_kv` writes `attn_k_b` and `attn_v_b` for `attn_kv_b`; `joined` writes `attn_qkv` and `ffn_gate_up_exps`.
    `metadata` sets keys after the architecture's prefix, or drops them with `None`.
    `edit` may change the dictionary of float32 tensors in place before it is encoded.
    """
    config = fit_blocks(VARIANTS[variant], block_of(format)[0]) | overrides
    architecture = ARCHITECTURES.get(config["model_type"], gguf.MODEL_ARCH.DEEPSEEK2)
    is_v4 = config["model_type"] == "deepseek_v4"
    tensors = v4_tensors_of(config, seed) if is_v4 else dict(tensors_of(config, architecture, seed, split_kv))
    if joined:
        join(tensors, "attn_qkv.", "attn_q.", "attn_k.", "attn_v.")
        join(tensors, "ffn_gate_up_exps.", "ffn_gate_exps.", "ffn_up_exps.")
    if edit:
        edit(tensors)
    name = NEWER_ARCHITECTURES.get(config["model_type"], gguf.MODEL_ARCH_NAMES[architecture])
    return save_gguf(path, name, metadata_of(config, split_kv) | (metadata or {}), tensors, format, seed)


def save_gguf(path, architecture, metadata, tensors, format="f32", seed=0, mask_token=None):
    writer = gguf.GGUFWriter(path, architecture)
    adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
    for key, value in metadata.items():
        if value is not None:
            adders.get(type(value), writer.add_array)(f"{writer.arch}.{key}", value)
    writer.add_tokenizer_model("no_vocab")
    if mask_token is not None:
        writer.add_mask_token_id(mask_token)
    for name, values in tensors.items():
        data, kind = encode(generator(seed, name), name, values, format)
        # The writer takes the shape as it is unless the data are uint8, and then need not know the type.
        writer.add_tensor(name, data.view(np.int8), raw_shape=values.shape, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(path)
