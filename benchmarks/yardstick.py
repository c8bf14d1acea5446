#!/usr/bin/env python3
"""Write a yardstick model: a random-weight GGUF that both vyrec and llama.cpp load.

Speed depends on shapes and formats, not on training, so quantised blocks are random bytes with
scales that keep activations of order one. The files have no tokenizer. Needs numpy and gguf.

    yardstick.py v3 OUT.gguf --type Q4_K        8 layers of MLA + MoE, 64 experts
    yardstick.py v2-lite OUT.gguf --type Q4_0   4 layers at V2-Lite's widths, which are not round
    yardstick.py flash OUT.gguf --type Q4_K     all 47 layers at GLM-4.7-Flash's widths: 16.9 GB
    yardstick.py wide OUT.gguf --type Q4_K      3 layers of DeepSeek-V3, with all 256 experts: 14.3 GB
    yardstick.py v4 OUT.gguf --type MXFP4       4 layers at V4-Flash's widths, 32 experts of that type
    yardstick.py v4.1 OUT.gguf --type MXFP4     6 layers at V4.1-Flash's widths, 32 experts, a small Engram table
    yardstick.py qwen3-moe OUT.gguf --type Q4_K 4 layers of Qwen3-30B-A3B, with all 128 experts
    yardstick.py qwen3.5-moe OUT.gguf --type Q4_K   4 layers of Qwen3.5-35B-A3B, with all 256 experts

With --drafter, v3, v2-lite, flash and wide get an MTP layer. For v4.1 it also writes dspark-OUT.gguf, for --draft.
"""

import argparse
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value
from yardstick_tensors import CONTEXT, ROPE, TOP_K, VOCAB, Model, Tensor, mlp, prefixed, weights
from yardstick_v4 import dspark, v4, v4_1


@dataclass(frozen=True)
class DeepSeek:
    """The widths of a model of MLA and experts, whose first layer is dense. The defaults are those of `v3`."""

    hidden: int = 2048
    heads: int = 16
    q_rank: int = 768
    key: int = 128
    value: int = 128
    experts: int = 64
    chosen: int = TOP_K
    shared: int = 2
    width: int = 1536
    dense: int = 10240
    vocab: int = VOCAB


def v3(kind: Type, layers: int = 8) -> Model:
    return deepseek2(kind, layers, DeepSeek())


def v2_lite(kind: Type, layers: int = 4) -> Model:
    """llama.cpp takes a model for Lite, whose queries have no low rank, only if it has 26 or 27 layers."""
    arch, keys, tensors = deepseek2(kind, layers, DeepSeek(width=1408, dense=10944))
    return arch, keys | {"expert_gating_func": 1, "expert_weights_norm": False}, tensors


def flash(kind: Type, layers: int = 47) -> Model:
    return deepseek2(kind, layers, DeepSeek(heads=20, key=192, value=256, chosen=4, shared=1, vocab=154880))


def wide(kind: Type, layers: int = 3) -> Model:
    experts = {"experts": 256, "chosen": 8, "shared": 1, "width": 2048}
    return deepseek2(kind, layers, DeepSeek(hidden=7168, heads=128, q_rank=1536, dense=18432, vocab=129280, **experts))


