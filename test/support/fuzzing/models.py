"""A model, its files and its options, all drawn from one seed."""

from dataclasses import dataclass, replace
from random import Random

from support import VARIANTS
from support.fuzzing.builds import Build
from support.fuzzing.families import CONFIGS, MEMBERS, draw_sizes, own_drafters, routed_layers
from support.fuzzing.storage import GGUF_FORMATS, HUB_FORMATS, UNMAPPABLE, block_of
from vyrec.driver.options import CONVERSIONS, EXPERT_CACHES
from vyrec.formats.kv_cache import KV_CACHES

POPULAR = [("gguf", name) for name in ("deepseek2", "deepseek2", "deepseek32", "deepseek4", "deepseek4", "llama")]
"""These are drawn more often."""
MOST_WORK, EMULATED_WORK = 60_000, 8_000
"""Tokens times layers times the hidden size, so that a case takes less time than a compile."""


@dataclass(frozen=True)
class DrawnModel:
    build: Build
    family: tuple
    variant: str
    formats: list
    sizes: dict
    longest: int
    """Tokens in a sequence."""
    has_lora: bool
    options: dict
    """Of `vyrec.load`."""

    @property
    def config(self):
        return CONFIGS[self.variant] | self.sizes


def in_whole_blocks(sizes, block):
    """The widths of cached rows, rounded up. Only some formats of a cache have dot products of their own."""
    widths = ("head_dim", "kv_lora_rank", "qk_rope_head_dim", "index_head_dim")
    return {key: -(-sizes[key] // block) * block for key in widths if key in sizes}


def draw_placement(draw, config, is_gpu, can_map):
    """Its passes. Often a small batch, so that steps fill their buffers up to the guards."""
    options = {"batch": draw.choice([16, 17, 33, 64, 100])} if draw.random() < 0.6 else {}
    layers, experts = routed_layers(config)
    if layers and draw.random() < 0.35:
        moved = sorted(draw.sample(layers, draw.randint(1, min(len(layers), 2))))
        options |= {"host": moved, "stream_from": draw.choice([0, 2, 9, 20])} if is_gpu else {}
        options |= {"mapped": moved[: draw.randint(1, 2)]} if can_map and (not is_gpu or draw.random() < 0.3) else {}
        if is_gpu and (count := draw.randrange(experts) * (draw.random() < 0.7)):
            options["hot"] = [expert for _ in moved for expert in draw.sample(range(experts), count)]
    spelt = (
        f"{name}={','.join(map(str, value)) if isinstance(value, list) else value}" for name, value in options.items()
    )
    passes = [f"place-experts{{{' '.join(spelt)}}}"]
    return passes + [f"slice-experts{{most_bytes=1 most_slices={draw.randint(1, 3)}}}"] * ("host" in options)


def draw_model(build):
    draw = Random(f"model {build.seed}")
    variant = draw.choice(MEMBERS[family := draw.choice([*MEMBERS, *POPULAR])])
    if family[0] == "gguf":
        formats = draw.choices([*GGUF_FORMATS, "q4_0", "q8_0", "q4_k"], k=draw.choice([1, 1, 1, 2]))
    else:
        formats = ["fp4" if variant == "v4.1" else draw.choice(HUB_FORMATS)]
    block = max(map(block_of, formats))
    sizes = draw_sizes(draw, variant, block, is_strict=family[0] == "hub")
    longest = draw.choice([draw.randint(2, 20), draw.randint(20, 140), draw.randint(126, 140), draw.randint(250, 600)])
    work = sizes["hidden_size"] * (CONFIGS[variant] | sizes)["num_hidden_layers"]
    longest = min(longest, (EMULATED_WORK if build.is_emulated else MOST_WORK) // work + 10)
    drafter = draw.choice(["off", "lookup", "auto", *own_drafters(family, variant) * 2])
    drafter = "model" if drafter == "auto" and draw.random() < 0.2 else drafter
    if drafter in ("mtp", "dspark"):  # For the prompt of `draft_logits`.
        longest, sizes["vocab_size"] = max(longest, 80), max(sizes["vocab_size"], 101)
    options = {"speculate": drafter, "context": draw.choice([longest, longest + 1, 1024])}
    caches = [cache for cache in KV_CACHES if cache != "fp4" or variant == "v4.1"]
    if (cache := draw.choice([KV_CACHES[0], *caches])) != KV_CACHES[0]:
        options["kv_cache"] = cache
        sizes |= in_whole_blocks(sizes, draw.choice([1, 4, 16, 64, 64] if cache == "q8_0" else [32, 64]))
    is_plain = drafter not in ("mtp", "dspark")
    if is_plain and draw.random() < 0.15:
        options["weights"] = draw.choice(CONVERSIONS)
    has_lora = is_plain and variant in VARIANTS and variant != "v4" and draw.random() < 0.2
    can_map = not has_lora and formats[0] not in UNMAPPABLE
    options["passes"] = draw_placement(draw, CONFIGS[variant] | sizes, build.is_gpu, can_map)
    if "hot=" in options["passes"][0]:
        options["expert_cache"] = draw.choice(EXPERT_CACHES)
    options |= {"target": build.target, "precision": build.precision, "disable_passes": build.disabled}
    # Spread weights cannot be shared with a second program, and guards go by names that a second model has too.
    build = replace(build, spreads=build.spreads and is_plain and drafter != "model")
    return DrawnModel(build, family, variant, formats, sizes, longest, has_lora, options)
