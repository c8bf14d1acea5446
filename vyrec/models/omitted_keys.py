"""What a published DeepSeek or Kimi model was trained with, where its GGUF file does not say.

Until late 2025, llama.cpp's converter wrote neither expert groups nor YaRN's betas. A file's router shows its family:
fine-tuning, merging and dropping layers all leave that as it is, though they change names and layer counts.
"""

import math
from collections.abc import Mapping
from typing import Any

V2, V3, KIMI_K2 = ("softmax", 160, 6), ("sigmoid", 256, 8), ("sigmoid", 384, 8)
"""The scoring, the experts and how many a token uses."""
KIMI_K2_SCALE = 2.827
GROUPS = {V2: {"n_group": 8, "topk_group": 3}, V3: {"n_group": 8, "topk_group": 4}}
"""V2-Lite and Kimi-K2 have none. Nor has a model with experts pruned, since the rest have left their places."""


def omitted_keys(scoring: str, stated: Mapping[str, Any]) -> dict[str, Any]:
    router = (scoring, stated["n_routed_experts"], stated["num_experts_per_tok"])
    # A pruned Kimi-K2 keeps its RoPE and its scale, and may be left with as many experts as V3 has.
    has_kimis_scale = math.isclose(stated["routed_scaling_factor"], KIMI_K2_SCALE, rel_tol=1e-6)
    if router == KIMI_K2 or (scoring == "sigmoid" and has_kimis_scale):
        return {"beta_fast": stated["beta_fast"] or 1.0}
    groups = GROUPS.get(router, {})
    return groups if all(stated[key] in (None, value) for key, value in groups.items()) else {}
