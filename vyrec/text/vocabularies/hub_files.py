"""The vocabulary in a Hugging Face folder. The files decide; the tokenizer class that they name is ignored."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers

from vyrec.errors import CheckpointError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.files import DOWNLOAD_AGAIN, read_json, read_text
from vyrec.text.chats.mistral_templates import mistral_template
from vyrec.text.vocabularies.ranked_tokens import read_tiktoken, tekken_backend
from vyrec.text.vocabularies.sentence_piece_file import read_sentence_pieces
from vyrec.text.vocabulary import Vocabulary, turn_ends

FILES = ("tokenizer.json", "tiktoken.model", "tekken.json", "tokenizer.model")
"""The first that the folder has counts."""
SETTINGS = "tokenizer_config.json"
TOKEN_NAMES = ("bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "cls_token", "mask_token")
USUAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
"""What tekken.json and tokenizer.model imply. Their prompts begin with a BOS."""


def read_hub_vocabulary(checkpoint: Checkpoint) -> Vocabulary | None:
    if checkpoint.path.name != "config.json":
        return None  # A config under another name stands alone: its neighbours may belong to any model.
    folder = checkpoint.path.parent
    settings = optional_json(folder / SETTINGS)
    template, template_path = read_template(folder, settings)
    if not (path := next((folder / name for name in FILES if os.path.lexists(folder / name)), None)):
        return None
    backend, own_template = read_backend(path, settings)
    if own_template and not template:
        template, template_path = own_template, path
    implied = USUAL_TOKENS if path.name in ("tekken.json", "tokenizer.model") else {}
    named = implied | named_tokens(optional_json(folder / "special_tokens_map.json")) | named_tokens(settings)

    def token_ids(name: str, *configs: Mapping[str, Any]) -> list[int]:
        """The ids that the tokenizer's files, then `configs`, give to a token such as `eos_token`."""
        found = [backend.token_to_id(named[name])] if name in named else []
        for config in configs:
            value = config.get(f"{name}_id")
            found += value if isinstance(value, list) else [value]
        return [index for index in found if type(index) is int and index >= 0]

    configs = [optional_json(folder / "generation_config.json"), checkpoint.metadata]
    if isinstance(text_config := checkpoint.metadata.get("text_config"), Mapping):
        configs.append(text_config)
    bos = next(iter(token_ids("bos_token", *configs)), None)
    adds_bos = settings.get("add_bos_token")
    if adds_bos is None:
        adds_bos = bool(implied) or backend.encode("", add_special_tokens=True).ids[:1] == [bos]
    added = {token.content: index for index, token in backend.get_added_tokens_decoder().items()}
    written_ends = [added[text] for text in turn_ends(added) if text in (template or "")]
    return Vocabulary(
        path,
        backend,
        named_tokens=named,
        automatic_bos=bos if adds_bos else None,
        end_ids=frozenset(token_ids("eos_token", *configs) + written_ends),
        template=template,
        template_path=template_path,
        family=str(checkpoint.metadata.get("model_type", "")),
        tool_template=read_tool_template(folder, settings),
    )


def read_backend(path: Path, settings: Mapping[str, Any]) -> tuple[tokenizers.Tokenizer, str | None]:
    """From one of `FILES`, with the chat template that it implies."""
    match path.name:
        case "tiktoken.model":
            return read_tiktoken(path, settings), None
        case "tekken.json":
            backend = tekken_backend(path, tekken := read_json(path))
            return backend, mistral_template(f"mistral-{tekken['config'].get('version')}-tekken")
        case "tokenizer.model":
            return read_sentence_pieces(path, settings, optional_json(path.with_name("added_tokens.json"))), None
    return read_tokenizer_json(path), None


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
    match optional_json(path := folder / "chat_template.json"):  # Models that also take images may have only this.
        case {"chat_template": str(template)}:
            return template, path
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
