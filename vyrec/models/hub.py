"""The keys of a Hugging Face `config.json` that every family has. Defaults are those of transformers."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import PrivateAttr

from vyrec.errors import ConfigError, nearest
from vyrec.formats.catalogue import BF16, F16, F32
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.encoding import Format
from vyrec.formats.multimodal import key_prefix, model_prefix, wrapped_name
from vyrec.formats.safetensors.quantisation import CURE, OWN_EXPERT_FORMATS
from vyrec.models.block_scales import Fp8Scheme
from vyrec.models.config import Config
from vyrec.models.drafters.names import HUB_MTP
from vyrec.models.quantization_config import Quantization
from vyrec.models.rope import RopeParameters
from vyrec.models.tensor_names import HUB, Names
from vyrec.models.validation import Absent, Count, Length, ListOf, Off, On, One, Positive, Theta, Width, only, show

DTYPES = {"float32": F32, "float16": F16, "bfloat16": BF16}
Dtype = Annotated[Any, only(*DTYPES)]
MISSPELT = 0.9
"""Keys that mean different things come close to this likeness: intermediate_size and moe_intermediate_size."""
LOOKALIKES = {"o_lora_rank", "qk_nope_head_dim", "rope_interleave"}
"""Keys of one family that are even closer to those of another."""
MOST_KEYS = 4096


class HubConfig(Config):
    """A family whose config is a Hugging Face `config.json`. It is a pydantic model, with a field for each key.

    Keys of the types `Off`, `On`, `One`, `Absent` and `only(...)` refuse features that would change the result. A
    family that implements one declares the key again, as in `attention_bias: bool = False`.

    A multimodal model's fields are the keys of its `text_config`, but for `architectures`, which is the wrapper's. Its
    `tensor_names` start with `model.` as usual, whatever prefix the checkpoint has. `skipped` lists its other tensors.
    It and `skips` go by the names in the checkpoint.
    """

    tensor_names = HUB
    mtp_names = HUB_MTP
    gqa_pairs = "halves"
    exponent_scales: ClassVar[bool] = False
    """Whether the family's FP8 checkpoints have scales in E8M0."""

    vocab_size: Length = 32000
    hidden_size: Width = 4096
    intermediate_size: Width = 11008
    num_hidden_layers: Count = 32
    num_attention_heads: Count = 32
    max_position_embeddings: Length = 2048
    rms_norm_eps: Positive = 1e-6
    rope_theta: Theta = 10_000.0
    rope_scaling: RopeParameters | None = None
    rope_parameters: RopeParameters | None = None
    original_max_position_embeddings: Length | None = None
    dtype: Dtype = None
    torch_dtype: Dtype = None
    expert_dtype: Any = None

    # Features that would change the result, and that vyrec lacks.
    hidden_act: Annotated[Any, only("silu", "swish")] = None
    attention_bias: Off = None
    mlp_bias: Off = None
    is_causal: On = None
    sliding_window: Absent = None
    layer_types: ListOf[Annotated[Any, only("full_attention")]] | None = None
    per_layer_config: Absent = None
    partial_rotary_factor: One = None
    rope_interleaved: Off = None
    quantization_config: Quantization = None
    quantization: Absent = None
    _model_prefix: str = PrivateAttr("model.")

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        config = super().read(checkpoint)
        config._model_prefix = model_prefix(checkpoint.tensors)
        stated, scheme = config.quantization_config, config.fp8
        if stated and scheme and not scheme.fp4_experts and not checkpoint.tensors:  # Otherwise the tensors tell.
            is_static = stated.activation_scheme == "static" and "weight_block_size" not in stated.model_fields_set
            if scheme.block is None or is_static:
                key = key_prefix(checkpoint.metadata, "quantization_config") + "quantization_config"
                raise ConfigError(
                    "the weights are quantised as FP8 with a scale for each tensor or row, which vyrec cannot read "
                    f"({key} has no weight_block_size). {CURE}"
                )
        return config

    @classmethod
    def entries(cls, checkpoint: Checkpoint) -> Mapping[str, Any]:
        """Configs hold many keys that do not concern inference. But a misspelt one would leave a default in force."""
        given, aliases = checkpoint.metadata, {name: field.alias or name for name, field in cls.model_fields.items()}
        if len(given) > MOST_KEYS:
            raise ConfigError(f"there are over {MOST_KEYS:,} keys. Check that it is the right file.")
        known, stated = {*aliases, *aliases.values()}, {aliases.get(key, key) for key in given}
        absent = {*aliases.values()} - stated - {"layer_types"}  # It is only checked, and has no default.
        for key in given:
            if key not in known and key not in LOOKALIKES and (meant := nearest(key, absent, MISSPELT)):
                spelt = show(key_prefix(given, key) + key)
                raise ConfigError(f"{spelt} is not a key of this model. Did you mean {meant}? If not, remove it.")
        return super().entries(checkpoint)

    @property
    def stored_names(self) -> Names:
        """The `tensor_names` under the prefix that a multimodal checkpoint gives its language model."""
        names, prefix = self.tensor_names, self._model_prefix
        return {role: tuple(wrapped_name(name, prefix) for name in own) for role, own in names.items()}

    @property
    def assumed_format(self) -> Format:
        return DTYPES.get(self.dtype or self.torch_dtype, BF16)

    @property
    def fp8(self) -> Fp8Scheme | None:
        if (stated := self.quantization_config) is None:
            return None
        sizes, experts = stated.weight_block_size, (self.expert_dtype, stated.expert_dtype)
        fp4_experts = any(name in experts for name in OWN_EXPERT_FORMATS)
        spared = [*(stated.modules_to_not_convert or stated.ignored_layers or ())]
        spared += ["experts"] * any(name in experts for name in (*DTYPES, "bf16", "fp16"))
        block = (sizes[0], sizes[1]) if sizes else None
        return Fp8Scheme(block, fp4_experts, self.exponent_scales, spared)

    def stated_rope(self) -> RopeParameters:
        """Whichever of `rope_scaling` and `rope_parameters` counts."""
        stated = (given for given in (self.rope_scaling, self.rope_parameters) if given and given.model_fields_set)
        return next(stated, RopeParameters())

    def rotation(self) -> RopeParameters:
        """Older configs spread RoPE over several keys; they rank as they do in transformers."""
        shared = RopeParameters.model_fields.keys() - {"partial_rotary_factor"}
        inner = self.stated_rope().model_dump(include=shared, exclude_unset=True, exclude_none=True)
        outer = {"rope_theta": self.rope_theta, "original_max_position_embeddings": self.max_position_embeddings}
        overriding = self.model_dump(include={"original_max_position_embeddings"}, exclude_none=True)
        return RopeParameters.model_validate(outer | inner | overriding)
