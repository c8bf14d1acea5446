"""What transformers, and so an adapter, calls the parameters that a checkpoint's tensors hold."""

import re

GATE, UP, DOWN = (f"mlp.experts.{{}}.{name}_proj" for name in ("gate", "up", "down"))
GATE_UP, KEY_UP, VALUE_UP, JOINED = "mlp.experts.gate_up_proj", "attn_k_b", "attn_v_b", "attn_qkv"
KV_UP = "self_attn.kv_b_proj"

OUTSIDE_LAYERS = {"model.embed_tokens": "token_embd embed", "model.norm": "output_norm norm", "lm_head": "output head"}
IN_LAYERS = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_a_proj": "attn_q_a attn.wq_a",
    "self_attn.q_a_layernorm": "attn_q_a_norm",
    "self_attn.q_b_proj": "attn_q_b attn.wq_b",
    "self_attn.kv_a_proj_with_mqa": "attn_kv_a_mqa",
    "self_attn.kv_a_layernorm": "attn_kv_a_norm",
    KV_UP: "attn_kv_b",
    "self_attn.kv_proj": "attn_kv attn.wkv",
    "self_attn.o_b_proj": "attn_output_b attn.wo_b",
    "self_attn.indexer.wq_b": "indexer.attn_q_b",
    "self_attn.indexer.wk": "indexer.attn_k",
    "self_attn.indexer.weights_proj": "indexer.proj",
    "self_attn.compressor.kv_proj": "attn_compressor_kv attn.compressor.wkv",
    "self_attn.compressor.gate_proj": "attn_compressor_gate attn.compressor.wgate",
    "self_attn.compressor.indexer.kv_proj": "indexer_compressor_kv attn.indexer.compressor.wkv",
    "self_attn.compressor.indexer.gate_proj": "indexer_compressor_gate attn.indexer.compressor.wgate",
    "self_attn.compressor.indexer.q_b_proj": "indexer.attn_q_b attn.indexer.wq_b",
    "self_attn.compressor.indexer.scorer.weights_proj": "indexer.proj attn.indexer.weights_proj",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "mlp.shared_experts.gate_proj": "ffn_gate_shexp ffn.shared_experts.w1",
    "mlp.shared_experts.up_proj": "ffn_up_shexp ffn.shared_experts.w3",
    "mlp.shared_experts.down_proj": "ffn_down_shexp ffn.shared_experts.w2",
    "mlp.gate": "ffn_gate_inp ffn.gate",
    "block_sparse_moe.router": "ffn_gate_inp block_sparse_moe.router.layer",
    "block_sparse_moe.router.layer": "ffn_gate_inp block_sparse_moe.router",
    GATE: "ffn_gate_exps ffn.experts.{}.w1",
    UP: "ffn_up_exps ffn.experts.{}.w3",
    DOWN: "ffn_down_exps ffn.experts.{}.w2 mlp.experts.down_proj "
    "block_sparse_moe.output_linear block_sparse_moe.experts.down_proj",
    GATE_UP: "ffn_gate_up_exps block_sparse_moe.input_linear block_sparse_moe.experts.gate_up_proj",
}
"""For each module, the names that GGUF files and publishers' checkpoints have for it."""

STACKED_GATE_UP = (GATE_UP, "block_sparse_moe.experts.gate_up_proj", "block_sparse_moe.input_linear.weight")
STACKED_DOWN = ("mlp.experts.down_proj", "block_sparse_moe.experts.down_proj", "block_sparse_moe.output_linear.weight")
"""Parameters that hold all the experts of a layer."""

LAYER = re.compile(r"(?:blk|(?:model\.)?layers)\.(\d+)\.")


def modules_for(source: str) -> tuple[str, list[str]]:
    """The prefix of a tensor's layer, and the names after it that its module may have. The last is its own."""
    layer = LAYER.match(source)
    own = source[layer.end() if layer else 0 :].removesuffix(".weight")
    known = [module for module, others in (IN_LAYERS if layer else OUTSIDE_LAYERS).items() if own in others.split()]
    return f"model.layers.{layer[1]}." if layer else "", [*known, own]
