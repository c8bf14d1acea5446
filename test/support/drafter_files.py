"""Tiny models with their drafters, as the publishers and llama.cpp's converter lay them out.

A family's hub folder and its GGUF files have the same values.
"""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from support import mla_relatives, qwen3_5, v41
from support import v4_tensors as v4
from support.gguf_file import metadata_of, save_gguf, write_gguf
from support.hub_folder import write_hub
from support.tensors import generator, random_tensor, random_tensors
from support.tiny_runs import write_tiny
from support.variants import VARIANTS

MTP_FAMILIES = ("v3", "v3.2", "glm-4.7", "glm-5.2", "glm-5.3", "qwen-dense", "qwen-moe", "v4")
DSPARK_FAMILIES = ("v4-dspark", "v4.1")
FAMILIES = (*MTP_FAMILIES, *DSPARK_FAMILIES)
DSPARK = {"dspark_block_size": 5, "dspark_noise_token_id": 97, "dspark_markov_rank": 12}
V4_DSPARK = DSPARK | {"dspark_target_layer_ids": [0, 2], "num_nextn_predict_layers": 1}
V41_DSPARK = DSPARK | {
    "dspark_target_layer_ids": [3, 5, 6],
    "dspark_n_routed_experts": 4,
    "dspark_num_experts_per_tok": 2,
    "num_nextn_predict_layers": 2,
}
STAGES = 2
NEXTN = {"eh_proj": "eh_proj", "enorm": "enorm", "hnorm": "hnorm", "shared_head.norm": "shared_head_norm"}
QWEN = {"eh_proj": "fc", "enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden", "shared_head.norm": "norm"}
ONE_MORE = {"layer_types": "deepseek_sparse_attention", "mlp_layer_types": "sparse", "indexer_types": "full"}


SMALL = {
    "v3": {"num_hidden_layers": 1, "first_k_dense_replace": 0},
    "qwen-dense": {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]},
    "v4": {"num_hidden_layers": 1, "compress_ratios": [0, 0]},
    "v4.1": {
        "num_hidden_layers": 3,
        "compress_ratios": [1, 0, 0],
        "kv_source_layer_ids": [0],
        "index_source_layer_ids": [0],
        "candidate_source_layer_id": -1,
        "engram_layer_ids": [],
        "engram_num_embeddings": [],
        "dspark_target_layer_ids": [1, 2],
    },
}
"""Of each kind of KV cache, with few distinct kernels. V4.1 skips its last layers in a long prompt."""
IN_BLOCKS = {"hidden_size": 96, "moe_intermediate_size": 32, "q_lora_rank": 32}
"""Rows of these widths can be quantised."""


class Files(NamedTuple):
    kind: str
    target: Path
    draft: Path | None = None


def drawn(name, shape):
    return random_tensor(generator(1, name), name, shape).astype(np.float32)


def mtp_inputs(config):
    hidden = config["hidden_size"]
    return {name: drawn(name, (hidden, 2 * hidden) if name == "eh_proj" else (hidden,)) for name in NEXTN}


def add_nextn(tensors, config):
    layer = config["num_hidden_layers"]
    tensors |= {f"blk.{layer}.nextn.{NEXTN[name]}.weight": values for name, values in mtp_inputs(config).items()}
    for name in [name for name in tensors if name.startswith(f"blk.{layer}.hc_")] if "kv_lora_rank" in config else ():
        del tensors[name]


def deeper(config):
    """The changes that give it one more layer."""
    lists = {key: [*config[key], entry] for key, entry in ONE_MORE.items() if config.get(key)}
    return lists | {"num_hidden_layers": config["num_hidden_layers"] + 1}


