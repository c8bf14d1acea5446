"""The tensors of DeepSeek V4: each one's name on the hub, its name in GGUF and its shape."""

RATIOS = {"sliding_attention": 0, "compressed_sparse_attention": 4, "heavily_compressed_attention": 128}


def streams(hub, gguf, config, mixes, scales):
    yield f"{hub}_fn", f"{gguf}_fn.weight", (mixes, config["hc_mult"] * config["hidden_size"])
    yield f"{hub}_base", f"{gguf}_base.weight", (mixes,)
    yield f"{hub}_scale", f"{gguf}_scale.weight", (scales,)


def compressor(hub, gguf, config, kind, width):
    ratio = config.get("compress_rates", RATIOS)[kind]
    channels = 2 * width if kind == "compressed_sparse_attention" else width
    yield f"{hub}.wkv.weight", f"{gguf}_kv.weight", (channels, config["hidden_size"])
    yield f"{hub}.wgate.weight", f"{gguf}_gate.weight", (channels, config["hidden_size"])
    yield f"{hub}.ape", f"{gguf}_ape.weight", (ratio, channels)
    yield f"{hub}.norm.weight", f"{gguf}_norm.weight", (width,)


def attention(config, layer):
    hidden, heads, head, rank = (
        config[key] for key in ("hidden_size", "num_attention_heads", "head_dim", "q_lora_rank")
    )
    groups, outputs = config["o_groups"], config["o_groups"] * config["o_lora_rank"]
    yield "attn_norm.weight", "attn_norm.weight", (hidden,)
    yield "attn.wq_a.weight", "attn_q_a.weight", (rank, hidden)
    yield "attn.q_norm.weight", "attn_q_a_norm.weight", (rank,)
    yield "attn.wq_b.weight", "attn_q_b.weight", (heads * head, rank)
    yield "attn.wkv.weight", "attn_kv.weight", (head, hidden)
    yield "attn.kv_norm.weight", "attn_kv_a_norm.weight", (head,)
    yield "attn.attn_sink", "attn_sinks.weight", (heads,)
    yield "attn.wo_a.weight", "attn_output_a.weight", (outputs, heads * head // groups)
    yield "attn.wo_b.weight", "attn_output_b.weight", (hidden, outputs)
    by_ratio = {ratio: kind for kind, ratio in RATIOS.items()}
    kind = config["layer_types"][layer] if "layer_types" in config else by_ratio[config["compress_ratios"][layer]]
    if kind != "sliding_attention":
        yield from compressor("attn.compressor", "attn_compressor", config, kind, head)
    if kind == "compressed_sparse_attention":
        heads, head = config["index_n_heads"], config["index_head_dim"]
        yield from compressor("attn.indexer.compressor", "indexer_compressor", config, kind, head)
        yield "attn.indexer.wq_b.weight", "indexer.attn_q_b.weight", (heads * head, rank)
        yield "attn.indexer.weights_proj.weight", "indexer.proj.weight", (heads, hidden)


def feed_forward(config, layer):
    hidden, width, experts = config["hidden_size"], config["moe_intermediate_size"], config["n_routed_experts"]
    yield "ffn_norm.weight", "ffn_norm.weight", (hidden,)
    yield "ffn.gate.weight", "ffn_gate_inp.weight", (experts, hidden)
    kinds = config.get("mlp_layer_types")
    if kinds[layer] == "hash_moe" if kinds else layer < config["num_hash_layers"]:
        yield "ffn.gate.tid2eid", "ffn_gate_tid2eid.weight", (config["vocab_size"], config["num_experts_per_tok"])
    else:
        yield "ffn.gate.bias", "exp_probs_b.bias", (experts,)
    for hub, gguf, shape in (
        ("w1", "gate", (width, hidden)),
        ("w3", "up", (width, hidden)),
        ("w2", "down", (hidden, width)),
    ):
        yield f"ffn.shared_experts.{hub}.weight", f"ffn_{gguf}_shexp.weight", shape
        for expert in range(experts):
            yield f"ffn.experts.{expert}.{hub}.weight", f"ffn_{gguf}_exps.weight", shape


def v4_tensors(config):
    """The experts of a layer share a GGUF name."""
    hidden, count = config["hidden_size"], config["hc_mult"]
    yield "embed.weight", "token_embd.weight", (config["vocab_size"], hidden)
    yield "norm.weight", "output_norm.weight", (hidden,)
    if not config["tie_word_embeddings"]:
        yield "head.weight", "output.weight", (config["vocab_size"], hidden)
    yield from streams("hc_head", "output_hc", config, count, 1)
    for layer in range(config["num_hidden_layers"]):
        connections = (streams(site, site, config, count * (2 + count), 3) for site in ("hc_attn", "hc_ffn"))
        for part in (*connections, attention(config, layer), feed_forward(config, layer)):
            yield from ((f"layers.{layer}.{hub}", f"blk.{layer}.{gguf}", shape) for hub, gguf, shape in part)
