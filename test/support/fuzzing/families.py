"""A tiny model of each family, with drawn sizes."""

import json
from functools import partial

from safetensors.numpy import load_file, save_file

from support import VARIANTS, gqa_variants, mla_relatives, qwen3_5, v41, write_gguf, write_hub
from support.drafter_files import DSPARK_FAMILIES, MTP_FAMILIES, SMALL, Files, write_drafted

EDGES = (2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 96)
QWEN3_5 = {f"qwen-{name}": config for name, config in qwen3_5.VARIANTS.items()}
CONFIGS = VARIANTS | gqa_variants.VARIANTS | mla_relatives.RELATIVES | QWEN3_5 | {"v4.1": v41.CONFIG}
LLAMAS = ("llama", "llama-tied", "llama3")
MEMBERS = {
    ("hub", "deepseek_v2"): ("v2", "v2-lite"),
    ("hub", "deepseek_v3"): ("v3",),
    ("hub", "deepseek_v32"): ("v3.2",),
    ("hub", "deepseek_v4"): ("v4",),
    ("hub", "deepseek_v41"): ("v4.1",),
    ("hub", "kimi_k2"): ("kimi-k2",),
    ("hub", "kimi_k25"): ("kimi-k2.5",),
    ("hub", "glm4_moe_lite"): ("glm-4.7",),
    ("hub", "glm_moe_dsa"): ("glm-5.2",),
    ("hub", "glm5_next"): ("glm-5.3",),
    ("hub", "glm5_next_text"): ("glm-5.3",),
    ("hub", "kimi_linear"): ("kimi-linear",),
    ("hub", "granitemoe"): ("granitemoe",),
    ("hub", "llama"): LLAMAS,
    ("hub", "ministral"): ("ministral",),
    ("hub", "mistral"): ("mistral", "ministral"),
    ("hub", "qwen2"): ("qwen2", "qwen2-windows"),
    ("hub", "qwen3"): ("qwen3", "qwen3-windows"),
    ("hub", "qwen3_moe"): ("qwen3-moe", "qwen3-moe-with-mlps", "qwen3-moe-windows"),
    ("hub", "qwen3_5"): ("qwen-dense",),
    ("hub", "qwen3_5_text"): ("qwen-dense",),
    ("hub", "qwen3_5_moe"): ("qwen-moe",),
    ("hub", "qwen3_5_moe_text"): ("qwen-moe",),
    ("gguf", "deepseek2"): ("v2", "v2-lite", "v3", "v3", "kimi-k2", "kimi-k2.5", "glm-4.7"),
    ("gguf", "deepseek32"): ("v3.2",),
    ("gguf", "deepseek4"): ("v4",),
    ("gguf", "deepseek41"): ("v4.1",),
    ("gguf", "glm-dsa"): ("glm-5.2",),
    ("gguf", "glm5-next"): ("glm-5.3",),
    ("gguf", "glm5next"): ("glm-5.3",),
    ("gguf", "kimi-linear"): ("kimi-linear",),
    ("gguf", "granitemoe"): ("granitemoe",),
    ("gguf", "llama"): LLAMAS,
    ("gguf", "qwen2"): ("qwen2",),
    ("gguf", "qwen3"): ("qwen3",),
    ("gguf", "qwen3moe"): ("qwen3-moe",),
    ("gguf", "qwen35"): ("qwen-dense",),
    ("gguf", "qwen35moe"): ("qwen-moe",),
}
"""The variants that stand for each of vyrec's `FAMILIES`."""
ALIASES = ("glm5next", "glm5_next_text", "qwen3_5_text", "qwen3_5_moe_text", "ministral")
"""Other names of a family. `write_drafted` knows only the usual ones."""


def size(draw, least=2, most=100):
    return draw.choice([draw.randint(least, most), draw.choice([n for n in EDGES if least <= n <= most])])


def own_drafters(family, variant):
    kinds = ["mtp"] * (variant in MTP_FAMILIES) + ["dspark"] * (variant in ("v4", *DSPARK_FAMILIES))
    return [] if family[1] in ALIASES else kinds


def draw_layers(draw, variant):
    """Few, where the config does not tie its layers to each other."""
    config, count = CONFIGS[variant], draw.choice([1, 1, 2])
    if variant == "v4.1":
        small = {key: value for key, value in SMALL[variant].items() if key in config}
        return draw.choice([small, {}])
    if variant in QWEN3_5:
        kinds = draw.sample(["linear_attention", "full_attention"], count)
        return {"num_hidden_layers": count, "layer_types": kinds}
    if config.keys() & {"layer_types", "indexer_types", "linear_attn_config", "mlp_only_layers", "max_window_layers"}:
        return {}
    drawn = {
        "num_hidden_layers": count,
        "first_k_dense_replace": draw.randrange(count + (draw.random() < 0.1)),
        "compress_ratios": [*(draw.choice([0, 4, 4, 128]) for _ in range(count)), 0],
        "num_hash_layers": draw.randint(0, 1),
    }
    return {key: value for key, value in drawn.items() if key in config}


