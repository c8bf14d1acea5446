"""Llama: grouped-query attention and a dense MLP."""

from typing import Annotated

from vyrec.models.config import Config
from vyrec.models.decoder import Decoder
from vyrec.models.gguf import GgufConfig
from vyrec.models.hub import HubConfig
from vyrec.models.validation import ListOf, only


class Llama(Config):
    def decoder(self) -> Decoder:
        return self.decoder_with(self.gqa())


class HubLlama(HubConfig, Llama):
    architectures: ListOf[Annotated[str, only("LlamaForCausalLM")]] | None = None


class GgufLlama(GgufConfig, Llama):
    prefix = "llama."
