"""Makes transformers read a config as the publishers' code does.

That code is `modeling_deepseek.py` for V2, V3 and Kimi-K2, and `inference/model.py` for V3.2 and V4.
"""

import math

LATENT = ("deepseek_v2", "deepseek_v3", "kimi_k2", "deepseek_v32")
YARN_DEFAULTS = {"original_max_position_embeddings": 4096, "mscale": 1, "mscale_all_dim": 0}


def as_published(config):
    """The same model, in keys that transformers cannot read otherwise."""
    config = dict(config)
    scaling = config.get("rope_scaling") or {}
    if config["model_type"] in LATENT and "yarn" in (scaling.get("type"), scaling.get("rope_type")):
        config.pop("original_max_position_embeddings", None)
        scaling = YARN_DEFAULTS | scaling
        over, under = (1 + scaling[key] * math.log(scaling["factor"]) / 10 for key in ("mscale", "mscale_all_dim"))
        config["rope_scaling"] = {"attention_factor": over / under} | scaling
    if config["model_type"] in ("deepseek_v2", "deepseek_v3", "kimi_k2") and config["num_experts_per_tok"] == 1:
        config["norm_topk_prob"] = False
    if config.get("swiglu_limit") == 0:
        config["swiglu_limit"] = math.inf
    if config["model_type"] == "deepseek_v4" and "partial_rotary_factor" not in config:
        # Transformers turns the width into a share and back, which can round it down.
        config["partial_rotary_factor"] = (config["qk_rope_head_dim"] + 0.5) / config["head_dim"]
    return config


def normalised(router, inputs, outputs):
    """This also undoes `routed_scaling_factor`, which V2 applies only to weights that it does not normalise."""
    logits, weights, experts = outputs
    return logits, weights / weights.sum(-1, keepdim=True), experts


def patch_routers(model):
    if model.config.model_type == "deepseek_v2" and model.config.norm_topk_prob:
        for layer in model.model.layers[model.config.first_k_dense_replace :]:
            layer.mlp.gate.register_forward_hook(normalised)
