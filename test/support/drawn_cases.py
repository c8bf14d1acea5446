"""A model and a way to compile and feed it, all drawn from one seed."""

from dataclasses import dataclass
from itertools import accumulate
from random import Random

from support import VARIANTS, write_gguf, write_hub
from support.scaled import write_scaled
from support.tensors import random_tensors
from vyrec.passes.pipeline import PIPELINE, PLACING, REQUIRED
from vyrec.targets import is_on_device

BLOCKS = dict.fromkeys(("f32", "f16", "bf16"), 1)
BLOCKS |= dict.fromkeys(("q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "mxfp4", "iq4_nl"), 32)
BLOCKS |= dict.fromkeys(("q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs", "iq3_s", "iq3_xxs", "iq2_s", "iq2_xxs"), 256)
OPTIONAL = [step.name for steps in PIPELINE.values() for step in steps if step.name not in (*REQUIRED, *PLACING)]
EDGES = (2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 96)


@dataclass(frozen=True)
class Case:
    seed: int
    variant: str
    container: str
    format: str
    sizes: dict
    options: dict
    """Of `vyrec.load`."""
    tokens: list
    splits: list
    """For each of two sequences, where its feeds end."""
    spreads: bool
    """Whether each buffer gets guards of its own. If not, buffers share the arena as usual, and only that has them."""
    draws_schedules: bool = False
    """Whether kernels get schedules from their spaces, in place of the defaults."""

    def write(self, folder):
        """The model, and one with equal values for the reference."""
        if self.container == "scaled":
            config, is_fp4 = VARIANTS[self.variant] | self.sizes, self.format == "fp4"
            return write_scaled(
                folder,
                config,
                random_tensors(config, self.seed),
                lambda name: "_proj" in name and "indexer" not in name,
                block=(32, 32) if is_fp4 else Random(self.seed).choice([(128, 128), (32, 32), (12, 32)]),
                scale_format="f8_e8m0" if is_fp4 else "f32",
                fp4=lambda name: is_fp4 and ".experts." in name,
            )
        if self.container == "hub":
            return [write_hub(folder, self.variant, dtype=self.format, seed=self.seed, **self.sizes)] * 2
        layout = {"split_kv": self.seed % 3 > 0, "joined": self.seed % 5 == 0 and self.variant != "v4"}
        path = folder / "model.gguf"
        return [write_gguf(path, self.variant, format=self.format, seed=self.seed, **layout, **self.sizes)] * 2


def draw_sizes(draw, variant, block):
    config = VARIANTS[variant]

    def size(least=2, most=100):
        return draw.choice([draw.randint(least, most), draw.choice([n for n in EDGES if least <= n <= most])])

    def width():
        """Of a matrix. One that is not whole blocks is stored in another format."""
        unit = draw.choice([block] * 6 + [min(block, 32), 1])
        return size(4) if unit == 1 else unit * draw.randint(1, 3 if unit == 32 else 1 + (draw.random() < 0.3))

    layers, rotated = draw.choice([1, 1, 2]), 2 * size(1, 32)
    groups, in_group = draw.choice([1, 1, 2, 3, 4]) if config.get("n_group", 1) > 1 else 1, draw.randint(2, 9)
    kept_groups, shared_heads = draw.randint(1, groups), draw.choice([1, 1, 2, 3])
    heads = shared_heads * draw.choice([1, 2, 3, 4, 5, 8, 16, 17])
    drawn = {
        "vocab_size": size(7, 300),
        "hidden_size": max(width(), 12),
        "intermediate_size": width(),
        "moe_intermediate_size": width(),
        "num_hidden_layers": layers,
        "first_k_dense_replace": draw.randrange(layers + (draw.random() < 0.1)),
        "num_attention_heads": heads,
        "num_key_value_heads": heads if "kv_lora_rank" in config else 1 if variant == "v4" else shared_heads,
        "head_dim": rotated + (variant == "v4") * draw.choice([0, 2, 32 - rotated % 32, 2 * size()]),
        "q_lora_rank": width(),
        "kv_lora_rank": width(),
        "qk_nope_head_dim": size(),
        "qk_rope_head_dim": rotated,
        "v_head_dim": size(),
        "n_routed_experts": groups * in_group,
        "num_local_experts": in_group,
        "n_group": groups,
        "topk_group": kept_groups,
        "num_experts_per_tok": draw.randint(1, min(kept_groups * in_group, 8)),
        "n_shared_experts": 1 if variant == "v4" else draw.choice([0, 1, 1, 2]),
        "index_n_heads": size(16, 40),  # With fewer, ranks tie at zero.
        "index_head_dim": rotated + draw.choice([0, 2, 32 - rotated % 32]),
        "index_topk": size(2, 70),
        "compress_ratios": [draw.choice([0, 4, 4, 128]) for _ in range(layers)],
        "sliding_window": size(2, 130),
        "o_groups": shared_heads,
        "o_lora_rank": width(),
        "hc_mult": draw.randint(2, 4),
        "num_hash_layers": draw.randint(0, 1),
    }
    if variant == "granitemoe":
        head = 32 if block > 1 else rotated
        drawn["hidden_size"] = max(heads * head, 2 * head * shared_heads)
        drawn["num_attention_heads"] = drawn["hidden_size"] // head
    return {key: value for key, value in drawn.items() if config.get(key) is not None}


def in_whole_blocks(sizes, block):
    """The widths of cached rows, rounded up. Only some formats of a cache have dot products of their own."""
    widths = ("head_dim", "kv_lora_rank", "qk_rope_head_dim", "index_head_dim")
    return {key: -(-sizes[key] // block) * block for key in widths if key in sizes}


def draw_placement(draw, sizes, is_gpu):
    """Its passes. Often a small batch, so that steps fill their buffers up to the guards."""
    options = {"batch": draw.choice([16, 17, 33, 64, 100])} if draw.random() < 0.6 else {}
    last = sizes["num_hidden_layers"] - 1
    if "num_experts_per_tok" in sizes and sizes.get("first_k_dense_replace", 0) <= last and draw.random() < 0.25:
        options |= {"host": last, "stream_from": draw.choice([0, 2, 9, 20])} if is_gpu else {}
        options |= {"mapped": last} if not is_gpu or draw.random() < 0.3 else {}
        experts = sizes.get("n_routed_experts") or sizes["num_local_experts"]
        if is_gpu and (hot := draw.sample(range(experts), draw.randrange(experts) * (draw.random() < 0.7))):
            options["hot"] = ",".join(map(str, hot))
    passes = [f"place-experts{{{' '.join(f'{name}={value}' for name, value in options.items())}}}"]
    return passes + [f"slice-experts{{most_bytes=1 most_slices={draw.randint(1, 3)}}}"] * ("host" in options)


def draw_split(draw, length):
    ends = accumulate(draw.choice([1, 1, 2, draw.randint(3, 18), draw.randint(1, length)]) for _ in range(8))
    return [*(end for end in ends if end < length), length]


def draw_case(seed, targets):
    """The target is drawn late, so a case is the same model for any `targets`."""
    draw = Random(seed)
    variant = draw.choice([*VARIANTS, "v4", "v4", "v3.2"])
    container = draw.choice(["gguf", "gguf", "gguf", "hub", "scaled" if variant in ("v3", "v3.2") else "gguf"])
    formats = {"gguf": [*BLOCKS, "q4_0", "q8_0", "q4_k"], "hub": ["f32", "f16", "bf16"], "scaled": ["fp8", "fp4"]}
    format = draw.choice(formats[container])
    sizes = draw_sizes(draw, variant, BLOCKS.get(format, 1))
    if format == "fp4":
        sizes |= {key: 32 * draw.randint(1, 3) for key in ("hidden_size", "moe_intermediate_size")}
    length = draw.choice([draw.randint(1, 20), draw.randint(20, 140), draw.randint(126, 140), draw.randint(250, 600)])
    tokens = [draw.randrange(sizes["vocab_size"]) for _ in range(length)]
    splits, spreads = [draw_split(draw, length) for _ in range(2)], draw.random() < 0.6
    options = {
        "precision": draw.choice(["exact", "fast"]),
        "threads": draw.choice([1, 2, 3, 5]),
        "context": draw.choice([length, length + 1, 1024]),
        "disable_passes": draw.sample(OPTIONAL, draw.choice([0, 0, 1, 2, 4, len(OPTIONAL) // 2])),
    }
    target = targets[int(draw.random() * len(targets))]
    options |= {"target": target, "passes": draw_placement(draw, sizes, is_on_device(target))}
    if (own := Random(f"kv_cache {seed}")).random() < 0.3:
        options["kv_cache"] = "q8_0"
        sizes |= in_whole_blocks(sizes, own.choice([1, 4, 16, 64, 64]))
    if "hot=" in options["passes"][0]:
        options["expert_cache"] = draw.choice(["fixed", "adaptive"])
    return Case(seed, variant, container, format, sizes, options, tokens, splits, spreads, draw.random() < 0.4)