def draw_sizes(draw, variant, block, is_strict):
    """Most matrices get rows of whole blocks, or all if it `is_strict`. The others are stored in another format."""
    config, is_v4 = CONFIGS[variant], variant in ("v4", "v4.1")

    def width():
        unit = block if is_strict else draw.choice([block] * 6 + [min(block, 32), 1])
        return size(draw, 4) if unit == 1 else unit * draw.randint(1, 3 if unit <= 32 else 1 + (draw.random() < 0.3))

    rotated, linear_heads = 2 * size(draw, 1, 32), draw.randint(1, 3)
    groups, in_group = draw.choice([1, 1, 2, 3, 4]) if config.get("n_group", 1) > 1 else 1, draw.randint(2, 9)
    kept_groups, shared_heads = draw.randint(1, groups), draw.choice([1, 1, 2, 3])
    heads = shared_heads * draw.choice([1, 2, 3, 4, 5, 8, 16, 17])
    drawn = {
        "vocab_size": 101 if variant == "v4.1" else size(draw, 7, 300),  # V4.1 maps each token of its tokenizer.
        "hidden_size": max(width(), 12),
        "intermediate_size": width(),
        "moe_intermediate_size": width(),
        "shared_expert_intermediate_size": width(),
        "num_attention_heads": heads,
        "num_key_value_heads": heads if "kv_lora_rank" in config else 1 if is_v4 else shared_heads,
        "head_dim": rotated + is_v4 * draw.choice([0, 2, 32 - rotated % 32, 2 * size(draw)]),
        "q_lora_rank": width(),
        "kv_lora_rank": width(),
        "qk_nope_head_dim": size(draw),
        "qk_rope_head_dim": rotated,
        "v_head_dim": size(draw),
        "n_routed_experts": groups * in_group,
        "num_local_experts": in_group,
        "n_group": groups,
        "topk_group": kept_groups,
        "num_experts_per_tok": draw.randint(1, min(kept_groups * in_group, 8)),
        "n_shared_experts": 1 if is_v4 else draw.choice([0, 1, 1, 2]),
        "index_n_heads": size(draw, 16, 40),  # With fewer, ranks tie at zero.
        "index_head_dim": rotated + draw.choice([0, 2, 32 - rotated % 32]),
        "index_topk": -(-size(draw, 2, 70) // (pool := config.get("index_kpool", 1))) * pool,
        "sliding_window": size(draw, 2, 130),
        "o_groups": shared_heads,
        "o_lora_rank": width(),
        "hc_mult": draw.randint(2, 4),
        "linear_num_key_heads": linear_heads,
        "linear_num_value_heads": linear_heads * draw.randint(1, 3),
        "linear_key_head_dim": (linear := size(draw, 4, 64)),
        "linear_value_head_dim": linear,
        "linear_conv_kernel_dim": (taps := draw.randint(2, 5)),
        "linear_attn_config": config.get("linear_attn_config", {})
        | {"num_heads": heads, "head_dim": linear, "short_conv_kernel_size": taps},
    }
    drawn["candidate_block_size"] = (candidates := draw.randint(2, 9))
    drawn["candidate_topk_blocks"] = drawn["index_topk"] // candidates + draw.randint(2, 4)
    if variant == "v4.1":  # Its experts are made in FP4, two to a byte.
        drawn |= {key: drawn[key] + drawn[key] % 2 for key in ("hidden_size", "moe_intermediate_size")}
    if variant in QWEN3_5:
        drawn["head_dim"] = 8 * draw.randint(1, 9)  # A quarter of it is rotated.
    if "head_dim" not in config and "kv_lora_rank" not in config:
        drawn["hidden_size"] = heads * (32 if block > 1 else max(rotated, 12))
    drawn |= {own: drawn[usual] for usual, own in mla_relatives.KIMI_KEYS.items() if usual in drawn}
    return {key: value for key, value in drawn.items() if config.get(key)} | draw_layers(draw, variant)


def routed_layers(config):
    """Their numbers, and how many experts each has."""
    experts = config.get("n_routed_experts") or config.get("num_local_experts") or config.get("num_experts")
    layers = range(config.get("first_k_dense_replace", 0), config["num_hidden_layers"] if experts else 0)
    step, dense = config.get("decoder_sparse_step", 1), config.get("mlp_only_layers", ())
    return [layer for layer in layers if (layer + 1) % step == 0 and layer not in dense], experts


def unwrap(folder):
    """To the text model alone."""
    config, file = json.loads((folder / "config.json").read_text()), folder / "model.safetensors"
    (folder / "config.json").write_text(json.dumps(config["text_config"]))
    kept = {name: values for name, values in load_file(file).items() if ".visual." not in name}
    save_file({name.replace(".language_model.", "."): values for name, values in kept.items()}, file)


def write_family(folder, family, variant, sizes, drafter, draw):
    """In float32, except for V4.1's hub folder."""
    (kind, name), joined = family, draw.random() < 0.2
    if drafter in ("mtp", "dspark"):
        layers = range((CONFIGS[variant] | sizes)["num_hidden_layers"])
        taps = {"dspark_target_layer_ids": list(layers[-2:])} if drafter == "dspark" else {}
        return write_drafted(folder, "v4-dspark" if taps and variant == "v4" else variant, kind, **sizes, **taps)
    if variant == "v4.1":
        hub, gguf = v41.write_v41_hub, v41.write_v41_gguf
    elif variant in QWEN3_5:
        hub = partial(qwen3_5.write_hub, variant=(short := variant.removeprefix("qwen-")))
        gguf = partial(qwen3_5.write_gguf, variant=short, joined=joined)
    elif variant in mla_relatives.RELATIVES:
        hub = partial(mla_relatives.write_relative, variant=variant)
        gguf = partial(mla_relatives.write_relative_gguf, variant=variant, architecture=name)
    elif variant in gqa_variants.VARIANTS:
        hub = partial(gqa_variants.write_hub, variant=variant, model_type=name)
        gguf = partial(gqa_variants.write_gguf, variant=variant, joined=joined)
    else:
        hub = partial(write_hub, variant=variant)
        gguf = partial(write_gguf, variant=variant, split_kv=draw.random() < 0.7, joined=joined and variant != "v4")
    folder.mkdir()
    path = hub(folder / "model", **sizes) if kind == "hub" else gguf(folder / "model.gguf", **sizes)
    if name.endswith("_text"):
        unwrap(path)
    return Files(None, path)
