"""A tiny DeepSeek V4.1, as a hub folder in the published layout and as a GGUF file with the same values."""

import json
from itertools import accumulate
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np

from support import v4_tensors as v4
from support.gguf_file import encode, metadata_of
from support.scaled import E2M1, in_nibbles, quantised, save
from support.tensors import generator, random_tensor
from support.variants import V4
from vyrec.text.vocabularies.byte_level import GPT2, byte_level_bpe, spell

LOGITS = Path(__file__).with_name("v41_logits.npy")
"""The first of llama.cpp's logits after each of `LONG_TOKENS`. `test/oracle/record_v41_logits.py` makes them."""
WORDS = [
    *(bytes([byte]) for byte in [*range(32, 117), 9, 10]),
    b"  ",
    b" a",
    b"a ",
    b" A b",
    b"a\t\nb",
    b"\xc3",
    b"\xa9",
]
WORDS += [word.encode() for word in ("é", "É", "ﬁ", "fi", "\u0301", "\u00a0", "\ue000")]
CONFIG = {key: value for key, value in V4.items() if key not in ("model_type", "num_hash_layers")} | {
    "hidden_size": 64,
    "moe_intermediate_size": 32,
    "q_lora_rank": 32,
    "n_routed_experts": 5,
    "hc_mult": 4,
    "rms_norm_eps": 1e-20,
    "scoring_func": "sqrtsoftplus",
    "num_hidden_layers": 7,
    "compress_ratios": [0, 2, 2, 2, 1, 1, 1, 0],
    "kv_source_layer_ids": [1, 3, 4],
    "index_source_layer_ids": [1, 3, 4, 5],
    "candidate_source_layer_id": 4,
    "candidate_topk_blocks": 4,
    "candidate_block_size": 3,
    "engram_layer_ids": [0, 3],
    "engram_num_embeddings": [660, 864],
    "engram_max_ngram_size": 4,
    "engram_vocab_size": 100,
    "engram_n_heads": 2,
    "engram_head_dim": 64,
    "engram_pad_token_id": 70,
    "engram_compressed_vocab_size": 70,
}
PRIMES = [101, 103, 107, 109, 113, 127, 131, 137, 139, 149, 151, 157]
MULTIPLIERS = [83927637362693387, 35547760452066083, 5398772213207115, 2177721876702325]
MULTIPLIERS += [38967187294705143, 115596821892155967, 15398799394730861, 99512353662715631]
TOKEN_MAP = [*range(65), *range(33, 53), 0, 0, 0, 33, 33, 65, 65, 66, 67, 37, 37, 68, 68, 69, 0, 0]
"""All three as llama.cpp's converter works them out."""
FP8 = ("wq_a.weight", "wq_b.weight", "attn.wkv.weight", "wo_a.weight", "wo_b.weight", "engram.wkv.weight")


def layer_tensors(config, layer):
    hidden, head, streams = config["hidden_size"], config["head_dim"], config["hc_mult"]
    plain = config | {"compress_ratios": [0] * (layer + 1), "num_hash_layers": 0}
    for site in ("hc_attn", "hc_ffn"):
        yield from v4.streams(site, site, config, streams * (2 + streams), 3)
    yield from v4.attention(plain, layer)
    yield from v4.feed_forward(plain, layer)
    yield "ffn.gate.bias_vl", "exp_probs_b_vl.bias", (config["n_routed_experts"],)
    heads, key = config["index_n_heads"], config["index_head_dim"]
    if layer in config["kv_source_layer_ids"]:
        yield "attn.compressor.wkv.weight", "attn_compressor_kv.weight", (head, hidden)
        yield "attn.compressor.norm.weight", "attn_compressor_norm.weight", (head,)
        if config["compress_ratios"][layer] > 1:
            yield "attn.compressor.wgate.weight", "attn_compressor_gate.weight", (head, hidden)
        yield "attn.indexer.wk.weight", "indexer.attn_k.weight", (key, head)
        yield "attn.indexer.k_norm.weight", "indexer.k_norm.weight", (key,)
    if layer in config["index_source_layer_ids"]:
        yield "attn.indexer.wq_b.weight", "indexer.attn_q_b.weight", (heads * key, config["q_lora_rank"])
        yield "attn.indexer.weights_proj.weight", "indexer.proj.weight", (heads, hidden)
    if layer in (layers := config["engram_layer_ids"]):
        width, count = config["engram_head_dim"], (config["engram_max_ngram_size"] - 1) * config["engram_n_heads"]
        yield "engram.embed.weight", None, (config["engram_num_embeddings"][layers.index(layer)], width)
        yield "engram.wkv.weight", "engram_kv.weight", ((streams + 1) * hidden, count * width)
        yield from ((f"engram.{side}_weight", "engram_gate.weight", (streams, hidden)) for side in "qk")


