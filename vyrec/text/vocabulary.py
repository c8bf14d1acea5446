"""What a checkpoint says about its text, in one shape whichever files it came from."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import tokenizers

TURN_ENDS = ("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>")
GLM_TURN_ENDS = ("<|user|>", "<|observation|>")


def turn_ends(controls: Collection[str]) -> list[str]:
    """Those of `controls` that end a turn. GLM ends its own by opening the next."""
    ends = TURN_ENDS + GLM_TURN_ENDS * (GLM_TURN_ENDS[1] in controls)
    return [text for text in ends if text in controls]


@dataclass(frozen=True)
class Vocabulary:
    path: Path
    backend: tokenizers.Tokenizer
    named_tokens: Mapping[str, str]
    """The text of `bos_token`, `eos_token` and their like, under the names by which templates know them."""
    automatic_bos: int | None
    """The token that every prompt starts with, if the model wants one."""
    end_ids: frozenset[int]
    template: str | None
    template_path: Path
    family: str | None = None
    """The config's `model_type`, or the GGUF architecture."""
    tool_template: str | None = None
    """The template for chats with tools, if that is another."""
    converter_template: str | None = None
    """A GGUF converter's imitation of a format that vyrec writes itself."""
    infill_tokens: tuple[str, str, str] | None = None
    """The markers of the prefix, the suffix and the middle, if the file names them."""