def write_mla(folder, family, container, edit, **changes):
    is_relative = family in mla_relatives.RELATIVES
    config = (mla_relatives.RELATIVES if is_relative else VARIANTS)[family] | changes
    if container == "gguf":
        write = mla_relatives.write_relative_gguf if is_relative else write_gguf
        indexers = [kind == "full" for kind in config.get("indexer_types", ())] or None
        keys = {"metadata": {"nextn_predict_layers": 1, "attention.indexer.types": indexers}} | changes | deeper(config)
        return write(folder / "model.gguf", family, edit=lambda all: (add_nextn(all, config), edit(all)), **keys), None
    prefix, longer = f"model.layers.{config['num_hidden_layers']}.", config | deeper(config)
    whole = mla_relatives.relative_tensors(longer) if is_relative else random_tensors(longer, 0)
    layer = {name: values for name, values in whole.items() if name.startswith(prefix) and ".hc_" not in name}
    layer |= {f"{prefix}{name}.weight": values for name, values in mtp_inputs(config).items()}
    layer[f"{prefix}embed_tokens.weight"] = whole["model.embed_tokens.weight"]
    layer[f"{prefix}shared_head.head.weight"] = whole["model.embed_tokens.weight"].copy()
    write = mla_relatives.write_relative if is_relative else write_hub
    keys = {"num_nextn_predict_layers": 1} | changes
    return write(folder / "model", family, edit=lambda all: (all.update(layer), edit(all)), **keys), None


def write_qwen(folder, family, container, edit, **changes):
    variant = family.removeprefix("qwen-")
    config = qwen3_5.VARIANTS[variant] | changes
    layers = config["num_hidden_layers"]
    longer = {"num_hidden_layers": layers + 1, "layer_types": [*config["layer_types"], "full_attention"]}
    if container == "gguf":
        keys = {"metadata": {"nextn_predict_layers": 1}, "edit": lambda all: (add_nextn(all, config), edit(all))}
        return qwen3_5.write_gguf(folder / "model.gguf", variant, **keys, **changes | longer), None
    whole, prefix = qwen3_5.tensors_of(config | longer), f"{qwen3_5.PREFIX}layers.{layers}."
    layer = {name.replace(prefix, "mtp.layers.0."): values for name, values in whole.items() if prefix in name}
    layer |= {f"mtp.{QWEN[name]}.weight": values - (values.ndim == 1) for name, values in mtp_inputs(config).items()}
    edit(tensors := qwen3_5.tensors_of(config) | layer)
    return qwen3_5.write_hub(folder / "model", variant, tensors, **changes), None


def window_layer(config):
    """Of V4's kind: each tensor's name on the hub, its name in GGUF and its shape."""
    plain, streams = config | {"compress_ratios": [0], "num_hash_layers": 0}, config["hc_mult"]
    for site in ("hc_attn", "hc_ffn"):
        yield from v4.streams(site, site, config, streams * (2 + streams), 3)
    yield from v4.attention(plain, 0)
    yield from v4.feed_forward(plain, 0)


def in_both_forms(listed):
    hub, parts = {}, {}
    for name, renamed, shape in listed:
        hub[name] = drawn(name, shape)
        parts.setdefault(renamed, []).append(hub[name])
    return hub, {name: np.stack(each) if "_exps" in name else np.concatenate(each, -1) for name, each in parts.items()}


def v4_mtp(config):
    hidden, block = config["hidden_size"], f"blk.{config['num_hidden_layers']}."
    yield from ((f"mtp.0.{hub}", block + name, shape) for hub, name, shape in window_layer(config))
    yield from ((f"mtp.0.{part}_proj.weight", f"{block}nextn.eh_proj.weight", (hidden, hidden)) for part in "eh")
    yield from ((f"mtp.0.{part}norm.weight", f"{block}nextn.{part}norm.weight", (hidden,)) for part in "eh")
    yield "mtp.0.norm.weight", f"{block}nextn.shared_head_norm.weight", (hidden,)
    yield from v4.streams("mtp.0.hc_head", "output_hc", config, config["hc_mult"], 1)


