"""The keys of a Hugging Face `config.json` that every family has. Defaults are those of transformers."""

from typing import Annotated, Any

from pydantic import BaseModel

from vyrec.formats.catalogue import BF16, F16, F32
from vyrec.formats.encoding import Format
from vyrec.models.config import Config
from vyrec.models.rope import RopeParameters
from vyrec.models.tensor_names import HUB
from vyrec.models.validation import Absent, Count, Length, Off, On, One, Positive, Theta, Width, only

DTYPES = {"float32": F32, "float16": F16, "bfloat16": BF16}
Dtype = Annotated[Any, only(*DTYPES)]


class Quantization(BaseModel):
    quant_method: Annotated[str, only("fp8")]
    """FP8 leaves the graph as it is, so such a config compiles. Each tensor's own type decides if it can be read."""


class HubConfig(Config):
    tensor_names = HUB
    gqa_pairs = "halves"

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

    # Features that would change the result, and that vyrec lacks.
    hidden_act: Annotated[Any, only("silu", "swish")] = None
    attention_bias: Off = None
    mlp_bias: Off = None
    is_causal: On = None
    sliding_window: Absent = None
    layer_types: list[Annotated[Any, only("full_attention")]] | None = None
    per_layer_config: Absent = None
    partial_rotary_factor: One = None
    rope_interleaved: Off = None
    quantization_config: Quantization | None = None
    quantization: Absent = None

    @property
    def assumed_format(self) -> Format:
        return DTYPES.get(self.dtype or self.torch_dtype, BF16)

    def rotation(self) -> RopeParameters:
        """Older configs spread RoPE over several keys; they rank as they do in transformers."""
        stated = (given for given in (self.rope_scaling, self.rope_parameters) if given and given.model_fields_set)
        inner = next(stated, RopeParameters()).model_dump(exclude_unset=True, exclude_none=True)
        outer = {"rope_theta": self.rope_theta, "original_max_position_embeddings": self.max_position_embeddings}
        overriding = self.model_dump(include={"original_max_position_embeddings"}, exclude_none=True)
        return RopeParameters.model_validate(outer | inner | overriding)
