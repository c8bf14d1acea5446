"""What checkpoints call the tensors of their drafters. `Mtp.names` says how to read these."""

from vyrec.models.deepseek_v4_names import streams
from vyrec.models.tensor_names import Names

HUB_MTP: Names = {
    "draft_state_gain": ("{first}hnorm.weight",),
    "draft_token_gain": ("{first}enorm.weight",),
    "draft_input": ("{first}eh_proj.weight",),
    "final_gain": ("{first}shared_head.norm.weight",),
}

HUB_QWEN_MTP: Names = {
    role: (f"mtp.{name}", f"model.mtp.{name}")
    for role, name in {
        "layer": "layers.",
        "draft_state_gain": "pre_fc_norm_hidden.weight",
        "draft_token_gain": "pre_fc_norm_embedding.weight",
        "draft_input": "fc.weight",
        "final_gain": "norm.weight",
    }.items()
}

HUB_V4_DRAFTER: Names = {
    "layer": ("mtp.", "model.mtp."),
    "final_gain": ("{last}norm.weight",),
    **streams("final", "{last}hc_head_"),
}

HUB_V4_MTP: Names = {
    **HUB_MTP,
    **HUB_V4_DRAFTER,
    "draft_state": ("{first}h_proj.weight",),
    "draft_token": ("{first}e_proj.weight",),
}

GGUF_MTP: Names = {
    "draft_state_gain": ("{first}nextn.hnorm.weight",),
    "draft_token_gain": ("{first}nextn.enorm.weight",),
    "draft_input": ("{first}nextn.eh_proj.weight",),
    "final_gain": ("{first}nextn.shared_head_norm.weight", "output_norm.weight"),
}

HUB_DSPARK: Names = HUB_V4_DRAFTER | {
    "taps": ("{first}main_proj.weight",),
    "taps_gain": ("{first}main_norm.weight",),
    "markov_embedding": ("{last}markov_head.embed.weight", "{last}markov_head.markov_w1.weight"),
    "markov_head": ("{last}markov_head.head.weight", "{last}markov_head.markov_w2.weight"),
    "confidence": ("{last}confidence_head.proj.weight",),
}

GGUF_DSPARK: Names = {
    "taps": ("fc.weight",),
    "taps_gain": ("enc.output_norm.weight",),
    "markov_embedding": ("markov_w1.weight",),
    "markov_head": ("markov_w2.weight",),
    "confidence": ("conf_proj.weight",),
}