def deepseek2(kind: Type, layers: int, sizes: DeepSeek) -> Model:
    (hidden, heads, q_rank, key, value, experts, chosen, shared, width, dense, vocab), kv_rank = astuple(sizes), 512

    def block(layer: int) -> Iterator[Tensor]:
        yield from weights(
            kind,
            attn_norm=(hidden,),
            attn_q_a=(q_rank, hidden),
            attn_q_a_norm=(q_rank,),
            attn_q_b=(heads * (key + ROPE), q_rank),
            attn_kv_a_mqa=(kv_rank + ROPE, hidden),
            attn_kv_a_norm=(kv_rank,),
            attn_k_b=(heads, kv_rank, key),
            attn_v_b=(heads, value, kv_rank),
            attn_output=(hidden, heads * value),
            ffn_norm=(hidden,),
        )
        if layer == 0:
            yield from mlp("", (), hidden, dense, kind)
        else:
            yield from weights(Type.F32, ffn_gate_inp=(experts, hidden))
            yield from mlp("_exps", (experts,), hidden, width, kind)
            yield from mlp("_shexp", (), hidden, shared * width, kind)

    keys = {
        "block_count": layers,
        "embedding_length": hidden,
        "feed_forward_length": dense,
        "attention.head_count": heads,
        "attention.q_lora_rank": q_rank,
        "attention.kv_lora_rank": kv_rank,
        "attention.key_length": kv_rank + ROPE,
        "attention.value_length": kv_rank,
        "attention.key_length_mla": key + ROPE,
        "attention.value_length_mla": value,
        "leading_dense_block_count": 1,
        "expert_count": experts,
        "expert_used_count": chosen,
        "expert_shared_count": shared,
        "expert_feed_forward_length": width,
        "expert_gating_func": 2,
        "expert_weights_scale": 1.0,
        "vocab_size": vocab,
    }
    ends = weights(kind, token_embd=(vocab, hidden), output_norm=(hidden,), output=(vocab, hidden))
    return "deepseek2", keys, [*ends, *(t for n in range(layers) for t in prefixed(f"blk.{n}.", block(n)))]


def with_mtp(model: Model) -> Model:
    """A layer like its last one follows, for multi-token prediction."""
    arch, keys, tensors = model
    hidden, kind = keys["embedding_length"], tensors[0][2]
    own = weights(kind, eh_proj=(hidden, 2 * hidden), enorm=(hidden,), hnorm=(hidden,), shared_head_norm=(hidden,))
    last = f"blk.{keys['block_count'] - 1}."
    layer = (tensor for tensor in tensors if tensor[0].startswith(last))
    added = [(name.removeprefix(last), *rest) for name, *rest in layer] + list(prefixed("nextn.", own))
    more = {"block_count": keys["block_count"] + 1, "nextn_predict_layers": 1}
    return arch, keys | more, [*tensors, *prefixed(f"blk.{keys['block_count']}.", iter(added))]


def qwen3_moe(kind: Type, layers: int = 4) -> Model:
    hidden, heads, key_heads, head, experts, width = 2048, 32, 4, 128, 128, 768

    def block() -> Iterator[Tensor]:
        yield from weights(
            kind,
            attn_norm=(hidden,),
            attn_q=(heads * head, hidden),
            attn_q_norm=(head,),
            attn_k=(key_heads * head, hidden),
            attn_k_norm=(head,),
            attn_v=(key_heads * head, hidden),
            attn_output=(hidden, heads * head),
            ffn_norm=(hidden,),
        )
        yield from weights(Type.F32, ffn_gate_inp=(experts, hidden))
        yield from mlp("_exps", (experts,), hidden, width, kind)

    keys = {
        "block_count": layers,
        "embedding_length": hidden,
        "feed_forward_length": 6144,
        "attention.head_count": heads,
        "attention.head_count_kv": key_heads,
        "attention.key_length": head,
        "attention.value_length": head,
        "rope.dimension_count": head,
        "rope.freq_base": 1e6,
        "expert_count": experts,
        "expert_used_count": 8,
        "expert_feed_forward_length": width,
    }
    ends = weights(kind, token_embd=(VOCAB, hidden), output_norm=(hidden,), output=(VOCAB, hidden))
    return "qwen3moe", keys, [*ends, *(t for n in range(layers) for t in prefixed(f"blk.{n}.", block()))]