def tensors_of(config):
    """Each one's name on the hub, its name in GGUF and its shape. Some share a GGUF name."""
    yield "embed.weight", "token_embd.weight", (config["vocab_size"], config["hidden_size"])
    yield "norm.weight", "output_norm.weight", (config["hidden_size"],)
    yield "head.weight", "output.weight", (config["vocab_size"], config["hidden_size"])
    for layer in range(config["num_hidden_layers"]):
        for hub, name, shape in layer_tensors(config, layer):
            yield f"layers.{layer}.{hub}", f"blk.{layer}.{name}" if name else "per_layer_token_embd.weight", shape


def stored(name, shape):
    """The hub's tensors for one weight, and the values that they stand for."""
    rng, scale = generator(0, name), name.removesuffix("weight") + "scale"
    values = (rng.normal(0, 1, shape) if name.endswith("_weight") else random_tensor(rng, name, shape)).astype("f4")
    if ".experts." in name:
        codes, scales, meant = quantised(rng, values, (1, 32), "f8_e8m0", E2M1)
        return {name: in_nibbles(codes), scale: scales}, meant
    if name.endswith((*FP8, "engram.embed.weight")) or "shared_experts" in name:
        codes, scales, meant = quantised(rng, values, (1, 32) if "embed" in name else (32, 32), "f8_e8m0")
        return {name: codes, scale: scales}, meant
    values = values.astype(ml_dtypes.bfloat16) if name.endswith("weight") else values
    return {name: values}, values.astype(np.float32)


def write_v41_hub(folder, *, edit=None, **overrides):
    folder, config = Path(folder), CONFIG | overrides
    folder.mkdir(parents=True, exist_ok=True)
    scheme = {"quant_method": "fp8", "weight_block_size": [32, 32], "scale_fmt": "ue8m0", "expert_dtype": "fp4"}
    outer = {"model_type": "deepseek_v41", "architectures": ["DeepseekV41ForCausalLM"], "quantization_config": scheme}
    (folder / "config.json").write_text(json.dumps(outer | {"text_config": config}))
    ids = {spell(word): number for number, word in enumerate(WORDS)}
    byte_level_bpe(ids, [(spell(b" "), "a")], GPT2, []).save(str(folder / "tokenizer.json"))
    tensors = dict.fromkeys(
        ("vision.norm.weight", "aligner.w1.bias", "image_start", "mtp.0.norm.weight"), np.ones(3, "f4")
    )
    for name, _, shape in tensors_of(config):
        tensors |= stored(name, shape)[0]
    if edit:
        edit(tensors)
    save(folder / "model.safetensors", tensors)
    return folder


def gguf_keys(config):
    keys = metadata_of(config | {"model_type": "deepseek_v4", "num_hash_layers": 0}, split_kv=False)
    del keys["embedding_length_out"]
    keys |= {
        "attention.kv_source_layers": config["kv_source_layer_ids"],
        "attention.indexer.source_layers": config["index_source_layer_ids"],
        "attention.indexer.candidate_source_layer": config["candidate_source_layer_id"],
        "attention.indexer.candidate_top_k_blocks": config["candidate_topk_blocks"],
        "attention.indexer.candidate_block_size": config["candidate_block_size"],
    }
    if not config["engram_layer_ids"]:
        return keys
    return keys | {
        "ple.layers": config["engram_layer_ids"],
        "ple.ngram_size": config["engram_max_ngram_size"],
        "ple.heads_per_ngram": config["engram_n_heads"],
        "embedding_length_per_layer_input": config["engram_head_dim"],
        "ple.layer_multipliers": MULTIPLIERS,
        "ple.head_vocab_sizes": PRIMES,
        "ple.head_offsets": [0, *accumulate(PRIMES[:-1])],
        "engram.pad_token_id": config["engram_pad_token_id"],
        "engram.token_map": TOKEN_MAP,
    }


def gguf_tensors(config):
    parts = {}
    for name, renamed, shape in tensors_of(config):
        parts.setdefault(renamed, []).append(stored(name, shape)[1])
    for name, values in parts.items():
        yield (
            name,
            np.stack(values)
            if "_exps" in name
            else np.prod(values, 0)
            if "engram_gate" in name
            else np.concatenate(values),
        )


def write_v41_gguf(path, *, format="f32", metadata=None, **overrides):
    config, writer = CONFIG | overrides, gguf.GGUFWriter(path, "deepseek41")
    adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
    for key, value in (gguf_keys(config) | (metadata or {})).items():
        if key.startswith(("ple.head_", "ple.layer_")):
            writer.add_key_value(f"deepseek41.{key}", value, gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT64)
        elif key.endswith("source_layer"):
            writer.add_int32(f"deepseek41.{key}", value)
        elif value is not None:
            adders.get(type(value), writer.add_array)(f"deepseek41.{key}", value)
    writer.add_tokenizer_model("no_vocab")
    for name, values in gguf_tensors(config):
        data, kind = encode(generator(0, name), name, values, format)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(path)
