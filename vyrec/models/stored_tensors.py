"""Checks the tensors that a model needs against those that a checkpoint has."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from vyrec.dialects.nn import Shape
from vyrec.errors import CheckpointError, ConfigError
from vyrec.formats.catalogue import E2M1
from vyrec.formats.checkpoint import Checkpoint, StoredTensor
from vyrec.formats.encoding import Format
from vyrec.formats.indices import INDEX_FORMATS
from vyrec.formats.scaled import Scales
from vyrec.models.block_scales import Fp8Scheme, find_gguf_scales, find_scales
from vyrec.models.config import Config

HEADS = ("num_attention_heads", "head_dim", "qk_nope_head_dim", "qk_rope_head_dim", "key_length_mla")
VALUES = ("num_attention_heads", "head_dim", "v_head_dim", "value_length_mla")
EXPERTS = ("n_routed_experts", "num_experts", "num_local_experts")
CALIBRATIONS = (".input_scale", ".k_scale", ".v_scale")
"""They only say how to round activations and the KV cache to FP8 or FP4, which vyrec does not do."""
SIZED_BY = {
    "embedding|head": ("vocab_size", "hidden_size"),
    "(final|attention|mlp)_gain": ("hidden_size",),
    "rope_divisors|(query|key)_head_gain": (*HEADS, "hidden_size"),
    "query_gain": ("q_lora_rank",),
    "query_down": ("q_lora_rank", "hidden_size"),
    "query_up": (*HEADS, "q_lora_rank"),
    "query(_bias)?": (*HEADS, "hidden_size"),
    "(key|value|query_key_value)(_bias)?": ("num_key_value_heads", *HEADS, "hidden_size"),
    "kv_gain": ("kv_lora_rank",),
    "kv_down": ("kv_lora_rank", "qk_rope_head_dim", "hidden_size"),
    "(kv|key|value)_up": (*dict.fromkeys(HEADS + VALUES), "kv_lora_rank"),
    "output": ("hidden_size", *VALUES),
    "mlp_.*": ("intermediate_size", "hidden_size"),
    "shared_.*": ("n_shared_experts", "shared_expert_intermediate_size", "moe_intermediate_size", "hidden_size"),
    "draft_.*|taps.*|confidence": ("hidden_size", "target_layers"),
    "markov_.*": ("vocab_size",),
    "router_bias": EXPERTS,
    "router": (*EXPERTS, "hidden_size"),
    "experts_.*": (*EXPERTS, "moe_intermediate_size", "intermediate_size", "hidden_size"),
}
"""The keys to blame for a wrong shape, by a pattern of roles. No family has all of them."""


@dataclass(frozen=True)
class StoredTensors:
    checkpoint: Checkpoint
    config: Config
    claimed: set[str] = field(default_factory=set)

    def __contains__(self, name: str) -> bool:
        return name in self.checkpoint.tensors

    def has_shape(self, name: str, shape: Shape) -> bool:
        return name in self and self.checkpoint.tensors[name].shape == shape

    def claim(self, names: Sequence[str], shape: Shape, role: str) -> Format:
        first, *others = (self.find(name, shape, role) for name in names)
        for other in others:
            if other.encoding != first.encoding:
                raise CheckpointError(
                    f"{other.file}: {other.name} is stored as {other.encoding.upper()}, but {first.name} as "
                    f"{first.encoding.upper()}. Save the experts of a layer in one format."
                )
        self.claimed.update(names)
        return first.format

    def claim_indices(self, name: str, shape: Shape, role: str) -> Format:
        tensor = self.find(name, shape, role)
        if tensor.encoding not in INDEX_FORMATS:
            raise CheckpointError(
                f"{tensor.file}: {name} is stored as {tensor.encoding.upper()}, but it is a table of integers. "
                "Save it as I32 or I64."
            )
        self.claimed.add(name)
        return INDEX_FORMATS[tensor.encoding]

    def claim_scales(self, source: str, names: Sequence[str], quants: Format) -> Scales:
        matrices = [self.checkpoint.tensors[name].seen_as(quants.name) for name in names]
        if self.checkpoint.kind == "gguf":
            scales = find_gguf_scales(self.checkpoint, *matrices)
        else:
            scales = find_scales(self.checkpoint, self.config.fp8 or Fp8Scheme(), source, matrices)
        self.claimed.update(map(scales.tensor_name, range(len(names))))
        return scales

    def find(self, name: str, shape: Shape, role: str) -> StoredTensor:
        path, tensor = self.checkpoint.path, self.checkpoint.tensors.get(name)
        if tensor is not None and tensor.shape == shape:
            return tensor
        if tensor is not None and self.checkpoint.kind == "hub" and tensor.holds(E2M1.name, shape):
            return tensor.seen_as(E2M1.name)
        is_hub = self.checkpoint.kind == "hub"
        cure = "Use the config.json that came with these weights." if is_hub else "Convert or fetch the file again."
        if tensor is None:
            raise CheckpointError(f"{path}: the model needs {name}, which is not among the weights. {cure}")
        blamed = (*self.config.sized_by.items(), *SIZED_BY.items())
        keys = next((keys for roles, keys in blamed if re.fullmatch(roles, role)), ())
        raise CheckpointError(
            f"{tensor.file}: {name} has shape {list(tensor.shape)}, but with {self.config.quote(*keys)} in {path} "
            f"it should be {list(shape)}. {cure}"
        )

    def refuse_unclaimed(self) -> None:
        """A tensor that the graph leaves out stands for a feature that the graph lacks."""
        in_layer = re.compile(re.escape(self.config.stored_names["layer"][0]) + r"(\d{1,9})\.")
        for name in sorted(self.checkpoint.tensors.keys() - self.claimed):
            tensor, layer = self.checkpoint.tensors[name], in_layer.match(name)
            is_draft = layer is not None and int(layer[1]) >= self.config.layers
            is_skipped = self.config.skips(name) or any(fnmatchcase(name, each) for each in self.config.skipped)
            is_skipped |= self.checkpoint.kind == "gguf" and name.endswith(CALIBRATIONS)
            if not (is_draft or is_skipped or name.endswith(".rotary_emb.inv_freq") or 0 in tensor.shape):
                raise ConfigError(
                    f"{tensor.file}: vyrec does not support {name}, and leaving it out could change the results. "
                    "Use a model without it, or the config that came with these weights."
                )