def dspark(config, is_v41):
    hidden, rank, last = config["hidden_size"], config["dspark_markov_rank"], f"mtp.{STAGES - 1}."
    for stage in range(STAGES):
        yield from ((f"mtp.{stage}.{hub}", f"blk.{stage}.{name}", shape) for hub, name, shape in window_layer(config))
    yield "mtp.0.main_proj.weight", "fc.weight", (hidden, hidden * len(config["dspark_target_layer_ids"]))
    yield "mtp.0.main_norm.weight", "enc.output_norm.weight", (hidden,)
    yield f"{last}norm.weight", "output_norm.weight", (hidden,)
    for number, name in enumerate(("embed", "head") if is_v41 else ("markov_w1", "markov_w2"), 1):
        yield f"{last}markov_head.{name}.weight", f"markov_w{number}.weight", (config["vocab_size"], rank)
    yield f"{last}confidence_head.proj.weight", "conf_proj.weight", (1, hidden + rank)
    if not is_v41:
        yield from v4.streams(f"{last}hc_head", "output_hc", config, config["hc_mult"], 1)


def write_v4_mtp(folder, family, container, edit, **changes):
    config = VARIANTS["v4"] | changes
    hub, converted = in_both_forms(v4_mtp(config))
    if container == "hub":
        return write_hub(folder / "model", "v4", edit=lambda all: (all.update(hub), edit(all)), **changes), None
    shared = {}
    target = write_gguf(folder / "model.gguf", "v4", edit=shared.update, **changes)
    converted |= {name: shared[name] for name in ("token_embd.weight", "output_norm.weight", "output.weight")}
    keys = metadata_of(config | deeper(config), split_kv=False) | {"nextn_predict_layers": 1}
    edit(converted)
    return target, save_gguf(folder / "mtp-model.gguf", "deepseek4", keys, converted)


def write_dspark(folder, family, container, edit, format="f32", **changes):
    is_v41 = family == "v4.1"
    changes = (V41_DSPARK if is_v41 else V4_DSPARK) | changes
    config = (v41.CONFIG if is_v41 else VARIANTS["v4"]) | changes
    config |= {key: config.get(f"dspark_{key}", config[key]) for key in ("n_routed_experts", "num_experts_per_tok")}
    hub, converted = in_both_forms(dspark(config, is_v41))
    if container == "hub":

        def add(tensors):
            tensors.pop("mtp.0.norm.weight", None)
            tensors.update(hub)
            edit(tensors)

        path = folder / "model"
        return v41.write_v41_hub(path, edit=add, **changes) if is_v41 else write_hub(
            path, "v4", edit=add, **changes
        ), None
    path = folder / "model.gguf"
    target = (
        v41.write_v41_gguf(path, format=format, **changes)
        if is_v41
        else write_gguf(path, "v4", format=format, **changes)
    )
    own = {"model_type": "deepseek_v4", "num_hidden_layers": STAGES, "compress_ratios": [0] * STAGES}
    keys = metadata_of(config | own | {"num_hash_layers": 0}, split_kv=False)
    absent = "embedding_length_out" + "|indexer|scaling|compress_rope|hash" * is_v41
    keys = {key: value for key, value in keys.items() if not re.search(absent, key)} | {
        "block_size": config["dspark_block_size"],
        "target_layers": [layer + (not is_v41) for layer in config["dspark_target_layer_ids"]],
    }
    if is_v41:
        keys |= dict.fromkeys(("hyper_connection.single_pass", "sample_from_anchor", "has_confidence_head"), True)
    edit(converted)
    mask = config["dspark_noise_token_id"]
    return target, save_gguf(folder / "dspark.gguf", "dflash", keys, converted, format, mask_token=mask)


def write_small(folder, family, container="hub", edit=lambda tensors: None, **changes):
    """On the hub, it has the tokenizer of `write_tiny`, or V4.1's own."""
    if container == "hub":
        write_tiny(folder / "model")
    return write_drafted(folder, family, container, edit, **SMALL[family] | changes)


def write_drafted(folder, family, container="hub", edit=lambda tensors: None, **changes):
    """`edit` may change the tensors of the file that has the drafter, and `changes` the config."""
    folder.mkdir(parents=True, exist_ok=True)
    if family in DSPARK_FAMILIES:
        return Files("dspark", *write_dspark(folder, family, container, edit, **changes))
    write = write_v4_mtp if family == "v4" else write_qwen if family.startswith("qwen") else write_mla
    return Files("mtp", *write(folder, family, container, edit, **changes))
