"""What the configs of all families share. Fields have the names of Hugging Face's keys, whatever the file."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self

from pydantic import BaseModel, PrivateAttr, ValidationError

from vyrec.errors import ConfigError
from vyrec.formats.catalogue import BF16
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.encoding import Format
from vyrec.formats.multimodal import key_prefix
from vyrec.models.block_scales import Fp8Scheme
from vyrec.models.decoder import Attention, Decoder, Gqa, Layer, Moe, Pairs
from vyrec.models.drafters.kinds import Dspark, Mtp
from vyrec.models.rope import RopeParameters
from vyrec.models.step import Step
from vyrec.models.tensor_names import Names
from vyrec.models.validation import STRICT, Count, HeadWidth, Length, Positive, Width, explain, show


class Config(BaseModel):
    """A model family. Its fields are the keys of the config."""

    model_config = STRICT

    prefix: ClassVar[str] = ""
    """Of every key in the file."""
    tensor_names: ClassVar[Names]
    """The checkpoint's names for each role that a tensor plays."""
    skipped: ClassVar[tuple[str, ...]] = ()
    """Patterns of the tensors that a checkpoint may have and text does not need, as `("model.visual.*", "mtp.*")`."""
    mtp_names: ClassVar[Names]
    """Those of an MTP layer that are its own, as `Mtp.names` has them."""
    gqa_pairs: ClassVar[Pairs]
    sized_by: ClassVar[dict[str, tuple[str, ...]]] = {}
    """The keys to blame for a wrong shape, by a pattern of roles, where they are not the usual ones."""
    trained_kv_cache: ClassVar[str | None] = None
    """The value of the option `kv_cache` that rounds cached rows as training did, if it did."""
    step: ClassVar[type[Step]] = Step
    """Builds the layers."""
    programs: ClassVar[tuple[type[Step], ...]] = ()
    """Each builds a second program, such as a drafter, which shares the step's weights and KV cache."""

    vocab_size: Length
    hidden_size: Width
    intermediate_size: Width
    num_hidden_layers: Count
    num_attention_heads: Count
    num_key_value_heads: Count | None = None
    head_dim: HeadWidth | None = None
    max_position_embeddings: Length
    rms_norm_eps: Positive
    tie_word_embeddings: bool = False
    _metadata: Mapping[str, Any] = PrivateAttr({})

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        try:
            config = cls.model_validate(cls.entries(checkpoint))
        except ValidationError as error:
            raise ConfigError(explain(error, partial(cls._prefix_of, checkpoint.metadata))) from None
        config._metadata = checkpoint.metadata
        return config

    @classmethod
    def _prefix_of(cls, metadata: Mapping[str, Any], key: str) -> str:
        return cls.prefix or key_prefix(metadata, key)

    @classmethod
    def entries(cls, checkpoint: Checkpoint) -> Mapping[str, Any]:
        return dict(checkpoint.metadata)

    @property
    def stored_names(self) -> Names:
        """The `tensor_names` as this checkpoint has them."""
        return self.tensor_names

    @abstractmethod
    def decoder(self) -> Decoder:
        """The model that the config describes."""

    def mtp(self) -> Mtp | None:
        """The layer of multi-token prediction that a checkpoint of the family may have."""
        return None

    def dspark(self) -> Dspark | None:
        """The same for DSpark."""
        return None

    @abstractmethod
    def rotation(self) -> RopeParameters: ...

    @property
    def layers(self) -> int:
        return self.num_hidden_layers

    @property
    def assumed_format(self) -> Format:
        """Of the weights, when there are none to look at."""
        return BF16

    @property
    def fp8(self) -> Fp8Scheme | None:
        """How matrices are quantised, if the config says that they are."""
        return None

    def quote(self, *fields: str) -> str:
        """Those of `fields` that have a value, as the file spells them: `a = 1, b = 2 and c = 3`."""
        known = type(self).model_fields
        *others, last = [
            f"{self._prefix_of(self._metadata, field)}{known[field].alias or field} = {show(getattr(self, field))}"
            for field in fields
            if field in known and getattr(self, field) is not None
        ] or ["the sizes"]
        return f"{', '.join(others)} and {last}" if others else last

    def require(self, condition: bool, rule: str, *fields: str) -> None:
        """Refuse the config unless `condition` holds. The error states `rule` and quotes `fields`."""
        if not condition:
            raise ConfigError(f"{rule}, but {self.quote(*fields)}. Correct the config, or use another model.")

    def of_each_layer(self, field: str) -> list[Any]:
        """A list may go on, for draft layers."""
        entries = getattr(self, field)
        self.require(len(entries) >= self.layers, "each layer needs an entry", field, "num_hidden_layers")
        return entries[: self.layers]

    def skips(self, tensor: str) -> bool:
        """Whether a tensor that the step does not read may be there all the same, beside the `skipped` ones."""
        return False

    def gqa(self, scale: float | None = None, **features: Any) -> Gqa:
        """The grouped-query attention that the usual keys describe. `features` are other fields of `Gqa`."""
        heads, key_heads = self.num_attention_heads, self.num_key_value_heads or self.num_attention_heads
        head = self.head_dim or self.hidden_size // heads
        self.require(
            heads % key_heads == 0,
            "query heads must share key heads evenly",
            "num_attention_heads",
            "num_key_value_heads",
        )
        sized_by = ["head_dim"] if self.head_dim else ["hidden_size", "num_attention_heads"]
        self.require(head > 0 and head % 2 == 0, "RoPE needs heads of even width", *sized_by)
        rope = self.rotation().rope(self.rotated_width(head), self.gqa_pairs)
        return Gqa(heads, key_heads, rope, scale or head**-0.5, plain=head - rope.width, **features)

    def rotated_width(self, head: int) -> int:
        """How many values of a head RoPE rotates: all, unless the family's base is in `vyrec.models.partial_rope`."""
        return head

    def decoder_of(self, layers: Sequence[Layer] | int, **others: Any) -> Decoder:
        """A `Decoder` of this config's sizes with these layers. `others` are its other fields."""
        tied = self.tie_word_embeddings
        return Decoder(self.vocab_size, self.hidden_size, layers, self.rms_norm_eps, tied=tied, **others)

    def decoder_with(self, attention: Attention, moe: Moe | None = None, **scales: float) -> Decoder:
        """One whose layers all have the same attention, and either `moe` or an MLP of `intermediate_size`."""
        return self.decoder_of(self.layers, attention=attention, mlp_width=self.intermediate_size, moe=moe, **scales)