def qwen3_5_moe(kind: Type, layers: int = 4) -> Model:
    hidden, heads, key_heads, head, experts, width = 2048, 16, 2, 256, 256, 512
    linear_heads, linear_key_heads, linear_head, taps = 32, 16, 128, 4
    values = linear_heads * linear_head
    channels = values + 2 * linear_key_heads * linear_head

    def linear_attention() -> Iterator[Tensor]:
        yield from weights(
            kind,
            attn_qkv=(channels, hidden),
            attn_gate=(values, hidden),
            ssm_alpha=(linear_heads, hidden),
            ssm_beta=(linear_heads, hidden),
            ssm_norm=(linear_head,),
            ssm_out=(hidden, values),
        )
        yield from weights(Type.F32, ssm_conv1d=(channels, taps))
        yield from ((name, (linear_heads,), Type.F32) for name in ("ssm_a", "ssm_dt.bias"))

    def full_attention() -> Iterator[Tensor]:
        return weights(
            kind,
            attn_q=(2 * heads * head, hidden),
            attn_q_norm=(head,),
            attn_k=(key_heads * head, hidden),
            attn_k_norm=(head,),
            attn_v=(key_heads * head, hidden),
            attn_output=(hidden, heads * head),
        )

    def block(layer: int) -> Iterator[Tensor]:
        yield from linear_attention() if (layer + 1) % 4 else full_attention()
        yield from weights(Type.F32, attn_norm=(hidden,), post_attention_norm=(hidden,))
        yield from weights(Type.F32, ffn_gate_inp=(experts, hidden), ffn_gate_inp_shexp=(hidden,))
        yield from mlp("_exps", (experts,), hidden, width, kind)
        yield from mlp("_shexp", (), hidden, width, kind)

    keys = {
        "block_count": layers,
        "embedding_length": hidden,
        "attention.head_count": heads,
        "attention.head_count_kv": key_heads,
        "attention.key_length": head,
        "attention.value_length": head,
        "rope.dimension_sections": [11, 11, 10, 0],
        "rope.freq_base": 1e7,
        "ssm.conv_kernel": taps,
        "ssm.state_size": linear_head,
        "ssm.group_count": linear_key_heads,
        "ssm.time_step_rank": linear_heads,
        "ssm.inner_size": values,
        "expert_count": experts,
        "expert_used_count": 8,
        "expert_feed_forward_length": width,
        "expert_shared_feed_forward_length": width,
    }
    ends = weights(kind, token_embd=(VOCAB, hidden), output_norm=(hidden,), output=(VOCAB, hidden))
    return "qwen35moe", keys, [*ends, *(t for n in range(layers) for t in prefixed(f"blk.{n}.", block(n)))]


FAMILIES = {"qwen3.5-moe": qwen3_5_moe, "qwen3-moe": qwen3_moe, "v2-lite": v2_lite, "v3": v3, "v4": v4, "v4.1": v4_1}
FAMILIES |= {"flash": flash, "wide": wide}
COMMON_KEYS = {
    "context_length": CONTEXT,
    "vocab_size": VOCAB,
    "attention.head_count_kv": 1,
    "attention.layer_norm_rms_epsilon": 1e-6,
    "rope.dimension_count": ROPE,
    "rope.freq_base": 10000.0,
    "expert_used_count": TOP_K,
    "expert_weights_norm": True,
}


OFFSETS = {Type.Q4_1: -7.5, Type.Q5_1: -15.5, Type.Q2_K: 1.5, Type.Q4_K: 7.5, Type.Q5_K: 15.5}
"""These have a second half-float, for the offsets. At this multiple of the first it centres the codes."""
SCALES_LAST = (Type.Q2_K, Type.Q3_K, Type.Q6_K, Type.TQ1_0, Type.TQ2_0)
Q2_0: Any = 42
F8_E4M3: Any = 43
gguf.GGML_QUANT_SIZES.update({Q2_0: (64, 18), F8_E4M3: (1, 1)})  # The library lacks these two.
UNIT_STDS = {Type.Q1_0: 1.0, Q2_0: 1.5**0.5}
"""Of the quants that the library cannot decode."""
NAMES = (
    "Q8_0 Q6_K Q5_1 Q5_0 Q5_K Q4_1 Q4_0 Q4_K Q3_K Q2_K TQ2_0 TQ1_0 Q1_0 MXFP4 NVFP4 "
    "IQ4_NL IQ4_XS IQ3_S IQ3_XXS IQ2_S IQ2_XS IQ2_XXS IQ1_M IQ1_S BF16 F16"
)
TYPES = {name: Type[name] for name in NAMES.split()} | {"Q2_0": Q2_0, "F8_E4M3": F8_E4M3}


