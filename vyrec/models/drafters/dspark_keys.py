"""The keys of a `config.json` that describe DSpark. Only a model that is compiled with it reads them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, ValidationError

from vyrec.errors import ConfigError
from vyrec.formats.multimodal import key_prefix
from vyrec.models.decoder import Layer, Moe
from vyrec.models.drafters.kinds import Dspark
from vyrec.models.drafters.names import HUB_DSPARK
from vyrec.models.validation import STRICT, Count, CountOrZero, ListOf, Width, explain

Block = Annotated[int, Field(gt=0, le=16)]
Token = Annotated[int, Field(ge=0)]
Taps = Annotated[ListOf[CountOrZero], Field(min_length=1, max_length=16)]


class DsparkKeys(BaseModel):
    model_config = STRICT

    dspark_block_size: Block
    dspark_noise_token_id: Token
    dspark_target_layer_ids: Taps
    dspark_markov_rank: Width
    dspark_n_routed_experts: Count | None = None
    dspark_num_experts_per_tok: Count | None = None

    @classmethod
    def read(cls, metadata: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(dict(metadata))
        except ValidationError as error:
            raise ConfigError(explain(error, partial(key_prefix, metadata))) from None

    def describe(self, layer: Layer) -> Dspark:
        """`layer` has the model's own number of experts."""
        moe = layer.feed_forward
        assert isinstance(moe, Moe)
        experts, top_k = (
            self.dspark_n_routed_experts or moe.experts,
            self.dspark_num_experts_per_tok or moe.routing.top_k,
        )
        if top_k > experts:
            raise ConfigError(f"DSpark cannot use {top_k} of {experts} experts. Correct dspark_num_experts_per_tok.")
        layer = replace(layer, feed_forward=replace(moe, experts=experts, routing=replace(moe.routing, top_k=top_k)))
        sizes = self.dspark_block_size, self.dspark_noise_token_id, self.dspark_markov_rank
        return Dspark(layer, HUB_DSPARK, tuple(self.dspark_target_layer_ids), *sizes)
