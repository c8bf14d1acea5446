"""Finds the family of a checkpoint and builds its programs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from vyrec.dialects import nn
from vyrec.errors import ConfigError
from vyrec.formats.catalogue import BF16
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.draft_tensors import MTP
from vyrec.formats.safetensors.quantisation import stated_scheme
from vyrec.models.config import Config
from vyrec.models.deepseek import GgufDeepSeek, HubDeepSeekV2, HubDeepSeekV3
from vyrec.models.deepseek_v4 import GgufDeepSeekV4, HubDeepSeekV4
from vyrec.models.deepseek_v32 import GgufDeepSeekV32, HubDeepSeekV32
from vyrec.models.deepseek_v41 import GgufDeepSeekV41, HubDeepSeekV41
from vyrec.models.drafters.dflash import ARCHITECTURE, GgufDflash
from vyrec.models.drafters.program import DraftProgram
from vyrec.models.drafters.source import DraftSource
from vyrec.models.ds4_flash import Ds4FlashConfig
from vyrec.models.glm4 import HubGlm4Lite
from vyrec.models.glm5 import GgufGlm5, HubGlm5
from vyrec.models.glm5_next import EarlyGgufGlm5Next, GgufGlm5Next, HubGlm5Next
from vyrec.models.granite import GgufGranite, HubGranite
from vyrec.models.kimi_k25 import HubKimiK25
from vyrec.models.kimi_linear import GgufKimiLinear, HubKimiLinear
from vyrec.models.layer_programs import per_layer_programs, router_program
from vyrec.models.llama import GgufLlama, HubLlama
from vyrec.models.mistral import HubMistral
from vyrec.models.packed_tensors import AssumedPackedTensors, PackedTensors
from vyrec.models.qwen import GgufQwen2, GgufQwen3, HubQwen2, HubQwen3
from vyrec.models.qwen3_5 import GgufQwen35, HubQwen35
from vyrec.models.qwen3_5_moe import GgufQwen35Moe, HubQwen35Moe
from vyrec.models.qwen3_moe import GgufQwen3Moe, HubQwen3Moe
from vyrec.models.step import Step
from vyrec.models.stored_tensors import StoredTensors
from vyrec.models.tensor_index import AssumedTensors, TensorIndex
from vyrec.models.tensor_names import HUB
from vyrec.models.validation import show
from vyrec.registry import Registry

FAMILY_KEYS = {"hub": "model_type", "gguf": "general.architecture"}
FAMILIES = Registry[tuple[str, str], type[Config]](
    {
        ("hub", "deepseek_v2"): HubDeepSeekV2,
        ("hub", "deepseek_v3"): HubDeepSeekV3,
        ("hub", "deepseek_v32"): HubDeepSeekV32,
        ("hub", "deepseek_v4"): HubDeepSeekV4,
        ("hub", "deepseek_v41"): HubDeepSeekV41,
        ("hub", "kimi_k2"): HubDeepSeekV3,
        ("hub", "kimi_k25"): HubKimiK25,
        ("hub", "glm4_moe_lite"): HubGlm4Lite,
        ("hub", "glm_moe_dsa"): HubGlm5,
        ("hub", "glm5_next"): HubGlm5Next,
        ("hub", "glm5_next_text"): HubGlm5Next,
        ("hub", "kimi_linear"): HubKimiLinear,
        ("hub", "granitemoe"): HubGranite,
        ("hub", "llama"): HubLlama,
        ("hub", "ministral"): HubMistral,
        ("hub", "mistral"): HubMistral,
        ("hub", "qwen2"): HubQwen2,
        ("hub", "qwen3"): HubQwen3,
        ("hub", "qwen3_moe"): HubQwen3Moe,
        ("hub", "qwen3_5"): HubQwen35,
        ("hub", "qwen3_5_text"): HubQwen35,
        ("hub", "qwen3_5_moe"): HubQwen35Moe,
        ("hub", "qwen3_5_moe_text"): HubQwen35Moe,
        ("gguf", "deepseek2"): GgufDeepSeek,
        ("gguf", "deepseek32"): GgufDeepSeekV32,
        ("gguf", "deepseek4"): GgufDeepSeekV4,
        ("gguf", "deepseek41"): GgufDeepSeekV41,
        ("gguf", "glm-dsa"): GgufGlm5,
        ("gguf", "glm5-next"): GgufGlm5Next,
        ("gguf", "glm5next"): EarlyGgufGlm5Next,
        ("gguf", "kimi-linear"): GgufKimiLinear,
        ("gguf", "granitemoe"): GgufGranite,
        ("gguf", "llama"): GgufLlama,
        ("gguf", "qwen2"): GgufQwen2,
        ("gguf", "qwen3"): GgufQwen3,
        ("gguf", "qwen3moe"): GgufQwen3Moe,
        ("gguf", "qwen35"): GgufQwen35,
        ("gguf", "qwen35moe"): GgufQwen35Moe,
    }
)
"""By the kind of checkpoint and the name in it."""


@dataclass(frozen=True)
class ModelGraph:
    programs: list[nn.ProgramOp]
    context: int
    """The longest sequence that the model was made for."""
    trained_kv_cache: str | None = None


def family_of(checkpoint: Checkpoint) -> type[Config]:
    key = FAMILY_KEYS[checkpoint.kind]
    families = {name: family for (kind, name), family in FAMILIES.items() if kind == checkpoint.kind}
    name = checkpoint.metadata.get(key)
    if isinstance(name, str) and name in families:
        return families[name]
    found = "missing" if name is None else f"{show(name)}, which vyrec does not support"
    raise ConfigError(f"{key} is {found}. Use a model where it is one of {', '.join(families)}, or a plugin for it.")


@contextmanager
def blaming(checkpoint: Checkpoint) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{checkpoint.path}: {error}") from None


def index_of(checkpoint: Checkpoint, config: Config) -> TensorIndex:
    scheme, assumed = stated_scheme(checkpoint), (config.assumed_format, config.fp8)
    if checkpoint.tensors:
        return PackedTensors(checkpoint, config, scheme=scheme) if scheme else StoredTensors(checkpoint, config)
    return AssumedPackedTensors(*assumed, scheme=scheme) if scheme else AssumedTensors(*assumed)


def drafter_for(step: Step, kind: str, checkpoint: Checkpoint, is_own: bool) -> DraftProgram:
    is_dflash = checkpoint.kind == "gguf" and checkpoint.metadata.get(FAMILY_KEYS["gguf"]) == ARCHITECTURE
    with blaming(checkpoint):
        config = (GgufDflash if is_dflash else family_of(checkpoint)).read(checkpoint)
        source = DraftSource(checkpoint, config, index_of(checkpoint, config), is_own)
        return source.mtp(step) if kind == MTP else source.dspark(step)


def build_model(checkpoint: Checkpoint, drafter: str | None = None, draft: Checkpoint | None = None) -> ModelGraph:
    """The programs of a checkpoint's model, the step first. If it has weights, they must be just those they need.

    `drafter` adds the program "mtp" or "dspark", from the tensors of `draft`, or else from the checkpoint's own.
    """
    with blaming(checkpoint):
        config = family_of(checkpoint).read(checkpoint)
        decoder = config.decoder()
    tensors = index_of(checkpoint, config)
    step, *others = (builder(decoder, config.stored_names, tensors) for builder in (config.step, *config.programs))
    for builder in (step, *others):
        builder.config = config
    if drafter:
        others.append(program := drafter_for(step, drafter, draft or checkpoint, is_own=draft is None))
        step.tap = program.tap_into
    programs = [builder.build() for builder in (step, *others)]
    if isinstance(tensors, StoredTensors):
        tensors.refuse_unclaimed()
    return ModelGraph(programs, config.max_position_embeddings, config.trained_kv_cache)


def build_default_model(config: Ds4FlashConfig) -> ModelGraph:
    """The per-layer programs, the router, and the step of a whole model of those sizes."""
    step = Step(config.decoder(), HUB, AssumedTensors(BF16)).build()
    return ModelGraph([*per_layer_programs(config), router_program(config), step], config.max_seq_len)