def random_blocks(rng: np.random.Generator, kind: Type, count: int, scale: float) -> np.ndarray:
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = np.frombuffer(rng.bytes(count * size), np.uint8).reshape(count, size).copy()
    if kind == Type.MXFP4:  # one exponent byte; 127 means a scale of 1
        blocks[:, 0] = 127 + round(np.log2(scale))
    elif kind == Type.NVFP4:  # four scales in E4M3
        blocks[:, :4] = gguf.quants.NVFP4.fp32_to_ue4m3(np.float32([scale]))
    elif kind == Type.IQ1_M:  # the scale lies in the top nibbles of the last four 16-bit words
        nibbles = np.float16([scale]).view(np.uint16) >> np.arange(0, 16, 4) & 15
        blocks[:, -7::2] = blocks[:, -7::2] & 15 | nibbles << 4
    elif kind in OFFSETS:
        blocks.view(np.float16)[:, [-2, -1] if kind in SCALES_LAST else [0, 1]] = scale, OFFSETS[kind] * scale
    else:
        blocks.view(np.float16)[:, -1 if kind in SCALES_LAST else 0] = scale * rng.choice([-1.0, 1.0], count)
    if kind == Type.Q8_0:  # quantisers never write -128
        quants = blocks.view(np.int8)[:, 2:]
        np.maximum(quants, -127, out=quants)
    return blocks


def random_tensor(rng: np.random.Generator, tensor: Tensor, experts: int) -> np.ndarray:
    name, shape, kind = tensor
    if kind == Type.I32:  # each token's distinct experts
        return rng.random((shape[0], experts)).argsort()[:, : shape[1]].astype(np.int32)
    if name.endswith("ssm_a"):  # negated rates of decay
        return -np.geomspace(0.002, 1, shape[0], dtype=np.float32)
    if len(shape) == 1:
        return rng.uniform(0.8, 1.2, shape).astype(np.float32)
    std = 1.0 if name.startswith("token_embd") else shape[-1] ** -0.5
    if kind == F8_E4M3:  # any sign, and any magnitude up to twice `std`
        largest = int(np.float32(2 * std).view(np.uint32) >> 20) - (120 << 3)
        codes = rng.integers(0, max(largest, 8), shape, np.uint8)
        return codes | rng.integers(0, 2, shape, np.uint8) << 7
    if gguf.GGML_QUANT_SIZES[kind][0] == 1:
        return gguf.quantize(rng.standard_normal(shape, np.float32) * np.float32(std), kind)
    unit_std = UNIT_STDS.get(kind) or float(gguf.dequantize(random_blocks(rng, kind, 1024, 1.0), kind).std())
    count = int(np.prod(shape)) // gguf.GGML_QUANT_SIZES[kind][0]
    return random_blocks(rng, kind, count, std / unit_std)


def write(path: str, model: Model, seed: int) -> None:
    arch, keys, tensors = model
    writer = gguf.GGUFWriter(path, arch)
    adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
    adders[np.int32] = lambda key, value: writer.add_int32(key, int(value))
    adders[np.ndarray] = lambda key, values: writer.add_key_value(key, values.tolist(), Value.ARRAY, Value.UINT64)
    for key, value in (COMMON_KEYS | keys).items():
        adders[type(value)](f"{arch}.{key}", value)
    writer.add_tokenizer_model("no_vocab")
    if arch == "dflash":
        writer.add_mask_token_id(VOCAB - 1)
    for name, shape, kind in tensors:
        byte_shape = gguf.quant_shape_to_byte_shape(shape, kind)
        writer.add_tensor_info(name, byte_shape, np.dtype(np.uint8), int(np.prod(byte_shape)), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    rng = np.random.default_rng(seed)
    for tensor in tensors:
        writer.write_tensor_data(random_tensor(rng, tensor, keys["expert_count"]))
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("out")
    parser.add_argument("--type", choices=TYPES, required=True)
    parser.add_argument("--layers", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--drafter", action="store_true", help="add the family's drafter")
    args = parser.parse_args()
    build = FAMILIES[args.family]
    model = build(TYPES[args.type], args.layers) if args.layers else build(TYPES[args.type])
    if args.drafter and model[0] == "deepseek2":
        model = with_mtp(model)
    elif args.drafter and args.family == "v4.1":
        out = Path(args.out)
        write(
            str(out.with_name(f"dspark-{out.name}")), dspark(TYPES[args.type], model[1]["block_count"]), args.seed + 1
        )
    elif args.drafter:
        parser.error(f"{args.family} has no drafter here")
    write(args.out, model, args.seed)


if __name__ == "__main__":
    main()
