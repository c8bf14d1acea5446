"""A config for each family and variant. Sizes are odd and unlike each other, so tails run and mix-ups show."""

COMMON = {
    "vocab_size": 101,
    "hidden_size": 42,
    "intermediate_size": 53,
    "num_hidden_layers": 2,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
    "rope_theta": 5000.0,
    "tie_word_embeddings": False,
}
LLAMA = COMMON | {"model_type": "llama", "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 10}
DEEPSEEK = COMMON | {
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "q_lora_rank": 23,
    "kv_lora_rank": 19,
    "qk_nope_head_dim": 13,
    "qk_rope_head_dim": 10,
    "v_head_dim": 11,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 17,
    "n_routed_experts": 12,
    "n_shared_experts": 1,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 2.5,
}


def yarn(mscale, **others):
    scaling = {"type": "yarn", "factor": 8.0, "original_max_position_embeddings": 128}
    return scaling | {"mscale": mscale, "mscale_all_dim": mscale} | others


V2 = DEEPSEEK | {"model_type": "deepseek_v2", "n_shared_experts": 2, "norm_topk_prob": False}
V2 |= {"kv_lora_rank": 22, "qk_nope_head_dim": 14}  # Transformers views V2's pairs as complex numbers, at even offsets.
V3 = DEEPSEEK | {"model_type": "deepseek_v3", "norm_topk_prob": True, "scoring_func": "sigmoid"}
INDEXER = {"index_n_heads": 15, "index_head_dim": 14}
"""With fewer heads, all would often be off at once, and ranks would tie at zero."""
V4 = {key: value for key, value in COMMON.items() if key != "intermediate_size"} | INDEXER
V4 |= {
    "model_type": "deepseek_v4",
    "num_hidden_layers": 3,
    "compress_ratios": [0, 4, 128, 0],
    "num_attention_heads": 6,
    "num_key_value_heads": 1,
    "head_dim": 20,
    "qk_rope_head_dim": 10,
    "q_lora_rank": 23,
    "sliding_window": 7,
    "index_topk": 5,
    "o_groups": 2,
    "o_lora_rank": 13,
    "compress_rope_theta": 20000.0,
    "rope_scaling": {"type": "yarn", "factor": 8.0, "original_max_position_embeddings": 128},
    "hc_mult": 3,
    "hc_sinkhorn_iters": 4,
    "hc_eps": 1e-3,
    "num_hash_layers": 1,
    "n_routed_experts": 11,
    "n_shared_experts": 1,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 17,
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.5,
    "swiglu_limit": 0.875,
}

VARIANTS = {
    "llama": LLAMA,
    "llama-tied": LLAMA | {"tie_word_embeddings": True, "num_key_value_heads": 3},
    "llama3": LLAMA
    | {
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 128,
        }
    },
    "granitemoe": COMMON
    | {
        "model_type": "granitemoe",
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "intermediate_size": 17,
        "num_local_experts": 7,
        "num_experts_per_tok": 3,
        "tie_word_embeddings": True,
        "embedding_multiplier": 3.0,
        "attention_multiplier": 0.125,
        "residual_multiplier": 0.75,
        "logits_scaling": 6.0,
    },
    "v2-lite": V2
    | {"q_lora_rank": None, "topk_method": "greedy", "n_group": 1, "topk_group": 1, "routed_scaling_factor": 1.0},
    "v2": V2 | {"topk_method": "group_limited_greedy", "rope_scaling": yarn(0.707)},
    "v3": V3 | {"num_hidden_layers": 4, "first_k_dense_replace": 2, "rope_scaling": yarn(1.0)},
    "kimi-k2": V3
    | {
        "model_type": "kimi_k2",
        "n_routed_experts": 11,
        "n_group": 1,
        "topk_group": 1,
        "rope_scaling": yarn(1.0, beta_fast=1.0, beta_slow=1.0),
    },
    "v3.2": V3 | INDEXER | {"model_type": "deepseek_v32", "index_topk": 9, "rope_scaling": yarn(1.0)},
    "v4": V4,
}


def head_width(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


DEEP = {variant: {"num_hidden_layers": max(config["num_hidden_layers"], 3)} for variant, config in VARIANTS.items()}
"""Enough layers for three ranks. The tests of every family use these, so that they share their compiles."""
