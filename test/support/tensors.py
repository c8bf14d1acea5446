"""The random weights of a config, under their Hugging Face names."""

import zlib

import numpy as np

from support.v4_tensors import v4_tensors
from support.variants import head_width


def mlp(prefix, hidden, width):
    yield f"{prefix}.gate_proj.weight", (width, hidden)
    yield f"{prefix}.up_proj.weight", (width, hidden)
    yield f"{prefix}.down_proj.weight", (hidden, width)


def gqa(config):
    hidden, head = config["hidden_size"], head_width(config)
    yield "self_attn.q_proj.weight", (config["num_attention_heads"] * head, hidden)
    yield "self_attn.k_proj.weight", (config["num_key_value_heads"] * head, hidden)
    yield "self_attn.v_proj.weight", (config["num_key_value_heads"] * head, hidden)
    yield "self_attn.o_proj.weight", (hidden, config["num_attention_heads"] * head)


def mla(config):
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    rank, latent = config["q_lora_rank"], config["kv_lora_rank"]
    plain, rotated, value = config["qk_nope_head_dim"], config["qk_rope_head_dim"], config["v_head_dim"]
    if rank:
        yield "self_attn.q_a_proj.weight", (rank, hidden)
        yield "self_attn.q_a_layernorm.weight", (rank,)
        yield "self_attn.q_b_proj.weight", (heads * (plain + rotated), rank)
    else:
        yield "self_attn.q_proj.weight", (heads * (plain + rotated), hidden)
    yield "self_attn.kv_a_proj_with_mqa.weight", (latent + rotated, hidden)
    yield "self_attn.kv_a_layernorm.weight", (latent,)
    yield "self_attn.kv_b_proj.weight", (heads * (plain + value), latent)
    yield "self_attn.o_proj.weight", (hidden, heads * value)
    if config["model_type"] == "deepseek_v32":
        heads, head = config["index_n_heads"], config["index_head_dim"]
        yield "self_attn.indexer.wq_b.weight", (heads * head, rank)
        yield "self_attn.indexer.wk.weight", (head, hidden)
        yield "self_attn.indexer.k_norm.weight", (head,)
        yield "self_attn.indexer.k_norm.bias", (head,)
        yield "self_attn.indexer.weights_proj.weight", (heads, hidden)


def is_dense(config, layer):
    kinds = config.get("mlp_layer_types")
    return kinds[layer] == "dense" if kinds else layer < config["first_k_dense_replace"]


def feed_forward(config, layer):
    hidden, width = config["hidden_size"], config["intermediate_size"]
    if config["model_type"] == "granitemoe":
        experts = config["num_local_experts"]
        yield "block_sparse_moe.router.layer.weight", (experts, hidden)
        yield "block_sparse_moe.input_linear.weight", (experts, 2 * width, hidden)
        yield "block_sparse_moe.output_linear.weight", (experts, hidden, width)
    elif config["model_type"] == "llama" or is_dense(config, layer):
        yield from mlp("mlp", hidden, width)
    else:
        experts, width = config["n_routed_experts"], config["moe_intermediate_size"]
        yield "mlp.gate.weight", (experts, hidden)
        if config["model_type"] != "deepseek_v2":
            yield "mlp.gate.e_score_correction_bias", (experts,)
        for expert in range(experts):
            yield from mlp(f"mlp.experts.{expert}", hidden, width)
        if config["n_shared_experts"]:
            yield from mlp("mlp.shared_experts", hidden, width * config["n_shared_experts"])


def shapes(config):
    if config["model_type"] == "deepseek_v4":
        yield from ((name, shape) for name, _, shape in v4_tensors(config))
        return
    hidden = config["hidden_size"]
    yield "model.embed_tokens.weight", (config["vocab_size"], hidden)
    yield "model.norm.weight", (hidden,)
    if not config["tie_word_embeddings"]:
        yield "lm_head.weight", (config["vocab_size"], hidden)
    for layer in range(config["num_hidden_layers"]):
        norms = [("input_layernorm.weight", (hidden,)), ("post_attention_layernorm.weight", (hidden,))]
        attention = mla(config) if "kv_lora_rank" in config else gqa(config)
        for name, shape in (*norms, *attention, *feed_forward(config, layer)):
            yield f"model.layers.{layer}.{name}", shape


def generator(seed, name):
    """Each tensor has a stream of its own, so it does not depend on which others exist."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


def random_tensor(rng, name, shape):
    if name.endswith("bias"):
        return rng.uniform(-0.3, 0.3, shape)
    if name.endswith(("_base", "_sink", ".ape")):
        return rng.normal(0, 1, shape)
    if len(shape) == 1:
        return rng.uniform(0.5, 1.5, shape)
    return rng.normal(0, 0.5 if "embed" in name else shape[-1] ** -0.5, shape)


def random_tensors(config, seed):
    def draw(rng, name, shape):
        if name.endswith("tid2eid"):
            return rng.random((shape[0], config["n_routed_experts"])).argsort()[:, : shape[1]].copy()
        return random_tensor(rng, name, shape).astype(np.float32)

    return {name: draw(generator(seed, name), name, shape) for name, shape in shapes(config)}
