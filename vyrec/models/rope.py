"""RoPE's frequencies and their scalings.

The arithmetic is float32, in the order that transformers uses. A frequency is multiplied by positions in the
hundreds of thousands, so its last bit shows in the logits.
"""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from vyrec.errors import ConfigError
from vyrec.models.decoder import Pairs, Rope
from vyrec.models.validation import STRICT, Factor, Length, One, Positive, PositiveOrZero, Theta, only

Floats = NDArray[np.floating]
Kind = Annotated[Any, only("default", "linear", "yarn", "llama3")]


class RopeParameters(BaseModel, extra="forbid"):
    """The `rope_parameters` of a config. A family with other keys or types of RoPE declares them in a subclass."""

    model_config = STRICT

    rope_type: Kind = None
    type: Kind = None
    """The older name of `rope_type`."""
    rope_theta: Theta = 10_000.0
    partial_rotary_factor: One = None
    factor: Factor | None = None
    original_max_position_embeddings: Length | None = None
    attention_factor: Positive | None = None
    mscale: PositiveOrZero | None = None
    mscale_all_dim: PositiveOrZero | None = None
    beta_fast: Factor | None = None
    beta_slow: Factor | None = None
    truncate: bool = True
    low_freq_factor: Factor | None = None
    high_freq_factor: Factor | None = None
    finetuned: bool | None = None
    attn_factor: Positive | None = None
    """Like `finetuned`, it has no effect, in transformers either. DeepSeek-R1-0528-Qwen3-8B states it."""

    @property
    def kind(self) -> str:
        return self.rope_type or self.type or "default"

    def needed(self, key: str) -> float:
        if (value := getattr(self, key)) is None:
            raise ConfigError(f"RoPE scaling of type {self.kind} needs {key}. Add it.")
        return value

    def gain(self, mscale: float) -> float:
        """How much YaRN sharpens attention to make up for the longer context."""
        factor = self.needed("factor")
        return 1 + 0.1 * mscale * math.log(factor) if factor > 1 else 1.0

    @property
    def mla_score_gain(self) -> float:
        return self.gain(self.mscale_all_dim) ** 2 if self.kind != "default" and self.mscale_all_dim else 1.0

    @property
    def magnitude(self) -> float:
        if self.kind != "yarn":
            return 1.0
        if self.attention_factor is not None:
            return self.attention_factor
        if self.mscale and self.mscale_all_dim:
            return self.gain(self.mscale) / self.gain(self.mscale_all_dim)
        return self.gain(1)

    def rope(self, width: int, pairs: Pairs) -> Rope:
        """The RoPE of `width` values. Set a frequency of the result to 0 for a pair that does not rotate."""
        exponents = np.arange(0, width, 2, dtype=np.float32) / width
        # NumPy's float32 power differs between CPUs; a rounded float64 one does not.
        periods = (np.float32(self.rope_theta) ** exponents.astype(np.float64)).astype(np.float32)
        frequencies: Floats
        match self.kind:
            case "linear":
                frequencies = 1 / periods / self.needed("factor")
            case "yarn":
                frequencies = self.yarn(periods)
            case "llama3":
                frequencies = self.llama3(1 / periods)
            case _:
                frequencies = 1 / periods
        return Rope(tuple(frequencies.tolist()), pairs, self.magnitude)

    def yarn(self, periods: Floats) -> Floats:
        """Pairs that rotate often in the original context stay as they are; those that barely do slow by `factor`."""
        pairs, context = len(periods), self.needed("original_max_position_embeddings")

        def pair_with_rotations(times: float) -> float:
            return pairs * math.log(context / (times * 2 * math.pi)) / math.log(self.rope_theta)

        low, high = pair_with_rotations(self.beta_fast or 32), pair_with_rotations(self.beta_slow or 1)
        if self.truncate:
            low, high = math.floor(low), math.ceil(high)
        low, high = max(low, 0), min(high, 2 * pairs - 1)
        kept = 1 - np.clip((np.arange(pairs, dtype=np.float32) - low) / (high - low or 0.001), 0, 1)
        return 1 / (self.needed("factor") * periods) * (1 - kept) + 1 / periods * kept

    def llama3(self, frequencies: Floats) -> Floats:
        """Like YaRN, but the blend is linear in the number of rotations."""
        low, high = self.needed("low_freq_factor"), self.needed("high_freq_factor")
        if high <= low:
            raise ConfigError(f"high_freq_factor = {high} must exceed low_freq_factor = {low}. Correct one of them.")
        wavelengths = 1 / frequencies * (2 * math.pi)
        rotations = 1 / wavelengths * self.needed("original_max_position_embeddings")
        kept = np.clip((rotations - low) / (high - low), 0, 1)
        return (1 - kept) * frequencies / self.needed("factor") + kept * frequencies
