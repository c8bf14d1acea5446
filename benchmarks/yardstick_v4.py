"""The yardsticks at the widths of DeepSeek V4-Flash and V4.1-Flash."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType as Type
from yardstick_tensors import TOP_K, VOCAB, Model, Tensor, mlp, prefixed, weights

HEADS, HEAD, GROUPS, O_RANK, STREAMS, INDEX_HEAD, EXPERTS = 64, 512, 8, 1024, 4, 128, 32
V41_WIDTHS = 5120, 1280, 2304, 32
"""Of the residual stream, the queries' low rank and an expert, and the heads of an indexer."""


def attention(hidden: int, q_rank: int) -> Iterator[Tensor]:
    """With the layer's norms and hyper-connections."""
    yield from weights(
        Type.Q8_0,
        attn_norm=(hidden,),
        attn_sinks=(HEADS,),
        attn_q_a=(q_rank, hidden),
        attn_q_a_norm=(q_rank,),
        attn_q_b=(HEADS * HEAD, q_rank),
        attn_kv=(HEAD, hidden),
        attn_kv_a_norm=(HEAD,),
        attn_output_a=(GROUPS * O_RANK, HEADS * HEAD // GROUPS),
        attn_output_b=(hidden, GROUPS * O_RANK),
        ffn_norm=(hidden,),
    )
    mixes = (2 + STREAMS) * STREAMS
    for site in ("hc_attn_", "hc_ffn_"):
        yield from prefixed(site, weights(Type.F32, fn=(mixes, STREAMS * hidden), base=(mixes,), scale=(3,)))


def indexer(hidden: int, q_rank: int, heads: int) -> Iterator[Tensor]:
    yield "indexer.proj.weight", (heads, hidden), Type.F16
    yield "indexer.attn_q_b.weight", (heads * INDEX_HEAD, q_rank), Type.Q8_0


def experts(kind: Type, hidden: int, width: int, is_hashed: bool = False) -> Iterator[Tensor]:
    yield from weights(Type.F32, ffn_gate_inp=(EXPERTS, hidden))
    yield (
        ("ffn_gate_tid2eid.weight", (VOCAB, TOP_K), Type.I32)
        if is_hashed
        else ("exp_probs_b.bias", (EXPERTS,), Type.F32)
    )
    yield from mlp("_exps", (EXPERTS,), hidden, width, kind)
    yield from mlp("_shexp", (), hidden, width, Type.Q8_0)


def ends(hidden: int) -> Iterator[Tensor]:
    return weights(Type.Q8_0, token_embd=(VOCAB, hidden), output_norm=(hidden,), output=(VOCAB, hidden))


def keys_of(ratios: list[int], hidden: int, q_rank: int, width: int, index_heads: int) -> dict[str, Any]:
    return {
        "block_count": len(ratios),
        "embedding_length": hidden,
        "attention.head_count": HEADS,
        "attention.q_lora_rank": q_rank,
        "attention.key_length": HEAD,
        "attention.value_length": HEAD,
        "attention.sliding_window": 128,
        "attention.compress_ratios": ratios,
        "attention.compress_rope_freq_base": 160000.0,
        "attention.output_group_count": GROUPS,
        "attention.output_lora_rank": O_RANK,
        "attention.indexer.head_count": index_heads,
        "attention.indexer.key_length": INDEX_HEAD,
        "attention.indexer.top_k": 512,
        "hyper_connection.count": STREAMS,
        "hyper_connection.sinkhorn_iterations": 20,
        "hyper_connection.epsilon": 1e-6,
        "expert_count": EXPERTS,
        "expert_shared_count": 1,
        "expert_feed_forward_length": width,
        "expert_gating_func": 4,
        "expert_weights_scale": 1.5,
        "swiglu_clamp_exp": [10.0] * len(ratios),
    }


def v4(kind: Type, layers: int = 4) -> Model:
    hidden, q_rank, width, index_heads = 4096, 1024, 2048, 64
    ratios = [0] + [4 if layer % 2 else 128 for layer in range(1, layers)]

    def compressor(ratio: int, size: int) -> Iterator[Tensor]:
        pooled = 2 * size if ratio == 4 else size
        yield from weights(Type.F16, kv=(pooled, hidden), gate=(pooled, hidden), norm=(size,))
        yield from weights(Type.F32, ape=(ratio, pooled))

    def block(layer: int) -> Iterator[Tensor]:
        yield from attention(hidden, q_rank)
        if ratios[layer]:
            yield from prefixed("attn_compressor_", compressor(ratios[layer], HEAD))
        if ratios[layer] == 4:
            yield from prefixed("indexer_compressor_", compressor(4, INDEX_HEAD))
            yield from indexer(hidden, q_rank, index_heads)
        yield from experts(kind, hidden, width, is_hashed=layer == 0)

    keys = keys_of(ratios, hidden, q_rank, width, index_heads) | {"hash_layer_count": 1}
    head = prefixed("output_hc_", weights(Type.F32, fn=(STREAMS, STREAMS * hidden), base=(STREAMS,), scale=(1,)))
    return (
        "deepseek4",
        keys,
        [*ends(hidden), *head, *(t for n in range(layers) for t in prefixed(f"blk.{n}.", block(n)))],
    )


def v4_1(kind: Type, layers: int = 6) -> Model:
    """With 40 layers they are the published ones. With fewer, about 19 in 40 still follow the last source of rows."""
    hidden, q_rank, width, index_heads = V41_WIDTHS
    plain, last = min(layers // 6, 2), round(layers * 21 / 40) - 1
    ratios = [0] * plain + [2] * (last - plain) + [1] * (layers - last)
    sources = [*range(plain, last, 6), last]
    choosers = [*sources, *(range(last + 4, layers, 4) or range(last + 1, layers)[-1:])]
    engrams = [1, layers * 14 // 40] if layers >= 20 else [min(1, last)]
    ngram, heads, row, height = 4, 24, 256, 10_007

    def block(layer: int) -> Iterator[Tensor]:
        yield from attention(hidden, q_rank)
        if layer in sources:
            gate = {"gate": (HEAD, hidden)} if ratios[layer] > 1 else {}
            yield from prefixed("attn_compressor_", weights(Type.F16, kv=(HEAD, hidden), norm=(HEAD,), **gate))
            yield from prefixed("indexer.", weights(Type.F16, attn_k=(INDEX_HEAD, HEAD), k_norm=(INDEX_HEAD,)))
        if layer in choosers:
            yield from indexer(hidden, q_rank, index_heads)
        if layer in engrams:
            yield from weights(Type.Q8_0, engram_kv=((STREAMS + 1) * hidden, heads * row))
            yield from weights(Type.F32, engram_gate=(STREAMS, hidden))
        yield from experts(kind, hidden, width)

    all_heads = heads * len(engrams)
    keys = keys_of(ratios, hidden, q_rank, width, index_heads) | {
        "attention.layer_norm_rms_epsilon": 1e-20,
        "attention.kv_source_layers": sources,
        "attention.indexer.source_layers": choosers,
        "attention.indexer.candidate_source_layer": np.int32(last),
        "attention.indexer.candidate_top_k_blocks": 2048,
        "attention.indexer.candidate_block_size": 8,
        "hash_layer_count": 0,
        "embedding_length_per_layer_input": row,
        "ple.layers": engrams,
        "ple.ngram_size": ngram,
        "ple.heads_per_ngram": heads // (ngram - 1),
        "ple.layer_multipliers": np.random.default_rng(0).integers(2**46, size=ngram * len(engrams), dtype=np.uint64),
        "ple.head_vocab_sizes": np.full(all_heads, height, np.uint64),
        "ple.head_offsets": height * np.arange(all_heads, dtype=np.uint64),
        "engram.pad_token_id": 2,
        "engram.token_map": list(range(VOCAB)),
    }
    tables = weights(Type.Q8_0, per_layer_token_embd=(all_heads * height, row))
    return (
        "deepseek41",
        keys,
        [*ends(hidden), *tables, *(t for n in range(layers) for t in prefixed(f"blk.{n}.", block(n)))],
    )


def dspark(kind: Type, target_layers: int) -> Model:
    """V4.1's, which reads the inputs of its model's last three layers."""
    (hidden, q_rank, width, _), layers, rank = V41_WIDTHS, 3, 256
    taps = list(range(target_layers))[-3:]
    keys = {key: value for key, value in keys_of([0] * layers, *V41_WIDTHS).items() if ".indexer." not in key} | {
        "attention.layer_norm_rms_epsilon": 1e-20,
        "expert_used_count": 3,
        "hyper_connection.single_pass": True,
        "block_size": 5,
        "target_layers": taps,
    }
    block = [*attention(hidden, q_rank), *experts(kind, hidden, width)]
    tensors = [
        *weights(Type.Q8_0, fc=(hidden, len(taps) * hidden), markov_w1=(VOCAB, rank), markov_w2=(VOCAB, rank)),
        *weights(Type.F32, output_norm=(hidden,), conf_proj=(1, hidden + rank), **{"enc.output_norm": (hidden,)}),
    ]
    return "dflash", keys, [*tensors, *(t for n in range(layers) for t in prefixed(f"blk.{n}.", iter(block)))]
