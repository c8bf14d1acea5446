"""The vocabulary in a Hugging Face folder. The files decide; the tokenizer class that they name is ignored."""

import base64
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers

from vyrec.errors import CheckpointError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.files import DOWNLOAD_AGAIN, read_json, read_text
from vyrec.text.byte_level import KIMI, byte_level_bpe, spell
from vyrec.text.vocabulary import Vocabulary

SETTINGS = "tokenizer_config.json"
TOKEN_NAMES = ("bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "cls_token", "mask_token")


def read_hub_vocabulary(checkpoint: Checkpoint) -> Vocabulary | None:
    if checkpoint.path.name != "config.json":
        return None  # A config under another name stands alone: its neighbours may belong to any model.
    folder = checkpoint.path.parent
    settings = optional_json(folder / SETTINGS)
    if os.path.lexists(path := folder / "tokenizer.json"):
        backend = read_tokenizer_json(path)
    elif os.path.lexists(path := folder / "tiktoken.model"):
        backend = read_tiktoken(path, settings)
    else:
        return None

    named = named_tokens(optional_json(folder / "special_tokens_map.json")) | named_tokens(settings)

    def token_ids(name: str, *configs: Mapping[str, Any]) -> list[int]:
        """The ids that the tokenizer's files, then `configs`, give to a token such as `eos_token`."""
        found = [backend.token_to_id(named[name])] if name in named else []
        for config in configs:
            value = config.get(f"{name}_id")
            found += value if isinstance(value, list) else [value]
        return [index for index in found if type(index) is int and index >= 0]

    configs = (optional_json(folder / "generation_config.json"), checkpoint.metadata)
    bos = next(iter(token_ids("bos_token", *configs)), None)
    adds_bos = settings.get("add_bos_token")
    if adds_bos is None:
        adds_bos = backend.encode("", add_special_tokens=True).ids[:1] == [bos]
    template, template_path = read_template(folder, settings)
    return Vocabulary(
        path,
        backend,
        named_tokens=named,
        automatic_bos=bos if adds_bos else None,
        end_ids=frozenset(token_ids("eos_token", *configs)),
        template=template,
        template_path=template_path,
        family=str(checkpoint.metadata.get("model_type", "")),
        tool_template=read_tool_template(folder, settings),
    )


def optional_json(path: Path) -> dict[str, Any]:
    """A link that leads nowhere is a file that was lost, not one that the model lacks."""
    return read_json(path) if os.path.lexists(path) else {}


def named_tokens(settings: Mapping[str, Any]) -> dict[str, str]:
    named = {}
    for name in TOKEN_NAMES:
        match settings.get(name):
            case str(text) | {"content": str(text)}:
                named[name] = text
    return named


def read_template(folder: Path, settings: Mapping[str, Any]) -> tuple[str | None, Path]:
    if os.path.lexists(path := folder / "chat_template.jinja"):
        return read_text(path), path
    stored = settings.get("chat_template")
    for candidate in stored if isinstance(stored, list) else [stored]:
        match candidate:
            case str(template) | {"name": "default", "template": str(template)}:
                return template, folder / SETTINGS
    return None, folder / SETTINGS


def read_tool_template(folder: Path, settings: Mapping[str, Any]) -> str | None:
    if os.path.lexists(path := folder / "additional_chat_templates" / "tool_use.jinja"):
        return read_text(path)
    stored = settings.get("chat_template")
    for candidate in stored if isinstance(stored, list) else []:
        match candidate:
            case {"name": "tool_use", "template": str(template)}:
                return template
    return None


def read_tokenizer_json(path: Path) -> tokenizers.Tokenizer:
    text = read_text(path)
    try:
        backend = tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise CheckpointError(f"{path} is not a valid tokenizer: {error}. {DOWNLOAD_AGAIN}") from error
    # Settings left over from training would silently change prompts.
    backend.no_truncation()
    backend.no_padding()
    return backend


def read_tiktoken(path: Path, settings: Mapping[str, Any]) -> tokenizers.Tokenizer:
    """Kimi's tokenizer: a line for each token, with its bytes in base64 and its rank, which is also its id."""
    ranks = {}
    for number, line in enumerate(read_text(path).rstrip().splitlines(), start=1):
        try:
            token, rank = line.split()
            ranks[spell(base64.b64decode(token, validate=True))] = int(rank)
        except ValueError as error:
            raise CheckpointError(f"{path}, line {number}: expected base64 and a rank. {DOWNLOAD_AGAIN}") from error
    # tiktoken joins any two neighbours that make a token, the lowest rank first.
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(ranks, key=ranks.__getitem__)
        for cut in range(1, len(token))
        if token[:cut] in ranks and token[cut:] in ranks
    ]
    try:
        added = settings.get("added_tokens_decoder", {})
        ids = ranks | {token["content"]: int(index) for index, token in added.items()}
        flags = [(token["content"], token.get("special", False)) for token in added.values()]
        return byte_level_bpe(ids, merges, KIMI, flags)
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise CheckpointError(
            f"{path}: its ranks and the added_tokens_decoder of {SETTINGS} do not make a tokenizer: {error!r}. "
            "Download both files again."
        ) from error
